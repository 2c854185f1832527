//! A scheduler with two tasks that wait for one semaphore, whole and damaged.

use std::time::Instant;

use proptest::prelude::*;

use super::Image;
use super::awaits::Awaits;
use super::functions::SEMAPHORE;
use super::owned_tasks::OwnedTasks;
use crate::runtimes::tasks::{TaskFrame, TaskState, TaskWait};

/// In words.
const STACK: usize = 40;
const SCHEDULER: usize = 66;
const SHARDS: usize = 72;
const VTABLE: usize = 96;
const WAKER_VTABLE: usize = 110;
const QUEUE: usize = 120;
const TASKS: [usize; 2] = [128, 160];
const CODE: usize = 256;
const WORDS: usize = 272;

/// At offset 15, `poll` calls a primitive if the task's future is in state 3. At offset 21, the
/// primitive looks at its waker.
const POLL: [u8; 27] = [
    0x0f, 0xb6, 0x47, 0x70, // movzx eax, byte [rdi + 0x70]
    0x83, 0xf8, 0x03, // cmp eax, 3
    0x75, 0x0b, // jne done
    0x48, 0x83, 0xc7, 0x30, // add rdi, 0x30
    0x90, 0x90, 0xe8, 0x01, 0, 0, 0,    // call primitive
    0xc3, // done: ret
    0x48, 0x83, 0x7f, 0x08, 0x00, // primitive: cmp qword [rdi + 8], 0
    0xc3,
];

fn at(word: usize) -> u64 {
    8 * word as u64
}

fn memory() -> Vec<u64> {
    let mut words = vec![0; WORDS];
    let mut put =
        |index: usize, values: &[u64]| words[index..][..values.len()].copy_from_slice(values);
    put(STACK, &[7, at(SCHEDULER)]);
    put(SCHEDULER, &[3, 1, at(SHARDS), 4]);
    put(SHARDS, &[0, at(TASKS[0]), at(TASKS[0])]);
    put(VTABLE, &[at(CODE); 7]);
    put(VTABLE + 7, &[128, 32, 40]);
    put(QUEUE, &[0, at(TASKS[0] + 7), at(TASKS[1] + 7)]);
    for (task, other) in [(TASKS[0], TASKS[1]), (TASKS[1], TASKS[0])] {
        put(task, &[2 << 6, 0, at(VTABLE), 1, at(SCHEDULER), 9]);
        put(task + 6, &[at(QUEUE), at(WAKER_VTABLE), at(task), 0, 0, 1, 1, 1, 3]);
        put(task + 16, &[0, at(other)]);
    }
    bytemuck::cast_slice_mut(&mut words[CODE..])[..POLL.len()].copy_from_slice(&POLL);
    words
}

/// Each task that is found, with what it waits for.
fn read(memory: &Vec<u64>) -> Vec<(u64, Option<TaskWait>)> {
    let image = Image { code: at(CODE)..at(WORDS), waker_vtable: at(WAKER_VTABLE) };
    let stacks = || Vec::from([at(STACK)..at(STACK + 4); 1]);
    let (mut tasks, mut awaits) =
        (OwnedTasks::new(image.clone(), Box::new(stacks)), Awaits::new(image));
    let mut found = tasks.discover(memory, Instant::now());
    found.sort_unstable();
    let glances = tasks.glance(memory, &found);
    let wait = |(task, glance): (u64, Option<crate::runtimes::tasks::Glance>)| {
        let poll = tasks.poll_function(memory, task);
        assert_eq!(poll.is_some(), glance.is_some_and(|it| it.state == TaskState::Waiting));
        // The third time goes by the route.
        let [played, _, followed] = [(); 3].map(|()| awaits.of(memory, task, poll?));
        (task, played.and(followed))
    };
    found.into_iter().zip(glances).map(wait).collect()
}

#[test]
fn tasks_are_found_with_their_semaphore_and_their_calls() {
    let frames = [21, 15].map(|offset| TaskFrame::Address(at(CODE) + offset)).into();
    let wait = Some(TaskWait { frames, kind: SEMAPHORE, object: at(QUEUE), name: None });
    assert_eq!(read(&memory()), TASKS.map(|task| (at(task), wait.clone())));
}

#[test]
fn a_waker_that_is_left_over_from_another_state_is_no_wait() {
    let mut memory = memory();
    memory[TASKS[1] + 14] = 4;
    let objects = Vec::from_iter(read(&memory).into_iter().map(|(_, wait)| wait.unwrap().object));
    assert_eq!(objects, [at(QUEUE), 0]);
}

proptest! {
    #![proptest_config(crate::seeded_cases(128))]

    #[test]
    fn damage_costs_only_samples(
        damage in prop::collection::vec(
            (STACK..WORDS, prop_oneof![(0..WORDS).prop_map(at), any::<u64>(), Just(u64::MAX), 0..200u64]),
            1..20,
        ),
    ) {
        let mut memory = memory();
        damage.into_iter().for_each(|(at, word)| memory[at] = word);
        prop_assert!(read(&memory).len() <= WORDS);
    }

    #[test]
    fn any_code_ends(code in prop::collection::vec(any::<u64>(), WORDS - CODE)) {
        let mut memory = memory();
        memory[CODE..].copy_from_slice(&code);
        prop_assert_eq!(read(&memory).len(), TASKS.len());
    }
}
