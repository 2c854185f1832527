//! What a JVM's thread waits for, or is busy with, by the functions on its stack.

use rperf_common::lock::kind;

use crate::process::NamedFrame;
use crate::runtimes::native::library::is_glibc_file;
use crate::runtimes::native::waits::Class::{self, Idle, Lock};
use crate::runtimes::native::waits::{IdleKind, LockType, OwnerField, Use, classify as natively};
use crate::runtimes::runtime::{Activity, FutexWait};
use crate::symbols::is_address;

/// The outermost frames that rperf adds to the stacks of the JVM's own threads.
const COMPILER: &str = "[JIT compiler]";
const COLLECTOR: &str = "[garbage collector]";
/// It runs what needs all threads stopped, which is mostly the collector's work.
const SAFEPOINT: &str = "[safepoint operation]";

/// By how their names start. Newer JDKs cut a long name in its middle, after seven letters.
const OWN_THREADS: &[(&[&str], &str)] = &[
    (&["C1 Comp", "C2 Comp", "JVMCI", "Sweeper thread"], COMPILER),
    (&["GC Thread", "G1 ", "ZWorker", "ZDriver", "XWorker", "XDriver", "Shenand"], COLLECTOR),
    (&["ZDirector", "ZUncommitter", "ZUnmapper", "StringDedup"], COLLECTOR),
    (&["XDirector", "XUncommitter", "XUnmapper", "ShenWorker", "ShenControl"], COLLECTOR),
    (&["VM Thread", "RuntimeWorker", "Safepoint Clean", "Safepoi.."], SAFEPOINT),
];

const PAUSES: &[&str] = &[
    "SafepointSynchronize::block",
    "SafepointMechanism::process",
    "LinuxWaitBarrier::wait",
    "VMThread::execute",
    "VMThread::wait_until_executed",
    "VM_GC_Sync_Operation::doit_prologue",
    "VM_Heap_Sync_Operation::doit_prologue",
    "GCLocker::",
    "ZPageAllocator::alloc_page_stall",
    // ZGC without generations, in JDK 21 to 23.
    "XPageAllocator::alloc_page_stall",
    "ShenandoahPacer::pace_for_alloc",
    "ShenandoahPacer::wait",
    "ShenandoahControlThread::handle_alloc_failure",
    "ShenandoahController::handle_alloc_failure",
    "ZRelocateQueue::add_and_wait",
];

/// A thread that sleeps in one of these waits for the collector. Where `libjvm.so` has no symbols,
/// the stubs that compiled code calls it through still have their names.
const ALLOCATING: &[&str] = &["MemAllocator::", "JVM_GC", "java.lang.Runtime.gc"];
const ALLOCATING_STUBS: &[&str] = &[
    "new_instance",
    "new_array",
    "new_type_array",
    "new_object_array",
    "newarray",
    "SafepointBlob",
];

/// The part of a concurrent collector's work that the program's threads do.
const BARRIERS: &[&str] = &[
    "ZBarrierSetRuntime::",
    "XBarrierSetRuntime::",
    "ShenandoahRuntime::",
    "G1BarrierSetRuntime::",
];

const ENTERING_MONITOR: &[&str] = &[
    "ObjectMonitor::enter",
    "ObjectMonitor::EnterI",
    "ObjectMonitor::reenter",
    "ObjectMonitor::ReenterI",
    "ObjectMonitor::TrySpin",
    "ObjectMonitor::try_spin",
    "ObjectMonitor::spin_enter",
];

/// Each calls the next as its last act, so any one may be all that a stack shows.
pub const LEAVING_MONITOR: &[&str] = &[
    "SharedRuntime::complete_monitor_unlocking",
    "SharedRuntime::monitor_exit",
    "Runtime1::monitorexit",
    "InterpreterRuntime::monitorexit",
    "ObjectSynchronizer::exit",
    "LightweightSynchronizer::exit",
    "ObjectMonitor::exit",
    "ObjectMonitor::ExitEpilog",
    "os::PlatformEvent::unpark",
    "PlatformEvent::unpark",
];

/// Where a thread has nothing to do. These are relative to [`CONCURRENT`], like all Java names here.
const POOLS: &[&str] = &[
    "ThreadPoolExecutor.getTask",
    "ForkJoinPool.awaitWork",
    "DelayScheduler.loop",
    "java.util.TimerThread.mainLoop",
    "java.lang.ref.",
];

/// The innermost of these decides.
const PRIMITIVES: &[(&[&str], Class)] = &[
    (ENTERING_MONITOR, Lock(LockType::Monitor)),
    (&["locks.ReentrantLock"], Lock(LockType::Mutex)),
    (&["locks.ReentrantReadWriteLock", "locks.StampedLock"], Lock(LockType::RwLock)),
    (&["Semaphore."], Idle(IdleKind::Semaphore)),
    (&["CountDownLatch.", "Phaser."], Idle(IdleKind::Barrier)),
    (&["FutureTask.", "CompletableFuture.", "ForkJoinTask."], Idle(IdleKind::Future)),
    (&["SynchronousQueue", "LinkedTransferQueue", "Exchanger."], Idle(IdleKind::Channel)),
    (&["ObjectMonitor::wait", "java.lang.Object.wait"], Idle(IdleKind::Condvar)),
    (&["JavaThread::sleep", "java.lang.Thread.sleep"], Idle(IdleKind::Parked)),
];

/// What the JVM may wait for on its own account, in the middle of any Java method.
const OWN_WAITS: &[&str] =
    &["Mutex::lock", "InstanceKlass::", "pthread_mutex_lock", "__lll_lock_wait"];

const INTERNAL: &str = "JVM internal";
const PAUSE: &str = "safepoint";
const CONCURRENT: &str = "java.util.concurrent.";

/// The frame to end a stack with, if `thread` is one of the JVM's own.
pub fn root_of(thread: &[u8]) -> Option<&'static str> {
    let is_it = |starts: &[&str]| starts.iter().any(|start| thread.starts_with(start.as_bytes()));
    OWN_THREADS.iter().find(|(starts, _)| is_it(starts)).map(|(_, root)| *root)
}

pub fn is_one_of(frame: &NamedFrame, starts: &[&str]) -> bool {
    let function = &frame.frame.function;
    let function = function.strip_prefix(CONCURRENT).unwrap_or(function);
    frame.is_runtime && starts.iter().any(|start| function.starts_with(start))
}

pub fn has(frames: &[NamedFrame], starts: &[&str]) -> bool {
    frames.iter().any(|frame| is_one_of(frame, starts))
}

/// The frames inside the JVM and the JDK that the program's innermost one has called.
fn called(frames: &[NamedFrame]) -> &[NamedFrame] {
    let is_kernels =
        |named: &&NamedFrame| named.frame.dso.is_none() && is_address(&named.frame.function);
    let user = &frames[frames.iter().take_while(is_kernels).count()..];
    &user[..user.iter().take_while(|frame| frame.is_runtime).count()]
}

fn is_paused(called: &[NamedFrame]) -> bool {
    let is_in_libc = |named: &&NamedFrame| named.frame.dso.as_deref().is_some_and(is_glibc_file);
    // Clearing a new object is one function of the C library's, and sleeping is several.
    let is_asleep = called.iter().take_while(is_in_libc).count() > 1
        || has(called, &["syscall", "sched_yield", "pthread_cond_"]);
    let is_stub = |named: &NamedFrame| {
        named.frame.source.is_none()
            && ALLOCATING_STUBS.iter().any(|stub| named.frame.function.contains(stub))
    };
    has(called, PAUSES) || (is_asleep && (has(called, ALLOCATING) || called.iter().any(is_stub)))
}

pub fn primitive(frames: &[NamedFrame]) -> Option<Class> {
    let called = called(frames);
    let is_method = |frame: &NamedFrame, methods: &[&str]| {
        is_one_of(frame, &["locks.AbstractQueued"])
            && methods.iter().any(|method| frame.frame.function.contains(method))
    };
    let named = |frame| PRIMITIVES.iter().find(|(starts, _)| is_one_of(frame, starts));
    let mut is_acquiring = false;
    for frame in called {
        if is_method(frame, &["$ConditionObject."]) {
            // A thread that was signalled has to take the lock again.
            return Some(if is_acquiring {
                Lock(LockType::Mutex)
            } else {
                Idle(IdleKind::Condvar)
            });
        } else if let Some((_, class)) = named(frame) {
            return Some(*class);
        }
        is_acquiring |= is_method(frame, &[".acquire"]);
    }
    // A program's own synchronizer is a lock if it lets in one thread at a time. A stack that was
    // cut before the program's frames cannot tell.
    is_acquiring &= called.len() < frames.len();
    let is_shared = called.iter().any(|frame| is_method(frame, &["Shared"]));
    is_acquiring.then_some(if is_shared {
        Idle(IdleKind::Semaphore)
    } else {
        Lock(LockType::Mutex)
    })
}

fn class_of(wait: &FutexWait) -> Option<Class> {
    let called = called(wait.frames);
    let class = match (wait.kind & kind::JAVA, primitive(wait.frames)) {
        (kind::JAVA_MONITOR, _) => Lock(LockType::Monitor),
        (0, _) if is_paused(called) => Idle(IdleKind::Pause),
        (0, _) if has(called, OWN_WAITS) => return None,
        (_, Some(lock @ Lock(_))) => lock,
        (kind::JAVA_LOCK, _) => Lock(LockType::Mutex),
        _ if has(called, POOLS) => Idle(IdleKind::Pool),
        _ if has(called, &["java.lang.Thread.join"]) => Idle(IdleKind::Join),
        _ if has(called, &["CyclicBarrier."]) => Idle(IdleKind::Barrier),
        (_, Some(idle)) => idle,
        (kind::JAVA_SYNCHRONIZER, _) => Idle(IdleKind::Parked),
        _ if has(called, &["Parker::park", "locks.LockSupport.park"]) => Idle(IdleKind::Parked),
        _ => return None,
    };
    Some(class)
}

/// Unless the probes `see_locks`, all that a thread waits for shows as its own futex.
pub fn classify(wait: &FutexWait, see_locks: bool) -> Use {
    let is_own_futex = wait.kind & kind::JAVA == 0;
    if let Some(class) = class_of(wait) {
        let owner = if matches!(class, Lock(_)) { OwnerField::Runtime } else { OwnerField::None };
        let name = match class {
            Idle(IdleKind::Pool) => Some("thread pool"),
            Idle(IdleKind::Pause) => Some(PAUSE),
            _ => None,
        };
        return Use { class, name, owner, is_parker: is_own_futex && !see_locks };
    }
    let native = natively(wait.frames, wait.kind, wait.value, wait.variable);
    let is_in_jvm = |frame: &NamedFrame| frame.frame.dso.as_deref().is_some_and(super::is_libjvm);
    match native.class {
        // A library that Java code has called.
        _ if !called(wait.frames).iter().any(is_in_jvm) => native,
        Lock(_) => Use { name: native.name.or(Some(INTERNAL)), ..native },
        _ => Use { class: Idle(IdleKind::Pool), name: Some(INTERNAL), ..Use::UNKNOWN },
    }
}

/// Such a wait is not for the lock that the Java code around it takes.
pub fn is_jvms_own(used_as: Use) -> bool {
    matches!(used_as.name, Some(INTERNAL | PAUSE))
}

pub fn activity(frames: &[NamedFrame]) -> Activity {
    let called = called(frames);
    let is_locking = has(called, LEAVING_MONITOR)
        || matches!(primitive(frames), Some(Lock(_)))
        || has(called, &["ObjectSynchronizer::enter", "LightweightSynchronizer::enter"]);
    match frames.last().map(|root| root.frame.function.as_str()) {
        Some(COMPILER) => Activity::Compiler,
        Some(COLLECTOR | SAFEPOINT) => Activity::Collector,
        _ if is_paused(called) => Activity::Pause,
        _ if has(called, BARRIERS) => Activity::Collector,
        _ if is_locking => Activity::Lock,
        _ if has(called, POOLS) => Activity::Scheduler,
        _ => Activity::Program,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    /// `AQS` stands for the synchronizers' base class, and the program's frames start with `app`.
    fn frames(stack: &str) -> Vec<NamedFrame> {
        let stack = stack.replace("AQS", "java.util.concurrent.locks.AbstractQueuedSynchronizer");
        let frame = |function: &str| NamedFrame {
            is_runtime: !function.starts_with("app") && !is_address(function),
            ..bare_frame(function.replace('~', CONCURRENT), None)
        };
        stack.split(' ').map(frame).collect()
    }

    #[test]
    fn a_parked_thread_waits_for_what_called_park() {
        for (callers, expected) in [
            ("AQS.acquire ~locks.ReentrantLock.lock ~ThreadPoolExecutor.getTask", "mutex"),
            ("AQS.acquire AQS.acquireShared ~locks.ReentrantReadWriteLock$ReadLock.lock", "rwlock"),
            ("AQS.acquire AQS$ConditionObject.await app.take", "mutex"),
            ("AQS$ConditionNode.block AQS$ConditionObject.await app.take", "condvar"),
            ("AQS$ConditionObject.await ~ThreadPoolExecutor.getTask", "pool"),
            ("AQS$ConditionObject.await ~CyclicBarrier.dowait", "barrier"),
            ("AQS.acquire AQS.acquireSharedInterruptibly ~CountDownLatch.await", "barrier"),
            ("AQS.acquire AQS.acquireShared app.Gate.pass", "semaphore"),
            ("AQS.acquire app.Turnstile.pass", "mutex"),
            ("AQS.acquire", "parked"),
            ("app.pause ~locks.ReentrantLock.lock", "parked"),
        ] {
            let frames = frames(&format!("Parker::park {callers}"));
            let wait = FutexWait { frames: &frames, kind: kind::FUTEX, value: 0, variable: None };
            assert_eq!(classify(&wait, true).class.type_name(), expected, "{callers}");
        }
    }

    #[test]
    fn the_jvms_own_waits_are_not_those_of_the_java_lock_around_them() {
        for inner in [
            "__lll_lock_wait pthread_mutex_lock Parker::park",
            "pthread_cond_wait ObjectMonitor::wait InstanceKlass::initialize_impl",
            "syscall LinuxWaitBarrier::wait Parker::park",
        ] {
            let mut frames =
                frames(&format!("{inner} AQS.acquire AQS$ConditionObject.await app.take"));
            frames[2].frame.dso = Some("/jdk/libjvm.so".into());
            let wait = FutexWait { frames: &frames, kind: kind::FUTEX, value: 0, variable: None };
            assert!(is_jvms_own(classify(&wait, true)), "{inner}");
        }
    }

    #[test]
    fn a_stalled_allocation_is_a_pause() {
        for stall in [
            "ZPageAllocator::alloc_page_stall",
            "XPageAllocator::alloc_page_stall",
            "ShenandoahPacer::wait",
        ] {
            assert_eq!(activity(&frames(&format!("{stall} app.put"))), Activity::Pause, "{stall}");
        }
    }

    #[test]
    fn own_threads_are_known_by_the_name_that_the_kernel_keeps() {
        assert_eq!(root_of(b"Safepoint Clean"), Some(SAFEPOINT));
        assert_eq!(root_of(b"RuntimeWorker#0"), Some(SAFEPOINT));
        assert_eq!(root_of(b"ZDirector"), Some(COLLECTOR));
        assert_eq!(root_of(b"main"), None);
    }

    #[test]
    fn only_the_innermost_frames_tell_what_a_thread_does() {
        for (stack, expected) in [
            ("ObjectMonitor::TrySpin ObjectMonitor::enter app.put", Activity::Lock),
            ("SafepointSynchronize::block ObjectMonitor::enter app.put", Activity::Pause),
            ("0xffff8000 syscall LinuxWaitBarrier::wait app.put", Activity::Pause),
            ("pthread_cond_wait _new_array_Java app.put", Activity::Pause),
            ("memset MemAllocator::allocate _new_array_Java app.put", Activity::Program),
            ("ZBarrierSetRuntime::load_barrier_on_oop app.put", Activity::Collector),
            ("app.put ~ThreadPoolExecutor.runWorker", Activity::Program),
            ("~locks.LockSupport.park ~ForkJoinPool.awaitWork", Activity::Scheduler),
        ] {
            assert_eq!(activity(&frames(stack)), expected, "{stack}");
        }
    }
}
