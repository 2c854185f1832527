//! What can be learned of a thread that is still waiting: its stack, and its lock's owner.

use std::fs;

use anyhow::Result;
use rperf_common::lock::{FutexSleeper, command, kind};
use rustc_hash::FxHashMap;

use crate::kernel::{bpf, memory};
use crate::process::{LATEST, Processes, Stack};
use crate::recorder::Session;
use crate::runtimes::native::frames::bare_frame;
use crate::runtimes::native::waits::OwnerField;
use crate::targets::{name_of, threads_of};

/// The target's threads that are asleep on a futex, by thread id. Running this also opens a wait
/// for each that fell asleep before the measurement.
pub fn in_futex(session: &mut Session) -> Result<FxHashMap<u32, FutexSleeper>> {
    let sleepers = bpf::iterate::<FutexSleeper>(&mut session.probes()?.ebpf, "rperf_sleepers")?;
    Ok(sleepers.into_iter().map(|sleeper| (sleeper.tid, sleeper)).collect())
}

pub fn kernel_stack(pid: u32, tid: u32, processes: &mut Processes) -> Stack {
    let text = memory::guarded(pid, move || fs::read_to_string(format!("/proc/{tid}/stack")).ok());
    let functions =
        text.iter().flat_map(|text| text.lines()).filter_map(|line| line.split([' ', '+']).nth(1));
    let frame =
        |function: &str| processes.intern_frame(bare_frame(function.into(), Some("[kernel]")));
    let frames: Vec<_> = functions.filter_map(frame).collect();
    processes.intern_stack(&frames)
}

/// A lock holds the id that a thread has in its own pid namespace, which may not be rperf's.
#[derive(Default)]
pub struct Owners {
    by_own_id: FxHashMap<u32, FxHashMap<u32, u32>>,
}

impl Owners {
    /// The id and the name of the thread that holds the lock.
    pub fn of(
        &mut self,
        sleeper: &FutexSleeper,
        field: OwnerField,
        session: &mut Session,
    ) -> Option<(u32, String)> {
        let call = &sleeper.call;
        let own_id = match field {
            OwnerField::Runtime => {
                let space = session.processes.space_of(sleeper.pid, LATEST);
                session.runtimes.owner(space, sleeper)?
            }
            _ => stored_owner(sleeper, field)?,
        };
        let tid = if ids_of(sleeper.tid).len() > 1 {
            let innermost = |tid| Some((*ids_of(tid).last()?, tid));
            let list = || threads_of(sleeper.pid).into_iter().filter_map(innermost).collect();
            *self.by_own_id.entry(sleeper.pid).or_insert_with(list).get(&own_id)?
        } else {
            own_id
        };
        // Only a shared lock can be held from another process. Any other number is not an owner.
        let is_shared = call.kind & kind::SHARED != 0;
        (is_shared || fs::exists(format!("/proc/{}/task/{tid}", sleeper.pid)).ok()?)
            .then_some(())?;
        Some((tid, name_of(tid)?))
    }
}

fn stored_owner(sleeper: &FutexSleeper, field: OwnerField) -> Option<u32> {
    let call = &sleeper.call;
    const ID_BITS: u32 = (1 << 30) - 1;
    let address = match field {
        OwnerField::None | OwnerField::Runtime => return None,
        OwnerField::InWord => call.address,
        OwnerField::GlibcMutex => call.address + 8,
        // The two futexes are at 8 and 12, and the writer at 24.
        OwnerField::GlibcRwlock => (call.address & !7) + 16,
    };
    let word = memory::read(sleeper.pid, sleeper.tid, address, 4)?.try_into().ok()?;
    let own_id = u32::from_ne_bytes(word) & ID_BITS;
    // A plain musl mutex holds this, and no id.
    let is_inheriting =
        matches!(call.kind >> kind::COMMAND_SHIFT, command::LOCK_PI | command::LOCK_PI2);
    if field == OwnerField::InWord && !is_inheriting && own_id == libc::EBUSY as u32 {
        return None;
    }
    Some(own_id)
}

/// A thread's ids, from rperf's namespace down to its own.
pub fn ids_of(tid: u32) -> Vec<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    ids.split_whitespace().flat_map(str::parse).collect()
}
