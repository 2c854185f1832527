//! Finds tokio's tasks, in the lists that each of its schedulers keeps.
//!
//! The threads' stacks point to a scheduler's `Arc`, which has the ends of the lists or an array of
//! them. A candidate counts as a task only if its header is sound and points back to that `Arc`.

use std::hash::Hasher;
use std::ops::Range;
use std::time::{Duration, Instant};

use procfs::process::Process;
use rustc_hash::{FxHashSet, FxHasher};

use super::Image;
use crate::cache::Cache;
use crate::runtimes::tasks::{Glance, Memory, TaskState};

const MOST_THREADS: usize = 24;
const STACK_BYTES: u64 = 48 << 10;
const MOST_SCHEDULERS: usize = 128;
const SCHEDULER_WORDS: usize = 192;
const MOST_SHARDS: u64 = 4096;
/// A lock, and the two ends of a list.
const SHARD_WORDS: usize = 3;
const TRAILER_WORDS: usize = 6;
const WALKED_AT_ONCE: usize = 1024;
/// A change in these many words of a task is taken for a sign that it ran.
const STAMPED_WORDS: usize = 64;
const POINTERS: Range<u64> = 1 << 40..1 << 47;

/// The pause between two searches of the stacks doubles up to the longest.
const FIRST_SEARCH_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(2);
/// New tasks are at a list's head, but may hide behind one that has the address of an old one. So
/// the lists are walked whole now and then: after this time, and that much more for each task.
const REWALK_AFTER: Duration = Duration::from_millis(200);
const REWALK_PAUSE_FOR_EACH: Duration = Duration::from_micros(300);

/// The words of a `Header`, and the bits of its state.
const STATE: usize = 0;
const VTABLE: usize = 2;
const OWNER: usize = 3;
pub const RUNNING: u64 = 1;
const COMPLETE: u64 = 2;
pub const NOTIFIED: u64 = 4;
const REFERENCES_SHIFT: u32 = 6;

/// From a task's vtable.
#[derive(Clone, Copy)]
struct Shape {
    poll: u64,
    scheduler: u64,
    trailer: u64,
}

/// Memory that may have the ends of a scheduler's lists.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Region {
    scheduler: u64,
    address: u64,
    words: usize,
}

type FindStacks = Box<dyn Fn() -> Vec<Range<u64>> + Send>;

pub struct OwnedTasks {
    image: Image,
    find_stacks: FindStacks,
    shapes: Cache<u64, Option<Shape>, 4096>,
    /// With whether a task was found there.
    regions: Vec<(Region, bool)>,
    /// Candidates, and the region that led to each.
    unwalked: Vec<(u64, Region)>,
    walked: FxHashSet<u64>,
    next_search: Option<(Instant, Duration)>,
    next_rewalk: Option<Instant>,
}

/// The outer part of the main thread's stack, and the inner part of each that is asleep.
pub fn stacks_of(pid: u32) -> Vec<Range<u64>> {
    let Ok(process) = Process::new(pid as i32) else { return Vec::new() };
    let pointer = |thread: procfs::process::Task| {
        let call =
            std::fs::read_to_string(format!("/proc/{pid}/task/{}/syscall", thread.tid)).ok()?;
        u64::from_str_radix(call.split_whitespace().nth_back(1)?.strip_prefix("0x")?, 16).ok()
    };
    let threads = process.tasks().into_iter().flatten().flatten();
    let starts = threads.take(MOST_THREADS).filter_map(pointer);
    let main = process.stat().ok().map(|stat| stat.startstack.saturating_sub(STACK_BYTES));
    main.into_iter()
        .chain(starts)
        .map(|start| start & !7..start.saturating_add(STACK_BYTES))
        .collect()
}

fn is_pointer(word: &u64) -> bool {
    (256..1 << 56).contains(word) && word.is_multiple_of(8)
}

/// Whether two words can be the counts of an `Arc`.
pub fn are_counts(words: &[u64]) -> bool {
    matches!(words, [1..0x100_0000, 1..1024, ..])
}

impl OwnedTasks {
    pub fn new(image: Image, find_stacks: FindStacks) -> Self {
        let (shapes, regions, unwalked, walked, next_search, next_rewalk) = Default::default();
        Self { image, find_stacks, shapes, regions, unwalked, walked, next_search, next_rewalk }
    }

    /// `None` unless these words start a task that has not ended.
    fn shape(&mut self, memory: &dyn Memory, header: &[u64]) -> Option<Shape> {
        let (state, vtable) = (*header.get(STATE)?, *header.get(VTABLE)?);
        let is_alive = state & COMPLETE == 0 && (1..1 << 24).contains(&(state >> REFERENCES_SHIFT));
        (is_alive && is_pointer(&vtable) && header.get(OWNER) > Some(&0)).then_some(())?;
        *self.shapes.get_or_insert(vtable, || {
            let words = memory.words(vtable, 12);
            let functions = words.iter().take_while(|word| self.image.code.contains(word)).count();
            let [trailer, scheduler, id] = *words.get(functions..)?.first_chunk()?;
            let is_sound = functions >= 6 && (32..=id).contains(&scheduler) && id < trailer;
            (is_sound && trailer < 1 << 28).then_some(Shape { poll: words[0], scheduler, trailer })
        })
    }

    /// `None` unless the task is waiting.
    pub fn poll_function(&mut self, memory: &dyn Memory, task: u64) -> Option<u64> {
        let header =
            memory.value::<[u64; 4]>(task).filter(|it| it[STATE] & (RUNNING | NOTIFIED) == 0)?;
        Some(self.shape(memory, &header)?.poll)
    }

    pub fn glance(&mut self, memory: &dyn Memory, tasks: &[u64]) -> Vec<Option<Glance>> {
        let words = memory.words_at_each(tasks, STAMPED_WORDS);
        let glance = |(task, words): (&u64, &[u64])| {
            let Some(shape) = self.shape(memory, words) else {
                self.walked.remove(task);
                return None;
            };
            let state = match words[STATE] {
                state if state & RUNNING != 0 => TaskState::Running,
                state if state & NOTIFIED != 0 => TaskState::Ready,
                _ => TaskState::Waiting,
            };
            let own = &words[OWNER..STAMPED_WORDS.min(shape.trailer as usize / 8)];
            // A waiter's links change when its neighbours come and go, so pointers are left out.
            let mut stamp = FxHasher::default();
            own.iter()
                .for_each(|word| stamp.write_u64(if POINTERS.contains(word) { 0 } else { *word }));
            let (family, stamp) = (words[VTABLE], stamp.finish());
            Some(Glance { state, family, stamp, own_memory: *task..task.saturating_add(1) })
        };
        tasks.iter().zip(words.chunks(STAMPED_WORDS)).map(glance).collect()
    }

    pub fn discover(&mut self, memory: &dyn Memory, now: Instant) -> Vec<u64> {
        let mut is_thorough = false;
        if self.next_search.is_none_or(|(due, _)| now >= due) {
            let pause = self.next_search.map_or(FIRST_SEARCH_PAUSE, |(_, pause)| 2 * pause);
            let pause = pause.min(LONGEST_SEARCH_PAUSE);
            (self.next_search, is_thorough) = (Some((now + pause, pause)), true);
            self.search(memory);
        }
        if self.unwalked.is_empty() && self.next_rewalk.is_none_or(|due| now >= due) {
            let pause = REWALK_AFTER + REWALK_PAUSE_FOR_EACH * self.walked.len() as u32;
            (self.next_rewalk, is_thorough) = (Some(now + pause), true);
            self.walked.clear();
        }
        if self.unwalked.len() < WALKED_AT_ONCE {
            for (region, _) in
                self.regions.iter().filter(|(_, has_tasks)| *has_tasks || is_thorough)
            {
                let ends = memory.words(region.address, region.words).into_iter();
                let new = ends.filter(|word| is_pointer(word) && !self.walked.contains(word));
                self.unwalked.extend(new.map(|word| (word, *region)));
            }
        }
        let mut found = Vec::new();
        for _ in 0..WALKED_AT_ONCE {
            let Some((task, region)) = self.unwalked.pop() else { break };
            if !self.walked.contains(&task) && self.visit(memory, task, region).is_some() {
                found.push(task);
            }
        }
        found
    }

    fn visit(&mut self, memory: &dyn Memory, task: u64, region: Region) -> Option<()> {
        let header = memory.words(task, 8);
        let Some(shape) = self.shape(memory, &header) else {
            // A region with tasks is read at each step, and its other pointers need not be.
            self.walked.extend(self.regions.contains(&(region, true)).then_some(task));
            return None;
        };
        let scheduler = header.get(shape.scheduler as usize / 8).copied();
        let scheduler = scheduler.or_else(|| memory.value(task.wrapping_add(shape.scheduler)));
        scheduler.filter(|it| *it == region.scheduler)?;
        self.walked.insert(task);
        self.regions
            .iter_mut()
            .filter(|(it, _)| *it == region)
            .for_each(|(_, has_tasks)| *has_tasks = true);
        let links = memory.words(task.wrapping_add(shape.trailer), TRAILER_WORDS).into_iter();
        let new = links.filter(|word| is_pointer(word) && !self.walked.contains(word));
        self.unwalked.extend(new.map(|word| (word, region)));
        Some(())
    }

    /// Takes every `Arc` that a stack points to, or that one of those does, for a scheduler.
    fn search(&mut self, memory: &dyn Memory) {
        self.regions.retain(|(_, has_tasks)| *has_tasks);
        let stacks = (self.find_stacks)();
        let read =
            |stack: &Range<u64>| memory.words(stack.start, (stack.end - stack.start) as usize / 8);
        let mut words = Vec::from_iter(stacks.iter().flat_map(read));
        let (mut seen, mut room) = (FxHashSet::default(), MOST_SCHEDULERS);
        for _ in 0..2 {
            let is_elsewhere = |word: &u64| {
                self.image.code.contains(word) || stacks.iter().any(|it| it.contains(word))
            };
            words.retain(|word| is_pointer(word) && !is_elsewhere(word) && seen.insert(*word));
            let (candidates, counts) = (words.clone(), memory.words_at_each(&words, 2));
            words.clear();
            let arcs =
                candidates.into_iter().zip(counts.chunks(2)).filter(|(_, it)| are_counts(it));
            for (scheduler, _) in arcs.take(room) {
                let own = memory.words(scheduler, SCHEDULER_WORDS);
                let is_array = |it: &&[u64]| {
                    is_pointer(&it[0]) && it[1].is_power_of_two() && it[1] <= MOST_SHARDS
                };
                let arrays =
                    own.windows(2).filter(is_array).map(|it| (it[0], it[1] as usize * SHARD_WORDS));
                for (address, words) in arrays.chain([(scheduler, SCHEDULER_WORDS)]) {
                    let region = Region { scheduler, address, words };
                    if !self.regions.contains(&(region, true)) {
                        self.regions.push((region, false));
                    }
                }
                // A small one may lead to a scheduler, as a `LocalSet`'s context does.
                words.extend(own.iter().take(8));
                room -= 1;
            }
        }
    }
}
