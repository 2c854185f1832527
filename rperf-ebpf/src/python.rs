//! Reads the Python frames of the running thread. Any other process costs one look-up.

use core::ffi::c_void;

use aya_ebpf::bindings::bpf_pidns_info;
use aya_ebpf::helpers::generated::{bpf_get_ns_current_pid_tgid, bpf_loop};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use rperf_common::lock::{FutexCall, kind};
use rperf_common::python::*;
use rperf_common::shared::Shared;

use crate::task::Ids;
use crate::user_stack::{SavedRegisters, read_user};

/// By pid. Only user space writes to it, and a look-up takes no lock.
#[map]
static INTERPRETERS: HashMap<u32, Interpreter> = HashMap::with_max_entries(MOST_PROCESSES, 0);
/// By thread id, the `PyThreadState` that was found last. It is checked before each use.
#[map]
static PYTHON_THREADS: Array<Shared<u64>> = Array::with_max_entries(THREAD_SLOTS, 0);

#[inline(always)]
fn word(address: u64) -> u64 {
    read_user::<1>(address)[0]
}

#[inline(always)]
fn interpreter(pid: u32) -> Option<&'static Interpreter> {
    // SAFETY: the map is preallocated, so even a removed entry stays readable.
    unsafe { INTERPRETERS.get(pid) }
}

/// The wait for a lock, if `call` is only on the running thread's place to sleep. Else `call`.
#[inline(always)]
pub fn lock_behind(pid: u32, call: &FutexCall) -> FutexCall {
    let lock = interpreter(pid).and_then(|interpreter| interpreter.parked_for(&word, call.address));
    lock.map_or(*call, |address| FutexCall { address, kind: call.kind | kind::OF_RUNTIME, ..*call })
}

#[inline(always)]
pub fn sample(ids: Ids, sample: &mut PythonSample) {
    sample.found = found::NOTHING;
    let Some(interpreter) = interpreter(ids.pid) else { return };
    let thread = current_thread(interpreter, ids.tid);
    walk(interpreter, thread, &mut sample.own);
    let is_collecting = thread != 0 && interpreter.is_collecting(&word, thread);
    sample.found = if is_collecting { found::OWN_COLLECTING } else { found::OWN };
    let saved = SavedRegisters::of_current();
    if saved.system_call() < 0 {
        return;
    }
    let futex = saved.argument::<0>();
    if let Some(holder) = interpreter.gil_holder(&word, futex) {
        walk(interpreter, holder, &mut sample.gil_holder);
        sample.found = found::OWN_AND_GIL_HOLDER;
    } else if thread != 0 && interpreter.is_paused(&word, thread, futex) {
        sample.found = found::OWN_PAUSED;
    }
}

/// The body of a loop. The verifier walks it about once, where it would walk each round of a
/// plain loop for every program that copies stacks.
type Round<T> = extern "C" fn(round: u64, state: &mut T) -> u64;
const GO_ON: u64 = 0;
const STOP: u64 = 1;

#[inline(always)]
fn repeat<T>(most: u32, round: Round<T>, state: &mut T) {
    // SAFETY: the helper calls `round` with `state`, and keeps neither.
    unsafe { bpf_loop(most, round as *mut c_void, core::ptr::from_mut(state).cast(), 0) };
}

struct Search {
    interpreter: &'static Interpreter,
    cursor: ThreadCursor,
    own_tid: u32,
}

/// Zero for a thread that runs no Python code.
#[inline(always)]
fn current_thread(interpreter: &'static Interpreter, tid: u32) -> u64 {
    let mut own = bpf_pidns_info { pid: 0, tgid: 0 };
    let [device, inode] = interpreter.pid_namespace;
    // SAFETY: the helper writes `own` and no more.
    let failed =
        unsafe { bpf_get_ns_current_pid_tgid(device, inode, &mut own, size_of_val(&own) as u32) };
    let Some(slot) = PYTHON_THREADS.get(tid % THREAD_SLOTS).filter(|_| failed == 0) else {
        return 0;
    };
    let last = slot.get();
    if interpreter.is_thread(&word, last, own.pid) {
        return last;
    }
    let mut search = Search { interpreter, cursor: interpreter.threads(&word), own_tid: own.pid };
    repeat(MOST_THREADS, next_thread, &mut search);
    let thread = search.cursor.thread;
    slot.set(thread);
    if interpreter.is_thread(&word, thread, own.pid) { thread } else { 0 }
}

extern "C" fn next_thread(_: u64, search: &mut Search) -> u64 {
    let Search { interpreter, cursor, own_tid } = search;
    let goes_on = interpreter.advance(&word, cursor)
        && !interpreter.is_thread(&word, cursor.thread, *own_tid);
    if goes_on { GO_ON } else { STOP }
}

struct Walk<'a> {
    interpreter: &'static Interpreter,
    frames: &'a mut RawFrames,
    next: u64,
}

#[inline(always)]
fn walk(interpreter: &'static Interpreter, thread: u64, frames: &mut RawFrames) {
    frames.count = 0;
    let next = interpreter.innermost_frame(&word, thread);
    repeat(MOST_FRAMES as u32, next_frame, &mut Walk { interpreter, frames, next });
}

extern "C" fn next_frame(round: u64, walk: &mut Walk) -> u64 {
    let Some(slot) = walk.frames.frames.get_mut(round as usize).filter(|_| walk.next != 0) else {
        return STOP;
    };
    walk.frames.count = round + 1;
    // Done with `walk` first, it needs no room on the stack, of which this call has the last bytes.
    let (interpreter, frame) = (walk.interpreter, walk.next);
    walk.next = interpreter.caller(&word, frame);
    interpreter.read_frame(&word, frame, slot);
    GO_ON
}
