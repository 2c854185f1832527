//! HotSpot, the JVM of OpenJDK. rperf only reads its memory: no agent, flag or attach is needed.

mod bytecode;
mod classes;
mod code_cache;
mod compiled;
#[cfg(test)]
mod fuzz;
mod heap;
mod lock_names;
mod memory;
mod methods;
mod registration;
mod stacks;
mod started;
mod stream;
mod threads;
mod virtual_threads;
mod vm;
mod waits;
mod walk;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rperf_common::lock::{FutexCall, FutexSleeper};
use rperf_common::user_stack::UserStack;

use self::memory::Memory;
use self::registration::Registration;
use self::started::Started;
pub use self::virtual_threads::PINNED;
use self::virtual_threads::VirtualThreads;
use self::vm::Vm;
use super::native::Native;
use super::native::library::is_glibc_file;
use super::native::waits::Use;
use super::runtime::{Activity, FutexWait, Runtime};
use super::tasks::TaskReader;
use crate::kernel::mapped_array::MappedArray;
use crate::probes::Probes;
use crate::process::{BinaryId, Code, LATEST, NamedFrame, Processes};
use crate::text::paths::file_name;

/// Between two attempts to read a JVM that is starting. The pause grows with their number.
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const VIRTUAL_THREADS_SINCE: u64 = 19;
/// Value classes, which come after it, renumber the JVM's own bytecodes.
const NEWEST_KNOWN: u64 = 27;
const LIST_THREADS_EVERY: Duration = Duration::from_millis(50);
const USE_JFR: &str = "Java Flight Recorder shows them (`jcmd PID JFR.start`)";

struct Jvm {
    pid: u32,
    library: BinaryId,
    vm: Option<Vm>,
    started: Option<Started>,
    registration: Registration,
    next_attempt: (Instant, Duration),
    version: Option<u64>,
    /// A structure that this version does not describe.
    missing: Option<&'static str>,
    has_virtual_threads: bool,
    /// Their reader sets it.
    has_unlisted_threads: Arc<AtomicBool>,
    listed_threads_at: Instant,
    stacks: u64,
    /// Those that reach code which could not be named.
    unnamed_stacks: u64,
}

fn is_libjvm(path: &str) -> bool {
    file_name(path) == "libjvm.so"
}

pub fn detect(
    pid: u32,
    processes: &mut Processes,
    probes: &mut Probes,
) -> Option<Box<dyn Runtime>> {
    let is_it = |binary: &BinaryId| is_libjvm(&processes.binary(*binary).name);
    let library = processes.binaries_of(pid, LATEST).find(is_it)?;
    let mut jvm = Jvm {
        pid,
        library,
        vm: None,
        started: None,
        registration: Registration::new(MappedArray::open(&probes.ebpf, "JVMS").ok()?),
        next_attempt: (Instant::now(), FIRST_PAUSE),
        version: None,
        missing: None,
        has_virtual_threads: false,
        has_unlisted_threads: Arc::default(),
        listed_threads_at: Instant::now(),
        stacks: 0,
        unnamed_stacks: 0,
    };
    jvm.start(processes);
    Some(Box::new(jvm))
}

/// How far a thread's `pthread_t` lies below its thread pointer. glibc tells debuggers.
fn descriptor_bytes(pid: u32, processes: &Processes, vm: &Vm) -> Option<u64> {
    if cfg!(target_arch = "x86_64") {
        return Some(0);
    }
    let mut binaries = processes.binaries_of(pid, LATEST);
    let address = binaries.find_map(|binary| {
        is_glibc_file(&processes.binary(binary).name).then_some(())?;
        processes.variable_address(pid, binary, "_thread_db_sizeof_pthread")
    });
    vm.integer(address?, 4)
}

impl Jvm {
    /// Reads the JVM's description of itself, unless that is done or was tried just now.
    fn start(&mut self, processes: &Processes) {
        let (due, pause) = self.next_attempt;
        if self.started.is_some() || Instant::now() < due {
            return;
        }
        let symbol = |name: &str| processes.variable_address(self.pid, self.library, name);
        // Tables that lack a name may have been read while the library filled them.
        let whole = self.vm.take().filter(|vm| vm.missing().is_none());
        self.vm = whole.or_else(|| Vm::open(Memory::of_process(self.pid)?, &symbol));
        if let Some(vm) = &mut self.vm {
            vm.memory.forget();
            let descriptor = descriptor_bytes(self.pid, processes, vm);
            self.started = descriptor.and_then(|bytes| Started::read(vm, bytes));
            (self.version, self.missing) = (vm.version().or(self.version), vm.missing());
        }
        self.started.iter().for_each(|started| self.registration.enter(self.pid, started.layout));
        self.next_attempt = (Instant::now() + pause, (pause + pause / 4).min(LONGEST_PAUSE));
    }

    fn walk(
        &mut self,
        stack: &UserStack,
        released: Option<&FutexCall>,
        processes: &mut Processes,
    ) -> Vec<Code> {
        self.start(processes);
        let mut frames = match self.reader() {
            Some((started, vm)) => started.unwind(vm, stack, released, processes),
            None => Native.unwind(stack, processes),
        };
        self.stacks += 1;
        let root = waits::root_of(bytemuck::bytes_of(&stack.comm));
        match frames.last() {
            Some(Code::Unknown { .. }) if root.is_none() => self.unnamed_stacks += 1,
            _ => frames.extend(
                root.and_then(|root| processes.intern_frame(stacks::own_frame(root.into()))),
            ),
        }
        frames
    }

    /// For one question, to which the JVM's memory is read afresh.
    fn reader(&mut self) -> Option<(&mut Started, &Vm)> {
        let vm = self.vm.as_mut()?;
        vm.memory.forget();
        Some((self.started.as_mut()?, vm))
    }
}

impl Runtime for Jvm {
    fn poll(&mut self, processes: &mut Processes, _: &mut Probes) {
        self.start(processes);
        let may_get_them = !self.has_virtual_threads && self.version >= Some(VIRTUAL_THREADS_SINCE);
        if may_get_them && self.listed_threads_at.elapsed() > LIST_THREADS_EVERY {
            self.listed_threads_at = Instant::now();
            let reader = self.reader();
            self.has_virtual_threads = reader.is_some_and(|(jvm, vm)| jvm.has_virtual_threads(vm));
        }
    }

    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        self.walk(stack, None, processes)
    }

    fn unwind_waker(
        &mut self,
        stack: &UserStack,
        call: &FutexCall,
        processes: &mut Processes,
    ) -> Vec<Code> {
        self.walk(stack, Some(call), processes)
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        // Until it has started, a JVM runs no code of the program's.
        let is_starting = self.started.is_none() && self.missing.is_none() && self.vm.is_some();
        waits::classify(wait, self.registration.is_entered() || is_starting)
    }

    fn activity(&self, frames: &[NamedFrame]) -> Activity {
        waits::activity(frames)
    }

    fn lock_name(&mut self, call: &FutexCall, used_as: Use, stack: &[Code]) -> Option<String> {
        let (started, vm) = self.reader().filter(|_| !waits::is_jvms_own(used_as))?;
        started.lock_name(vm, call, used_as.is_lock(), stack)
    }

    fn owner(&mut self, sleeper: &FutexSleeper) -> Option<u32> {
        let (started, vm) = self.reader()?;
        started.owner(vm, sleeper.tid)
    }

    fn tasks(&mut self, _: &Processes) -> Option<Box<dyn TaskReader>> {
        let heap = self.started.as_ref().filter(|_| self.has_virtual_threads)?.layout.heap;
        let vm = self.vm.as_ref()?.with_memory(Memory::unguarded(self.pid)?);
        Some(Box::new(VirtualThreads::new(vm, heap, self.has_unlisted_threads.clone())))
    }

    fn blind_spots(&self) -> Vec<String> {
        let jvm = match self.version {
            Some(version) => format!("Java {version} (pid {})", self.pid),
            None => format!("the JVM (pid {})", self.pid),
        };
        let missing = self.missing.or(self.vm.as_ref().and_then(Vm::missing));
        let lack =
            missing.map(|name| format!(", which does not describe {name}")).unwrap_or_default();
        let mut spots = Vec::new();
        if self.started.is_none() && self.unnamed_stacks > 0 {
            spots.push(format!(
                "cannot read {jvm}{lack}: its methods have no names, and waits for \
                 java.util.concurrent's locks count as idle. rperf reads HotSpot 17 to 25; {USE_JFR}"
            ));
        } else if self.unnamed_stacks > self.stacks / 20 + 4 {
            spots.push(format!(
                "{} of {} stacks of {jvm}{lack} have unnamed methods: it may have exited, or freed \
                 the code, before they were read",
                self.unnamed_stacks, self.stacks
            ));
        }
        if self.started.is_some() && !self.registration.is_entered() {
            spots.push(format!(
                "there are too many JVMs to follow the locks of {jvm}: its waits are estimates"
            ));
        }
        if self.started.is_some() && self.version > Some(NEWEST_KNOWN) {
            spots.push(format!(
                "{jvm} is newer than rperf knows: its stacks may be cut, and its locks misnamed"
            ));
        }
        if self.has_unlisted_threads.load(Ordering::Relaxed) {
            spots.push(format!(
                "{jvm} may run virtual threads that are not seen: those of a StructuredTaskScope, or \
                 under jdk.trackAllThreads=false; {USE_JFR}"
            ));
        }
        spots
    }
}
