use rperf_common::lock::futex_kind;

use super::*;
use crate::schema::Frame;

const WAIT: u32 = 128;
const WAIT_BITSET: u32 = 128 | 9;

/// Runtime frames, in `dso`, come before the bar.
fn use_of(dso: &str, stack: &str, operation: u32, value: u32) -> Use {
    let (runtime, application) = stack.split_once('|').unwrap();
    let frames = |names: &str, is_runtime| {
        let frame =
            |name: &str| Frame { function: name.into(), source: None, dso: Some(dso.into()) };
        names
            .split_whitespace()
            .map(|name| NamedFrame { frame: frame(name), is_runtime, is_library: false })
            .collect::<Vec<_>>()
    };
    classify(
        &[frames(runtime, true), frames(application, false)].concat(),
        futex_kind(operation, value),
        value,
        None,
    )
}

#[test]
fn a_stripped_glibc_is_understood() {
    let class = |stack, operation, value| use_of("/lib/libc.so.6", stack, operation, value).class;
    assert_eq!(class("libc.so.6+0x1 pthread_mutex_lock | add", WAIT, 2), MUTEX);
    assert_eq!(
        class("libc.so.6+0x1 pthread_cond_wait | pool", WAIT_BITSET, 0),
        Class::Idle(IdleKind::Condvar)
    );
    assert_eq!(class("libc.so.6+0x1 libc.so.6+0x2 pthread_cond_wait | pool", WAIT, 2), MUTEX);
    assert_eq!(
        class("libc.so.6+0x1 libc.so.6+0x2 | take_lock", WAIT_BITSET, 0),
        Class::Idle(IdleKind::Semaphore)
    );
    assert_eq!(class("libc.so.6+0x1 pthread_cond_wait | pool", 0, HAS_WAITERS | 4121), MUTEX);
    assert_eq!(class("libc.so.6+0x1 libc.so.6+0x2 | main", 9, 4121), Class::Idle(IdleKind::Join));
    assert_eq!(class("syscall | server+0x40", WAIT, 2), Class::Unclassified);
    assert_eq!(class("syscall | block_until_clock_ticks", WAIT, 2), Class::Unclassified);
    assert_eq!(class("syscall | srw_mutex_impl::wait", WAIT, 7), MUTEX);
    let arena =
        use_of("/lib/libc.so.6", "__lll_lock_wait_private libc.so.6+0x3 free | drop", WAIT, 2);
    assert_eq!((arena.name, arena.owner), (Some("malloc arena"), OwnerField::None));
}

#[test]
fn a_parked_thread_waits_for_a_lock_only_if_its_stack_shows_one() {
    let parked = |stack| use_of("/bin/app", stack, WAIT, 1);
    let lock =
        parked("syscall | parking_lot_core::park parking_lot::raw_mutex::RawMutex::lock_slow add");
    assert_eq!((lock.class, lock.is_parker), (MUTEX, true));
    assert_eq!(
        parked("| runtime.futex runtime.notesleep runtime.stopm").class,
        Class::Idle(IdleKind::Parked)
    );
    assert_eq!(
        parked("pthread_cond_wait | os::PlatformEvent::park ObjectMonitor::EnterI").class,
        Class::Lock(LockType::Monitor)
    );
    assert_eq!(
        parked("syscall std::Parker::park std::sync::mpmc::recv | worker").class,
        Class::Idle(IdleKind::Channel)
    );
}

#[test]
fn a_join_on_the_value_of_a_contended_mutex_is_no_lock() {
    // As glibc 2.43 waits, and with no name on the stack.
    let join = use_of("/lib/libc.so.6", "libc.so.6+0x1 libc.so.6+0x2 | main", 9, 2);
    assert_eq!(join.class, Class::Idle(IdleKind::Join));
}

#[test]
fn abseils_conditions_are_told_from_its_mutex() {
    let class = |caller: &str| {
        let stack = format!(
            "syscall | absl::Waiter::Wait AbslInternalPerThreadSemWait_lts absl::Mutex::Block \
             absl::Mutex::LockSlowLoop absl::Mutex::LockSlow {caller} main"
        );
        use_of("/bin/app", &stack, WAIT, 0).class
    };
    assert_eq!(class("absl::Mutex::Lock"), MUTEX);
    assert_eq!(class("absl::Mutex::LockWhen"), CONDVAR);
    assert_eq!(class("absl::Notification::WaitForNotification"), Class::Idle(IdleKind::Future));
}

#[test]
fn a_known_pools_sleep_is_idle_but_a_lock_inside_its_task_is_not() {
    let class = |stack| use_of("/bin/app", stack, WAIT, 2).class;
    assert_eq!(
        class("syscall std::Condvar::wait | rayon_core::sleep::Sleep::sleep"),
        Class::Idle(IdleKind::Pool)
    );
    assert_eq!(class("syscall std::Mutex::lock_contended | rayon_core::sleep::Sleep::wake"), MUTEX);
    assert_eq!(class("syscall std::Condvar::wait | shop::take gomp_thread_start"), CONDVAR);
}
