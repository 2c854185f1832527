//! What a suspended task awaits.
//!
//! Playing through a poll is expensive, so each result is kept as a route: the pointers from a task
//! to its waker, and the states of the futures on the way. A task that fits a route is at its await.

use std::sync::Arc;

use super::Image;
use super::emulator::{Emulator, Hit, Lines, Load};
use super::functions::{FUTURE, SEMAPHORE};
use super::owned_tasks::{NOTIFIED, are_counts};
use crate::cache::Cache;
use crate::runtimes::tasks::{Memory, TaskFrame, TaskWait};

const MOST_ROUTES: usize = 48;
const MOST_HOPS: usize = 16;
const MOST_STATES: usize = 64;
/// A task may fit a route and await something more telling too, as a connection does with its
/// handler. So polls are played again, ever more rarely down to one in this many.
const RAREST_REPLAY: u64 = 512;
/// The most references to a task, which no poll can then drop to nothing.
const MANY_REFERENCES: u64 = 1 << 20;
/// A channel's parts each have a padded cache line. Its semaphore is in the fourth of its `Arc`.
const PADDED_LINE: u64 = 128;

/// A value that the poll's way depended on: an enum's tag, or a vtable.
#[derive(PartialEq)]
struct State {
    offset: u64,
    size: usize,
    value: u64,
}

/// One allocation on a route.
#[derive(PartialEq)]
struct Hop {
    states: Vec<State>,
    /// The offset of the pointer to the next, or in the last that of the waker.
    onwards: u64,
}

#[derive(PartialEq)]
struct Route {
    hops: Vec<Hop>,
    /// The higher, the more it tells. Zero if no waker was found: it then ends where the task resumes.
    rank: usize,
    frames: Arc<[TaskFrame]>,
    /// From the waker to the pointer to the semaphore in whose queue it is.
    semaphore: Option<i64>,
}

#[derive(Default)]
struct Routes {
    /// By falling rank.
    all: Vec<Route>,
    uses: u64,
}

pub struct Awaits {
    image: Image,
    /// By the function that polls a task.
    routes: Cache<u64, Routes, 1024>,
    read: u64,
    unread: u64,
}

impl Awaits {
    pub fn new(image: Image) -> Self {
        Self { image, routes: Cache::default(), read: 0, unread: 0 }
    }

    pub fn are_many_unread(&self) -> bool {
        self.unread > 16 + self.read
    }

    pub fn of(&mut self, memory: &dyn Memory, task: u64, poll: u64) -> Option<TaskWait> {
        let routes = self.routes.get_or_insert_mut(poll, Routes::default);
        routes.uses += 1;
        let is_replayed =
            routes.uses.is_power_of_two() || routes.uses.is_multiple_of(RAREST_REPLAY);
        let mut lines = Lines::new(memory);
        let mut follow =
            |route: &Route| Some((route.follow(&mut lines, &self.image, task)?, route.rank));
        // One without a waker has nothing to check it by, so it is trusted less.
        let is_trusted =
            |(_, rank): &(TaskWait, usize)| *rank > 0 || !routes.uses.is_multiple_of(64);
        let known =
            routes.all.iter().filter(|_| !is_replayed).find_map(&mut follow).filter(is_trusted);
        let found = known.or_else(|| {
            let route = explore(memory, &self.image, task, poll)?;
            let found = follow(&route)?;
            if !routes.all.contains(&route) {
                if routes.all.len() >= MOST_ROUTES {
                    routes.all.remove(routes.uses as usize % MOST_ROUTES);
                }
                routes.all.insert(routes.all.partition_point(|it| it.rank > route.rank), route);
            }
            Some(found)
        });
        *(if found.is_some() { &mut self.read } else { &mut self.unread }) += 1;
        found.map(|(wait, _)| wait)
    }
}

fn explore(memory: &dyn Memory, image: &Image, task: u64, poll: u64) -> Option<Route> {
    let Emulator { loads, hits, resumed_at, .. } =
        Emulator::poll(memory, image, task, poll, MANY_REFERENCES | NOTIFIED);
    // A lock tells most, and then what was awaited behind the most layers of a framework.
    let ranked = |hit| {
        let Hit { waker, dynamic_calls, .. } = hit;
        let semaphore = semaphore_beside(memory, image, waker);
        (1 + dynamic_calls + 1000 * usize::from(semaphore.is_some()), semaphore, hit)
    };
    let (rank, semaphore, frames, last, mut address) =
        match hits.into_iter().rev().map(ranked).max_by_key(|it| it.0) {
            Some((rank, semaphore, hit)) => (rank, semaphore, hit.frames, hit.load, hit.waker),
            None => {
                let (frames, load) = resumed_at?;
                (0, None, frames, load, loads[load].address)
            }
        };
    let (mut hops, mut load) = (Vec::new(), last);
    let seen = &loads[..last + usize::from(rank == 0)];
    while load != 0 && hops.len() < MOST_HOPS {
        load = loads[load].parent;
        let start = loads[load].value;
        hops.push(Hop {
            states: states_in(start, seen, image),
            onwards: address.wrapping_sub(start),
        });
        address = loads[load].address;
    }
    hops.reverse();
    let frames = frames.into_iter().map(TaskFrame::Address).collect();
    (load == 0).then_some(Route { hops, rank, frames, semaphore })
}

/// Of the allocation at `start`. A vtable is known by the function that was loaded from it.
fn states_in(start: u64, loads: &[Load], image: &Image) -> Vec<State> {
    let vtables = Vec::from_iter(
        loads.iter().filter(|it| image.code.contains(&it.value)).map(|it| it.parent),
    );
    let is_state = |(index, load): &(usize, &Load)| {
        *index > 0
            && loads[load.parent].value == start
            && (load.size == 1 || vtables.contains(index))
    };
    let state = |(_, load): (usize, &Load)| State {
        offset: load.address.wrapping_sub(start),
        size: load.size,
        value: load.value,
    };
    loads.iter().enumerate().filter(is_state).map(state).take(MOST_STATES).collect()
}

/// A semaphore's waiter has its waker and the permits that it needs, and lies beside a pointer to
/// the semaphore, whose queue has such waiters at both ends.
fn semaphore_beside(memory: &dyn Memory, image: &Image, waker: u64) -> Option<i64> {
    let near = memory.value::<[u64; 10]>(waker.checked_sub(16)?)?;
    // By the compiler's version, the permits come after the waker and the links, or before them.
    let layouts = [(0, near[6]), (8, near[1])]
        .into_iter()
        .filter(|(_, permits)| (1..1 << 32).contains(permits));
    let is_queue = |semaphore: u64| {
        let ends = memory.words(semaphore, 5);
        layouts.clone().any(|(offset, _)| {
            // An earlier await may have left such a pointer beside another kind of waker.
            let node = waker.wrapping_sub(offset);
            let links_back =
                |other: &u64| memory.words(other.wrapping_add(offset + 16), 2).contains(&node);
            if !ends.contains(&node) && !near[4..6].iter().any(links_back) {
                return false;
            }
            let wakers = Vec::from_iter(ends.iter().map(|end| end.wrapping_add(offset)));
            let words = memory.words_at_each(&wakers, 2);
            words.chunks(2).filter(|waker| waker.contains(&image.waker_vtable)).count() >= 2
        })
    };
    [1, 7, 8, 0, 6].into_iter().find(|at| is_queue(near[*at])).map(|at| 8 * at as i64 - 16)
}

impl Route {
    fn follow(&self, lines: &mut Lines, image: &Image, task: u64) -> Option<TaskWait> {
        let (mut start, mut onwards) = (task, None);
        for hop in &self.hops {
            start = onwards.map_or(Some(task), |pointer| lines.get(pointer, 8))?;
            let mut fits = |state: &State| {
                lines.get(start.wrapping_add(state.offset), state.size) == Some(state.value)
            };
            onwards =
                Some(hop.states.iter().all(&mut fits).then_some(start.wrapping_add(hop.onwards))?);
        }
        let waker =
            onwards.filter(|waker| self.rank == 0 || lines.has_waker(*waker, image, task))?;
        let (kind, object) = match self.semaphore {
            Some(offset) => {
                let semaphore = lines.get(waker.wrapping_add_signed(offset), 8)?;
                (SEMAPHORE, channel_around(semaphore, lines).unwrap_or(semaphore))
            }
            None => (FUTURE, if self.hops.len() > 1 && self.rank > 0 { start } else { 0 }),
        };
        Some(TaskWait { frames: self.frames.clone(), kind, object, name: None })
    }
}

/// A receiver's route ends at the channel's `Arc`, and its senders must have the same object.
fn channel_around(semaphore: u64, lines: &mut Lines) -> Option<u64> {
    let start = (semaphore - semaphore % PADDED_LINE).checked_sub(3 * PADDED_LINE)?;
    let counts = [lines.get(start, 8)?, lines.get(start + 8, 8)?];
    (are_counts(&counts) && counts[0] > 1).then_some(start)
}
