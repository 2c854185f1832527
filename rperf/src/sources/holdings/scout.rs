//! Finds locks that no thread has waited for, in the windows of memory that each tick reads.
//!
//! A glibc mutex gives itself away while it is held, since it has its owner's id. Any other lock is
//! only a global word that changes between 0 and 1, which its type or its name must confirm later.

use rperf_common::holdings::{GLOBALS_WORDS, OBJECT_WINDOWS, OBJECT_WORDS, Reading, Watchlist};
use rustc_hash::{FxHashMap, FxHashSet};

use super::layout::is_mutex_held_by;
use crate::process::{LATEST, Processes};
use crate::runtimes::native::library::is_lock_type;
use crate::runtimes::native::words::Words;
use crate::symbols::Variable;

const WINDOW_BYTES: u64 = 8 * GLOBALS_WORDS as u64;
/// Of a program's globals, a mebibyte is searched.
const MOST_WINDOWS: u64 = 1024;
const GO_BSS: &str = ".noptrbss";
const MOST_POINTERS: usize = 1024;
/// Pointers are looked up in order of frequency, and most are into code or nowhere.
const MOST_LOOKED_UP: usize = 48;
const SPINLOCK_TYPES: [&str; 4] =
    ["pthread_spinlock_t", "atomic_flag", "sync.Mutex", "sync.RWMutex"];

#[derive(Default)]
pub struct Scout {
    /// Each window onto the globals, as it was last read.
    globals: FxHashMap<u64, Box<[u64; GLOBALS_WORDS]>>,
    /// The global words that were reported, or that have changed as no lock does.
    settled: FxHashSet<u64>,
    /// How often each value was in a register or at the top of a stack, since the windows moved.
    pointers: FxHashMap<u64, u32>,
    /// How often the windows have moved.
    round: usize,
}

pub enum Find {
    /// At this address.
    GlibcMutex(u64),
    Flag(u64),
}

impl Scout {
    /// Points the probe at the globals of the program itself, which lies below its libraries.
    pub fn start(pid: u32, list: &Watchlist, processes: &Processes) -> Option<Self> {
        let binary = processes.binaries_of(pid, LATEST).next()?;
        let elf = processes.binary(binary).elf()?;
        // Go's runtime fills the others, and a mutex by itself has no pointers.
        let names: &[_] =
            if elf.section(GO_BSS).is_some() { &[GO_BSS] } else { &[".data", ".bss"] };
        let sections = names.iter().filter_map(|name| elf.section(name));
        let bounds = sections
            .map(|it| (it.sh_addr.get(object::LittleEndian), it.sh_size.get(object::LittleEndian)));
        let start = bounds.clone().map(|(start, _)| start).min()?;
        let end = bounds.map(|(start, size)| start.saturating_add(size)).max()?;
        let first = processes.address_in(pid, binary, start)?;
        let length = (end - start).saturating_add(first % WINDOW_BYTES);
        list.globals.set(first / WINDOW_BYTES * WINDOW_BYTES);
        list.globals_windows.set(length.div_ceil(WINDOW_BYTES).min(MOST_WINDOWS));
        Some(Self::default())
    }

    /// `tid` is the running thread's, in its own pid namespace.
    pub fn search(&mut self, reading: &Reading, registers: &[u64], tid: u32) -> Vec<Find> {
        let objects = reading.objects.iter().chain([&reading.stack]);
        let windows = objects.map(|it| (it.address, &it.words[..]));
        let windows = windows.chain([(reading.globals.address, &reading.globals.words[..])]);
        let mut finds = Vec::new();
        for (address, words) in windows.filter(|(address, _)| *address != 0) {
            for at in (0..words.len() - 2).filter(|at| words[at + 1] as u32 == tid) {
                if is_mutex_held_by(&words[at..at + 3], tid) {
                    finds.push(Find::GlibcMutex(address + 8 * at as u64));
                }
            }
        }
        let on_stack = if reading.stack.address == 0 { &[][..] } else { &reading.stack.words };
        for value in registers.iter().chain(on_stack).filter(|it| (1 << 16..1 << 56).contains(*it))
        {
            if value % 8 == 0 && self.pointers.len() < MOST_POINTERS {
                *self.pointers.entry(*value).or_default() += 1;
            }
        }
        if reading.globals.address != 0 {
            self.compare(reading.globals.address, &reading.globals.words, &mut finds);
        }
        finds
    }

    fn compare(&mut self, address: u64, words: &[u64; GLOBALS_WORDS], finds: &mut Vec<Find>) {
        let before = self.globals.entry(address).or_insert_with(|| Box::new(*words));
        if **before == *words {
            return;
        }
        let halves = bytemuck::cast_slice::<u64, u32>;
        let pairs = halves(&before[..]).iter().zip(halves(words));
        for (address, (old, new)) in (address..).step_by(4).zip(pairs) {
            if old != new && self.settled.insert(address) && old.max(new) <= &2 {
                finds.push(Find::Flag(address));
            }
        }
        **before = *words;
    }

    /// Moves the windows on to the next of the objects that the threads point to most.
    pub fn move_windows(&mut self, pid: u32, list: &Watchlist, processes: &Processes) {
        let mut pointers = Vec::from_iter(self.pointers.drain());
        pointers.sort_by_key(|(address, count)| (std::cmp::Reverse(*count), *address));
        let mut objects = Vec::<u64>::new();
        for (address, _) in pointers.into_iter().take(MOST_LOOKED_UP) {
            let is_covered = |start: &u64| address.wrapping_sub(*start) < 4 * OBJECT_WORDS as u64;
            if !objects.iter().any(is_covered)
                && processes.is_plain_memory(pid, address..address + 8 * OBJECT_WORDS as u64)
            {
                objects.push(address);
            }
        }
        self.round += 1;
        let skipped = (self.round % objects.len().div_ceil(OBJECT_WINDOWS).max(1)) * OBJECT_WINDOWS;
        let mut next = objects.into_iter().skip(skipped);
        list.objects.iter().for_each(|window| window.set(next.next().unwrap_or(0)));
    }
}

/// Whether a word that changes as a lock's does is the first of one.
pub fn is_lock(variable: &Variable) -> bool {
    let own = variable.steps.iter().filter(|step| step.offset == variable.offset);
    let mut types =
        variable.steps.iter().filter_map(|step| Some((step, step.type_name.as_deref()?)));
    // Rust may put what a mutex guards before its word.
    let is_rusts = variable.leaf().path.contains(".inner.futex");
    types.any(|(step, name)| {
        let is_exclusive = name.to_lowercase().contains("mutex") && is_lock_type(name);
        (step.offset == variable.offset || is_rusts)
            && (is_exclusive || SPINLOCK_TYPES.contains(&name))
    }) || own.into_iter().any(|step| {
        let words = Words::of(&step.path);
        words
            .iter()
            .last()
            .is_some_and(|word| ["lock", "locked", "spinlock", "mutex"].contains(&word))
    })
}

/// Whether a variable is one of the locks in which 1 means free.
pub fn is_free_at_one(variable: &Variable) -> bool {
    let is_posix =
        |step: &crate::symbols::Step| step.type_name.as_deref() == Some(SPINLOCK_TYPES[0]);
    cfg!(target_arch = "x86_64") && variable.steps.iter().any(is_posix)
}
