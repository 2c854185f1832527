//! The kernel's locks: `contention_begin`, `contention_end` and `contended_release`.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use rperf_common::cpu::{Cpu, Loss, Purpose};
use rperf_common::key::key_of;
use rperf_common::lock::*;
use rperf_common::settings::ABSENT;

use super::maps::LOCK_SETTINGS;
use super::probe::Probe;
use super::record::{self, Ended, Subject, outcome};
use super::site::{self, Culprit};
use super::{burn, embedded, queue, waits};
use crate::budget::{self, KERNEL_ALLOWANCE, Weight};
use crate::cpu::{SETTINGS, now};
use crate::memory::{pointer, read};
use crate::opaque::hidden;
use crate::{scope, setting, task};

/// Where an rwlock keeps the spinlock that its waiters queue on.
const RWLOCK_INNER: u64 = 4;
/// The low bits of an `owner` field are flags. In an rwsem, this one says that readers hold it.
const OWNER_FLAGS: u64 = 7;
const READERS_OWN: u64 = 1;

#[raw_tracepoint]
pub fn rperf_begin(context: RawTracePointContext) -> i32 {
    let (address, flags): (u64, u32) = (context.arg(0), context.arg(1));
    Probe::run(context.as_ptr(), Family::Contention, |probe| {
        if flags & (kind::SPIN | kind::MUTEX) == kind::SPIN {
            begin_spinning(probe, address, flags);
        } else if probe.is_watching() || flags & kind::MUTEX != 0 {
            begin_sleeping(probe, address, flags);
        }
    });
    0
}

#[inline(always)]
fn spin_at(cpu: &Cpu, depth: u32) -> &Wait {
    &cpu.locks.spins[depth as usize % NESTED_SPINS]
}

/// A spinning wait stays on its CPU, where interrupts nest further ones on top of it.
#[inline(always)]
fn begin_spinning(probe: &Probe, address: u64, flags: u32) {
    let (cpu, depth) = (probe.cpu, probe.cpu.locks.spin_depth.get());
    let outer = spin_at(cpu, depth);
    if probe.is_alone && outer.address.get() == address {
        // The kernel skipped this wait's end, which must not be matched with a later one.
        outer.address.set(0);
    }
    let is_part_of_outer =
        outer.address.get() + RWLOCK_INNER == address && outer.kind.get() != kind::SPIN;
    if is_part_of_outer || !probe.is_watching() || !scope::has_current_context(cpu) {
        return cpu.locks.ignored_spin.set(address);
    }
    if !probe.is_alone {
        return probe.lose(Loss::Recursion);
    }
    let (wait, now) = (spin_at(cpu, depth.wrapping_add(1)), now());
    cpu.locks.spin_depth.set(depth.wrapping_add(1));
    open(wait, address, flags, now);
    // A queue is shared between CPUs, and so too dear to join for each of a storm's waits.
    let nominal = Weight::exact(1, 512);
    if setting!(LOCK_SETTINGS.releases) != 0
        && budget::sample(cpu, Purpose::SpinHolder, KERNEL_ALLOWANCE, now, nominal).is_some()
    {
        join_queue(probe, wait);
    }
    burn::start(wait, now);
}

#[inline(always)]
fn begin_sleeping(probe: &Probe, address: u64, flags: u32) {
    let (task, now) = (task::current(), now());
    let inner = setting!(LOCK_SETTINGS.layout.rwbase_rtmutex);
    if inner != ABSENT
        && flags == kind::RT
        && waits::find(key_of(task, address - u64::from(inner))).is_some()
    {
        return;
    }
    let key = key_of(task, address);
    let wait = match waits::find(key) {
        // A mutex begins again each time that it changes between spinning and sleeping.
        Some(slot) => slot.wait,
        None if !probe.is_watching() || !scope::has_current() => return,
        None => {
            let Some(slot) = waits::claim(key) else { return probe.lose(Loss::WaitTableFull) };
            let ids = task::current_ids();
            slot.wait.pid.set(ids.pid);
            slot.wait.tid.set(ids.tid);
            open(slot.wait, address, flags & !kind::SPIN, now);
            if setting!(LOCK_SETTINGS.releases) != 0 {
                join_queue(probe, slot.wait);
            }
            slot.wait
        }
    };
    if setting!(LOCK_SETTINGS.owners) != 0 && wait.owner_comm.get()[0] == 0 {
        note_owner(wait);
    }
    burn::stop(wait, now);
    if flags & kind::SPIN != 0 {
        burn::start(wait, now);
    }
}

#[inline(always)]
fn open(wait: &Wait, address: u64, how: u32, now: u64) {
    wait.address.set(address);
    wait.kind.set(how);
    wait.queue.set(0);
    wait.owner_comm.set([0; 2]);
    burn::reset(wait);
    wait.start_ns.set(now);
}

#[inline(always)]
fn join_queue(probe: &Probe, wait: &Wait) {
    let address = wait.address.get();
    if !queue::join(key_of(address, u64::MAX), lock_id(address, wait.kind.get(), 0), wait) {
        probe.lose(Loss::QueueTableFull);
    }
}

#[inline(never)]
fn note_owner(wait: &Wait) {
    let (offset, unless) = match wait.kind.get() {
        kind::MUTEX => (setting!(LOCK_SETTINGS.layout.mutex_owner), 0),
        kind::READ | kind::WRITE => (setting!(LOCK_SETTINGS.layout.rwsem_owner), READERS_OWN),
        kind::RT => (setting!(LOCK_SETTINGS.layout.rtmutex_owner), 0),
        _ => return,
    };
    let word = if offset == ABSENT { 0 } else { pointer(wait.address.get(), offset) };
    let owner = word & !OWNER_FLAGS;
    if owner != 0 && word & unless == 0 && owner != task::current() {
        wait.owner_tid.set(task::ids_of(owner).tid);
        wait.owner_comm.set(read(owner, setting!(SETTINGS.layout.task_comm)));
    }
}

/// This runs with the lock held, so all that it does lengthens the critical section.
#[raw_tracepoint]
pub fn rperf_end(context: RawTracePointContext) -> i32 {
    let (address, result): (u64, i32) = (context.arg(0), context.arg(1));
    Probe::run(context.as_ptr(), Family::Contention, |probe| {
        let mut depth = probe.cpu.locks.spin_depth.get();
        if spin_at(probe.cpu, depth).address.get() != address {
            // There may be a wait on top whose end the kernel skipped.
            depth = depth.wrapping_sub(1);
        }
        let spin = spin_at(probe.cpu, depth);
        if probe.is_alone && spin.address.get() == address {
            probe.cpu.locks.spin_depth.set(depth.wrapping_sub(1));
            end(probe, spin, result);
            spin.address.set(0);
        } else if probe.cpu.locks.ignored_spin.get() == address {
            probe.cpu.locks.ignored_spin.set(0);
        } else if let Some(slot) = waits::find(key_of(task::current(), address)) {
            end(probe, slot.wait, result);
            slot.free();
        }
        // Any other end is of a wait that is not watched, or that began before the measurement.
    });
    0
}

#[inline(never)]
fn end(probe: &Probe, wait: &Wait, result: i32) {
    let now = now();
    burn::stop(wait, now);
    let was_blamed = hidden(probe.cpu, queue::leave(wait).into());
    if !probe.is_alone {
        return probe.lose(Loss::Recursion);
    }
    let (address, how) = (wait.address.get(), wait.kind.get());
    let was_followed = wait.queue.get() != 0 || how & kind::SPIN == 0;
    let outcome = if result == 0 { outcome::WOKEN } else { outcome::FAILED };
    let ended = Ended {
        spin_ns: wait.spin_ns.get(),
        burnt: [wait.burnt[0].get(), wait.burnt[1].get()],
        ..Ended::new(probe.cpu, wait, now, was_followed, outcome)
    };
    let subject = Subject::running(probe.cpu, address, how, 0);
    let room = &probe.cpu.locks.frames[Family::Contention as usize];
    if !record::wait::<true>(probe, &subject, &ended, || {
        (site::take_stack(probe, room), embedded::recognise(address, how))
    }) {
        return;
    }
    let whole = Weight::exact(1, ended.ns);
    if let Some(weight) = budget::sample(probe.cpu, Purpose::Waiter, KERNEL_ALLOWANCE, now, whole) {
        site::charge_running(probe, subject.lock, role::WAITER, &weight);
    }
    let comm = wait.owner_comm.get();
    if comm[0] != 0 && was_blamed == 0 {
        let owner = Culprit { role: role::HOLDER, tid: wait.owner_tid.get(), comm, stack: 0 };
        site::charge(probe, subject.lock, &owner, &whole);
    }
}

/// The holder may be any thread, in the target or not.
#[raw_tracepoint]
pub fn rperf_release(context: RawTracePointContext) -> i32 {
    let Some(queue) = queue::find(key_of(context.arg(0), u64::MAX)) else { return 0 };
    if !queue.lanes.iter().all(queue::is_empty) {
        Probe::run(context.as_ptr(), Family::Contention, |probe| {
            let now = now();
            queue.lanes.iter().for_each(|lane| blame_release(probe, lane, now));
        });
    }
    0
}

#[inline(never)]
fn blame_release(probe: &Probe, lane: &Lane, now: u64) {
    let Some(blame) = queue::release(lane, now).filter(|_| probe.is_alone) else { return };
    if let Some(weight) = budget::sample(probe.cpu, Purpose::Holder, KERNEL_ALLOWANCE, now, blame) {
        site::charge_running(probe, lane.lock.get(), role::HOLDER, &weight);
    }
}
