//! Names the points of a schedule: where its threads slept, what for, and who woke them from where.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::resources::Resources;
use super::sites::{Frames, Sites};
use crate::process::Stack;
use crate::process::comm::thread_name;
use crate::sources::scheduler::Recorded;
use crate::sources::scheduler::sleeps::{Awaited, Object, SleepPoint};
use crate::trace::schedule::{Schedule, Waker};
use crate::trace::{Primitive, ResourceId, WaitPoint};

pub fn stacks(schedule: &Recorded) -> impl Iterator<Item = &Stack> {
    let waits = schedule.waits.iter();
    waits.flat_map(|wait| wait.point.iter().map(|point| &point.stack).chain(&wait.woken_from))
}

pub fn name(
    schedule: Recorded,
    frames: &FxHashMap<Stack, (Frames, u64)>,
    sites: &mut Sites,
    resources: &mut Resources,
) -> Schedule<WaitPoint> {
    let comms = FxHashMap::from_iter(schedule.threads.iter().map(|(tid, it)| (*tid, it.comm)));
    let comm = |tid: u32| comms.get(&tid).copied().filter(|comm| *comm != [0; 2]);
    let (mut points, mut wakers) = (FxHashMap::default(), FxHashMap::default());
    schedule.map_points(|wait| {
        let point = wait.point.as_ref().map(|point| {
            *points.entry((Arc::as_ptr(point), comm(wait.tid))).or_insert_with(|| {
                let frames = &frames[&point.stack].0;
                let (resource, queue) = resources.of_sleep(point, frames);
                let in_kernel = matches!(point.awaited, Awaited::Kernel);
                let is_device = resources.all[resource].primitive == Primitive::Device;
                WaitPoint {
                    resource,
                    queue: point.file.filter(|_| is_device).unwrap_or(queue),
                    site: sites.intern(frames, in_kernel, comm(wait.tid).map(thread_name)),
                }
            })
        });
        let woken_from = match (&wait.woken_from, wait.waker) {
            (Some(stack), Waker::Thread(tid)) => {
                let site = || sites.intern(&frames[stack].0, false, comm(tid).map(thread_name));
                Some(*wakers.entry((stack.clone(), comm(tid))).or_insert_with(site))
            }
            _ => None,
        };
        (point, woken_from)
    })
}

/// The resource and the queue of a sleep in `function` that is for no lock, and not in the kernel.
pub fn resource_of(
    point: &SleepPoint,
    function: &str,
    resources: &mut Resources,
) -> (ResourceId, u64) {
    let process = u64::from(point.pid);
    let file = |file: &Object, primitive, type_name| {
        (format!("{} in {function}", file.name), primitive, type_name, file.id)
    };
    let (name, primitive, type_name, queue) = match &point.awaited {
        Awaited::Semaphore(set) => {
            (format!("System V semaphore {set}"), Primitive::Semaphore, "semaphore", *set)
        }
        Awaited::Child => ("a child process".into(), Primitive::Join, "join", process),
        Awaited::Timer => (function.into(), Primitive::Timer, "timer", process),
        Awaited::Stopped => ("being continued".into(), Primitive::Stopped, "stop", process),
        Awaited::Disk => ("the disk".into(), Primitive::Device, "disk", process),
        Awaited::Request(it) => file(it, Primitive::Request, "socket"),
        Awaited::Stream(it) => file(it, Primitive::Stream, "pipe"),
        Awaited::Room(it) => file(it, Primitive::Room, "pipe"),
        Awaited::Poll(it) => file(it, Primitive::Poll, "poll"),
        _ => ("a signal".into(), Primitive::Join, "signal", process),
    };
    (resources.intern(name, primitive, type_name), queue)
}
