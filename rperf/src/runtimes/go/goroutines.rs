//! Reads goroutines from `runtime.allgs`.
//!
//! Fields move between versions, and a stripped binary does not describe them. So they are found
//! by their values in a live goroutine, and the layouts of Go 1.18 to 1.26 are told apart that way.

use std::ops::Range;

use super::goroutine_waits::{self, RECEIVE, SEMAPHORE, SEND, TIMER, UNKNOWN};
use crate::runtimes::tasks::{
    ErrandFinder, Glance, Interpreter, Memory, TaskFrame, TaskReader, TaskState, TaskWait, WaitKind,
};

const MOST_GOROUTINES: u64 = 1 << 24;
const DISCOVERED_AT_ONCE: u64 = 8192;
const MOST_STACK_WORDS: u64 = 2048;
const MOST_FRAMES: usize = 48;
/// The size of a `time.Time`.
const TIME_BYTES: u16 = 24;
const MOST_CASES: usize = 8;
/// The frames of `gopark` and `semacquire1` lie within this many words.
const SEMAPHORE_FRAME_WORDS: usize = 24;

/// The words of a `g`.
const STACK_LOW: usize = 0;
const STACK_HIGH: usize = 1;
const SAVED_SP: usize = 7;
const SAVED_PC: usize = 8;
const ITSELF: usize = 9;
const SAVED_FRAME_POINTER: [usize; 2] = [12, 13];
const STATUS: [usize; 2] = [18, 19];
const MOST_WORDS: usize = 56;
/// From its status on. The last has `trackingSeq`, which counts the times that it stopped running.
const ID: usize = 1;
const RUN_COUNT: usize = 5;
const BEING_SCANNED: u32 = 0x1000;

/// The words of a `sudog`, which stands for a goroutine in a queue.
type Sudog = [u64; 13];
const ELEMENT: usize = 3;

#[derive(Clone, Copy)]
struct Layout {
    list: u64,
    status: usize,
    /// `startpc`. Two words on is `waiting`, the first `sudog`.
    function: usize,
}

pub struct Goroutines {
    program: String,
    /// Where `allgs` may be.
    lists: Vec<u64>,
    text: Range<u64>,
    layout: Option<Layout>,
    /// The list only grows.
    discovered: u64,
}

impl Goroutines {
    pub fn new(program: &str, lists: Vec<u64>, text: Range<u64>) -> Self {
        Self { program: program.into(), lists, text, layout: None, discovered: 0 }
    }

    fn layout_at(&self, memory: &dyn Memory, list: u64) -> Option<Layout> {
        let (start, length) = slice_at(memory, list)?;
        memory.words(start, length.min(4) as usize).into_iter().find_map(|address| {
            let g = memory.value::<[u64; MOST_WORDS]>(address).filter(|g| g[ITSELF] == address)?;
            // `stktopsp`, which lies just under the stack's end, comes two words before the status.
            let is_status = |at: &usize| (1..=128).contains(&g[STACK_HIGH].wrapping_sub(g[at - 2]));
            let status = STATUS.into_iter().find(is_status)?;
            // `gopc`, `ancestors` and `startpc`. After a fault, `sigpc` is two words before them.
            let is_function = |at: &usize| {
                self.text.contains(&g[at - 2])
                    && g[at - 1] < self.text.start
                    && self.text.contains(&g[*at])
                    && !self.text.contains(&g[at + 2])
            };
            let function = (status + RUN_COUNT + 3..MOST_WORDS - 2).find(is_function)?;
            Some(Layout { list, status, function })
        })
    }
}

fn slice_at(memory: &dyn Memory, address: u64) -> Option<(u64, u64)> {
    let [start, length, capacity] = memory.value::<[u64; 3]>(address)?;
    (length <= capacity && capacity <= MOST_GOROUTINES).then_some((start, length))
}

impl Layout {
    fn words(self) -> usize {
        self.function + 3
    }

    fn glance(self, address: u64, g: &[u64]) -> Option<Glance> {
        if g.len() < self.words() || g[ITSELF] != address {
            // A goroutine is never freed, and has its own address only once it has been started.
            let unused = Glance { state: TaskState::Unused, family: 0, stamp: 0, own_memory: 0..0 };
            return g.iter().any(|word| *word != 0).then_some(unused);
        }
        let state = match g[self.status] as u32 & !BEING_SCANNED {
            1 | 9 => TaskState::Ready,
            2 | 3 | 8 => TaskState::Running,
            4 | 10 => TaskState::Waiting,
            _ => TaskState::Unused,
        };
        Some(Glance {
            state,
            family: g[self.function],
            stamp: g[self.status + ID].rotate_left(8) ^ g[self.status + RUN_COUNT],
            own_memory: g[STACK_LOW]..g[STACK_HIGH],
        })
    }
}

impl TaskReader for Goroutines {
    fn discover(&mut self, memory: &dyn Memory) -> Result<Vec<u64>, String> {
        let find = || self.lists.iter().find_map(|list| self.layout_at(memory, *list));
        self.layout = self.layout.or_else(find);
        let layout = self.layout.ok_or_else(|| {
            format!(
                "the goroutines of {} are not seen, since its Go is not known; Go's block profile shows their waits",
                self.program
            )
        })?;
        let (start, length) = slice_at(memory, layout.list).unwrap_or_default();
        let count = length.saturating_sub(self.discovered).min(DISCOVERED_AT_ONCE);
        let mut new = memory.words(start.wrapping_add(8 * self.discovered), count as usize);
        // The length is written before the goroutine, and before the start of a list that has moved.
        new.truncate(new.iter().take_while(|address| **address != 0).count());
        if !new.is_empty() && slice_at(memory, layout.list).is_none_or(|(now, _)| now != start) {
            new.clear();
        }
        self.discovered += new.len() as u64;
        Ok(new)
    }

    fn glance(&mut self, memory: &dyn Memory, tasks: &[u64]) -> Vec<Option<Glance>> {
        let Some(layout) = self.layout else { return vec![None; tasks.len()] };
        let words = memory.words_at_each(tasks, layout.words());
        let each = tasks.iter().zip(words.chunks(layout.words()));
        each.map(|(address, g)| layout.glance(*address, g)).collect()
    }

    fn wait(&mut self, memory: &dyn Memory, task: u64) -> Option<TaskWait> {
        let layout = self.layout?;
        let g = memory.words(task, layout.words());
        let before = layout.glance(task, &g).filter(|it| it.state == TaskState::Waiting)?;
        // arm64 keeps a frame's link just under its stack pointer.
        let bottom = g[SAVED_SP].wrapping_sub(8);
        let depth = g[STACK_HIGH].checked_sub(bottom)? / 8;
        let stack = memory.words(bottom, depth.min(MOST_STACK_WORDS) as usize);
        let mut frames = vec![g[SAVED_PC]];
        let first = SAVED_FRAME_POINTER.map(|at| g[at]).into_iter();
        frames.extend(callers(&stack, bottom, first.filter(|it| *it < g[STACK_HIGH]).max()?));
        let (kind, object) = channel_of(memory, task, g[layout.function + 2])
            .unwrap_or_else(|| (UNKNOWN, semaphore_of(memory, task, &stack).unwrap_or(0)));
        let after = layout.glance(task, &memory.words(task, layout.words()));
        (after == Some(before) && frames.len() > 1).then(|| TaskWait {
            frames: frames.into_iter().map(TaskFrame::Address).collect(),
            kind,
            object,
            name: None,
        })
    }

    fn stamps_every_run(&self) -> bool {
        true
    }

    fn interpreter(&self) -> Interpreter {
        goroutine_waits::interpret
    }

    fn errand_finder(&self) -> ErrandFinder {
        goroutine_waits::errand
    }
}

/// The calls on a copy of a stack from `bottom` up, by its frame pointers.
fn callers(stack: &[u64], bottom: u64, mut frame: u64) -> impl Iterator<Item = u64> {
    let next = move || {
        let [outer, returns_to] =
            *stack.get(frame.checked_sub(bottom)? as usize / 8..)?.first_chunk()?;
        frame = if outer > frame { outer } else { 0 };
        returns_to.checked_sub(1)
    };
    std::iter::from_fn(next).take(MOST_FRAMES)
}

/// The channel that tells most of what a goroutine waits for, of those in its `select`.
fn channel_of(memory: &dyn Memory, goroutine: u64, mut next: u64) -> Option<(WaitKind, u64)> {
    let case = || {
        let sudog = memory.value::<Sudog>(Some(next).filter(|it| *it != 0)?)?;
        // From Go 1.26 the element and the channel take two words each. Until then these are
        // `parent`, which only a semaphore's waiter has, and the channel.
        let is_narrow = sudog[7] == 0 && sudog[10] != 0;
        let (link, channel) = if is_narrow { (sudog[8], sudog[10]) } else { (sudog[9], sudog[12]) };
        next = link;
        let words =
            memory.value::<[u64; 11]>(channel).filter(|_| sudog[0] == goroutine && channel != 0)?;
        let [_, capacity, _, element, timer, element_type, .., senders] = words;
        let has_values = element as u16 != 0;
        // Before Go 1.23 a channel has no timer, and these two words are a type and an index.
        let has_timer = timer != 0 && element_type > capacity;
        // Until then, and in a module that asks for those releases, a timer sends to a plain channel.
        let is_timer = has_timer
            || (capacity, element as u16) == (1, TIME_BYTES)
                && is_of_package_time(memory, if timer == 0 { element_type } else { timer });
        let is_sending = senders != 0;
        let (rank, kind) = match () {
            () if is_sending && !has_values && capacity > 0 => (4, SEMAPHORE),
            () if is_sending => (3, SEND),
            () if is_timer => (1, TIMER),
            // A channel without values mostly tells of a cancellation.
            () => (2 * u8::from(has_values), RECEIVE),
        };
        Some((rank, (kind, channel)))
    };
    let cases = std::iter::from_fn(case).take(MOST_CASES);
    cases.max_by_key(|(rank, _)| *rank).map(|(_, case)| case)
}

/// Whether the struct type at `address` has the private fields of package `time`.
fn is_of_package_time(memory: &dyn Memory, address: u64) -> bool {
    let package = memory.value::<[u64; 7]>(address).and_then(|[.., name]| memory.value(name));
    // A name is its flags, its length and its text.
    matches!(package, Some::<[u8; 6]>([_, 4, b't', b'i', b'm', b'e']))
}

/// From the goroutine's `sudog`, to which only its stack points.
fn semaphore_of(memory: &dyn Memory, goroutine: u64, stack: &[u64]) -> Option<u64> {
    // All of Go's heap is near one address.
    let is_on_heap = |word: &u64| word.abs_diff(goroutine) >> 38 == 0 && word.is_multiple_of(16);
    let words = stack.iter().take(SEMAPHORE_FRAME_WORDS).copied();
    let candidates = Vec::from_iter(words.filter(|word| *word != 0).filter(is_on_heap));
    let sudogs = memory.words_at_each(&candidates, ELEMENT + 1);
    let mut own = sudogs.chunks(ELEMENT + 1).filter(|sudog| sudog[0] == goroutine);
    own.find(|sudog| sudog[ELEMENT] != 0).map(|sudog| sudog[ELEMENT])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: Range<u64> = 0x10_0000..0x20_0000;
    const G: usize = 16;
    const SUDOG: usize = 80;
    const CHANNEL: usize = 100;
    const STACK: usize = 120;

    /// A goroutine that sends to a full channel of empty values. `is_wide` is Go 1.26's `sudog`.
    fn memory(status: usize, function: usize, is_wide: bool) -> Vec<u64> {
        let mut words = vec![0; 160];
        let at = |index: usize| 8 * index as u64;
        let mut put = |index: usize, values: &[u64]| {
            words[index..][..values.len()].copy_from_slice(values);
        };
        put(1, &[at(8), 1, 1]);
        put(8, &[at(G)]);
        put(G, &[at(STACK), at(160)]);
        put(G + SAVED_SP, &[at(STACK + 2), TEXT.start + 1, at(G), 0, 0, at(STACK + 4)]);
        put(G + status - 2, &[at(158), 0, 4, 7]);
        // It has recovered from a fault, and its `sudog` has the time of a profiled wait for a lock.
        put(
            G + function - 4,
            &[TEXT.start + 4, 1, TEXT.start + 2, 0, TEXT.start + 3, 0, at(SUDOG)],
        );
        put(SUDOG, &[at(G)]);
        put(SUDOG + if is_wide { 5 } else { 4 }, &[123_456]);
        put(SUDOG + if is_wide { 12 } else { 10 }, &[at(CHANNEL)]);
        put(CHANNEL, &[2, 2]);
        put(CHANNEL + 10, &[at(SUDOG)]);
        put(STACK + 4, &[at(STACK + 8), TEXT.start + 11]);
        put(STACK + 8, &[0, TEXT.start + 21]);
        words
    }

    fn reader() -> Goroutines {
        Goroutines::new("shop", vec![64, 8], TEXT)
    }

    #[test]
    fn each_layout_is_found_by_its_values() {
        for (status, function, is_wide) in [(18, 39, false), (19, 38, false), (18, 38, true)] {
            let (memory, mut reader) = (memory(status, function, is_wide), reader());
            let tasks = reader.discover(&memory).unwrap();
            assert_eq!((tasks.len(), reader.discover(&memory).unwrap().len()), (1, 0));
            let glance = reader.glance(&memory, &tasks)[0].clone().unwrap();
            assert_eq!((glance.state, glance.family), (TaskState::Waiting, TEXT.start + 3));
            let wait = reader.wait(&memory, tasks[0]).unwrap();
            assert_eq!((wait.kind, wait.object), (SEMAPHORE, 8 * CHANNEL as u64));
            assert_eq!(*wait.frames, [1, 10, 20].map(|at| TaskFrame::Address(TEXT.start + at)));
        }
        assert!(reader().discover(&vec![0u64; 160]).unwrap_err().contains("shop"));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(512))]

        #[test]
        fn damage_costs_only_samples(
            damage in prop::collection::vec(
                (0..160usize, prop_oneof![(0..160u64).prop_map(|it| 8 * it), any::<u64>(), Just(u64::MAX)]),
                1..30,
            ),
            is_damaged_at_first in any::<bool>(),
        ) {
            let (whole, mut reader) = (memory(18, 39, false), reader());
            let mut damaged = whole.clone();
            damage.into_iter().for_each(|(at, word)| damaged[at] = word);
            let mut tasks = reader.discover(if is_damaged_at_first { &damaged } else { &whole }).unwrap_or_default();
            tasks.extend(reader.discover(&damaged).unwrap_or_default());
            prop_assert_eq!(reader.glance(&damaged, &tasks).len(), tasks.len());
            for wait in tasks.into_iter().filter_map(|task| reader.wait(&damaged, task)) {
                prop_assert!(wait.frames.len() <= MOST_FRAMES + 1);
            }
        }
    }
}
