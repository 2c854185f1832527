//! What can be learned of a thread that is still waiting: its stack, and its lock's owner.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use aya::Ebpf;
use aya::programs::Iter;
use bytes::{Buf, Bytes};
use rperf_common::lock::{FutexCall, command, kind};
use rustc_hash::FxHashMap;

use crate::kernel::bpf::with_program;
use crate::report::Site;
use crate::reports::lock::name;
use crate::reports::lock::report::Thread;
use crate::runtimes::native::waits::OwnerField;
use crate::target::{name_of, threads_of};

/// The target's threads that are asleep on a futex, by thread id. Running this also opens a wait
/// for each that fell asleep before the measurement.
pub fn in_futex(ebpf: &mut Ebpf) -> Result<FxHashMap<u32, FutexCall>> {
    let link = with_program(ebpf, "rperf_sleepers", |program: &mut Iter| {
        let link = program.attach()?;
        program.take_link(link)
    })?;
    let mut records = Vec::new();
    link.into_file()?.read_to_end(&mut records)?;
    let (mut records, mut calls) = (Bytes::from(records), FxHashMap::default());
    while records.remaining() >= size_of::<FutexCall>() {
        let call: FutexCall =
            bytemuck::pod_read_unaligned(&records.split_to(size_of::<FutexCall>()));
        calls.insert(call.tid, call);
    }
    Ok(calls)
}

pub fn kernel_site(tid: u32) -> Site {
    let stack = fs::read_to_string(format!("/proc/{tid}/stack")).unwrap_or_default();
    let functions = stack.lines().filter_map(|line| line.split([' ', '+']).nth(1));
    name::kernel::site(functions, name_of(tid))
}

/// A lock holds the id that a thread has in its own pid namespace, which may not be rperf's.
#[derive(Default)]
pub struct Owners {
    by_own_id: FxHashMap<u32, FxHashMap<u32, u32>>,
}

impl Owners {
    pub fn of(&mut self, call: &FutexCall, field: OwnerField) -> Option<Thread> {
        const ID_BITS: u32 = (1 << 30) - 1;
        let address = match field {
            OwnerField::None => return None,
            OwnerField::InWord => call.address,
            OwnerField::GlibcMutex => call.address + 8,
            // The two futexes are at 8 and 12, and the writer at 24.
            OwnerField::GlibcRwlock => (call.address & !7) + 16,
        };
        let mut word = [0; 4];
        File::open(format!("/proc/{}/mem", call.tid))
            .ok()?
            .read_exact_at(&mut word, address)
            .ok()?;
        let own_id = u32::from_ne_bytes(word) & ID_BITS;
        // A plain musl mutex holds this, and no id.
        let is_inheriting =
            matches!(call.kind >> kind::COMMAND_SHIFT, command::LOCK_PI | command::LOCK_PI2);
        if field == OwnerField::InWord && !is_inheriting && own_id == libc::EBUSY as u32 {
            return None;
        }
        let tid = if ids_of(call.tid).len() > 1 {
            let innermost = |tid| Some((*ids_of(tid).last()?, tid));
            let list = || threads_of(call.pid).into_iter().filter_map(innermost).collect();
            *self.by_own_id.entry(call.pid).or_insert_with(list).get(&own_id)?
        } else {
            own_id
        };
        // Only a shared lock can be held from another process. Any other number is not an owner.
        let is_shared = call.kind & kind::SHARED != 0;
        (is_shared || fs::exists(format!("/proc/{}/task/{tid}", call.pid)).ok()?).then_some(())?;
        Some(Thread { tid, comm: Some(name_of(tid)?) })
    }
}

/// A thread's ids, from rperf's namespace down to its own.
fn ids_of(tid: u32) -> Vec<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    ids.split_whitespace().flat_map(str::parse).collect()
}
