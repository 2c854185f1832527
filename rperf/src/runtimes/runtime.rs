//! What each runtime tells the rest of rperf.

use rperf_common::lock::{FutexCall, FutexSleeper};
use rperf_common::user_stack::UserStack;

use super::go::probe_sites::SemaphoreProbes;
use super::native::Native;
use super::native::frames::{add_library_calls, symbol_frame};
use super::native::library::is_runtime_library;
use super::native::waits::{self, Use};
use super::tasks::TaskReader;
use crate::probes::Probes;
use crate::process::{Code, NamedFrame, Processes};

/// One of a process's runtimes. It runs on the capture's thread, so it must be quick.
pub trait Runtime {
    /// Whether `code` is certainly this runtime's. It then unwinds, names and classifies that code,
    /// which otherwise falls to the process's first runtime.
    fn owns(&self, _code: Code, _processes: &Processes) -> bool {
        false
    }

    /// Called a few times a second, for a runtime that describes itself only once it has started.
    fn poll(&mut self, _processes: &mut Processes, _probes: &mut Probes) {}

    /// The frames of a copied stack, leaf first.
    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code>;

    /// The same for a thread that wakes a waiter with `call`, which may tell where it is.
    fn unwind_waker(
        &mut self,
        stack: &UserStack,
        _call: &FutexCall,
        processes: &mut Processes,
    ) -> Vec<Code> {
        self.unwind(stack, processes)
    }

    /// The functions at `code`, innermost first, as far as they are known without debug info.
    /// Those of the runtime itself have `is_runtime` set.
    fn frames(&self, code: Code, processes: &Processes) -> Vec<NamedFrame> {
        vec![symbol_frame(processes, code)]
    }

    /// What a thread waits for. The answer is remembered, so it depends on `wait` alone.
    fn classify(&self, wait: &FutexWait) -> Use;

    /// What a thread does, running or asleep. The answer is remembered too.
    fn activity(&self, _frames: &[NamedFrame]) -> Activity {
        Activity::Program
    }

    /// The name of the lock that `call` waits for, where the runtime has one for it.
    fn lock_name(&mut self, _call: &FutexCall, _used_as: Use, _stack: &[Code]) -> Option<String> {
        None
    }

    /// The thread that holds the lock which `sleeper` waits for, by its id in the
    /// process's own pid namespace.
    fn owner(&mut self, _sleeper: &FutexSleeper) -> Option<u32> {
        None
    }

    /// The stack of the lock's holder, if the probes read that along with the waiter's.
    fn holder(&mut self, _waiter: &UserStack, _processes: &mut Processes) -> Option<Vec<Code>> {
        None
    }

    /// A reader of the runtime's tasks. It is asked for until there is one.
    fn tasks(&mut self, _processes: &Processes) -> Option<Box<dyn TaskReader>> {
        None
    }

    /// An address in the `Glance::own_memory` of the task that a thread with this stack runs.
    fn running_task(&self, _stack: &UserStack) -> Option<u64> {
        None
    }

    /// Whether it is an executor of async Rust, whose tasks are then no blind spot.
    fn runs_futures(&self) -> bool {
        false
    }

    /// Where uprobes see tasks sleep on the runtime's semaphores, if its locks are built on those.
    /// The error says which binary has no such place.
    fn semaphore_probes(&self, _processes: &Processes) -> Option<Result<SemaphoreProbes, String>> {
        None
    }

    /// Sentences on the waits that rperf cannot see in this process.
    fn blind_spots(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The other runtimes build on this one.
impl Runtime for Native {
    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        let UserStack { pid, time_ns, registers, .. } = *stack;
        let mut frames =
            processes.unwind(pid, time_ns, registers, stack.bytes(), is_runtime_library);
        add_library_calls(&mut frames, processes);
        frames
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        waits::classify(wait.frames, wait.kind, wait.value, wait.variable)
    }
}

/// What is known of a wait on a futex.
pub struct FutexWait<'a> {
    /// Leaf first, named by symbol tables.
    pub frames: &'a [NamedFrame],
    /// The bits of `rperf_common::lock::kind`.
    pub kind: u32,
    /// What the wait expects in the futex.
    pub value: u32,
    /// The global that holds the futex, if one does.
    pub variable: Option<&'a str>,
}

/// What a stack means to its runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    /// The program's own code, or a call that it made.
    Program,
    /// Collecting garbage.
    Collector,
    /// Waiting for a collection or a safepoint to end.
    Pause,
    /// Compiling the program's code.
    Compiler,
    /// The runtime's own scheduler: looking for work, switching tasks, or asleep for lack of any.
    Scheduler,
    /// Taking or releasing a lock, asleep or spinning.
    Lock,
}
