//! Where each kind of lock shows that it is held, and by whom.

use rperf_common::jvm::JvmLayout;
use rperf_common::lock::{FutexCall, command, kind};

use crate::runtimes::native::waits::{Class, LockType, OwnerField, Use};

const ID_BITS: u32 = (1 << 30) - 1;
/// From a glibc mutex's futex to its owner.
pub const GLIBC_OWNER: u64 = 8;
/// The kernel's limit for ids.
const LARGEST_TID: u32 = 1 << 22;

#[derive(Clone, Copy)]
pub enum Layout {
    /// The id of the thread that holds it, or zero.
    Owner,
    /// The low bit, as in Go's and Python's.
    LowBit,
    /// 0 if it is free, 1 if held, 2 if others wait too.
    Futex,
    /// The state of Rust's `RwLock`. Only a writer's hold is serial.
    RustRwLock,
    /// A byte of which it is not known yet whether 0 or 1 means free.
    Spin,
    /// A Java monitor's owner, which is no thread id.
    Monitor,
    /// A `java.util.concurrent` lock, of the class whose header has these low bits.
    Synchronizer(JvmLayout, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Free,
    /// A word that is neither 0 nor 1, or a lock that is held by a thread that it does not name.
    Held,
    /// The word is 1, which means free in glibc's spinlock on x86 and held in any other.
    One,
    /// By its id in the process's own pid namespace.
    HeldBy(u32),
    /// The memory is no such lock, or no longer.
    Invalid,
}

impl Layout {
    /// The layout of a lock that a thread waited for, and the address to read.
    pub fn of(call: &FutexCall, used_as: Use, java: Option<JvmLayout>) -> Option<(Self, u64)> {
        let Class::Lock(lock_type) = used_as.class else { return None };
        let address = call.address;
        let is_inheriting =
            matches!(call.kind >> kind::COMMAND_SHIFT, command::LOCK_PI | command::LOCK_PI2);
        Some(match (lock_type, used_as.owner) {
            _ if call.kind & kind::JAVA == kind::JAVA_MONITOR => (
                Self::Monitor,
                address + u64::from(java.filter(|it| it.monitor_owner != 0)?.monitor_owner),
            ),
            _ if call.kind & kind::JAVA == kind::JAVA_LOCK => {
                (Self::Synchronizer(java?, call.value), address)
            }
            _ if call.kind & kind::OF_RUNTIME != 0 => (Self::LowBit, address),
            (_, OwnerField::Runtime) => return None,
            _ if used_as.is_parker => return None,
            (_, OwnerField::GlibcMutex) => (Self::Owner, address + GLIBC_OWNER),
            // The two futexes are at 8 and 12, and the writer at 24.
            (_, OwnerField::GlibcRwlock) => (Self::Owner, (address & !7) + 16),
            // A plain musl mutex holds an error's number, and no id.
            (_, OwnerField::InWord)
                if !is_inheriting && call.value & ID_BITS == libc::EBUSY as u32 =>
            {
                (Self::Spin, address)
            }
            (_, OwnerField::InWord) => (Self::Owner, address),
            (LockType::Spin, _) => (Self::Spin, address),
            (LockType::Read, _) => (Self::RustRwLock, address),
            // Writers sleep on the word after the state.
            (LockType::Write, _) => (Self::RustRwLock, address.checked_sub(4)?),
            (LockType::Mutex, _) => (Self::Futex, address),
            _ => return None,
        })
    }

    pub fn state(&self, words: &[u64; 3]) -> State {
        let held_if = |is_held| if is_held { State::Held } else { State::Free };
        let word = words[0] as u32;
        match self {
            Self::Owner => match word & ID_BITS {
                0 => State::Free,
                tid @ ..=LARGEST_TID => State::HeldBy(tid),
                _ => State::Invalid,
            },
            Self::LowBit => held_if(word & 1 != 0),
            Self::Futex if word > 2 => State::Invalid,
            Self::Futex => held_if(word != 0),
            Self::RustRwLock => held_if(word & ID_BITS == ID_BITS),
            Self::Spin if word as u8 == 1 => State::One,
            Self::Spin => held_if(word as u8 != 0),
            // The JVM marks a monitor so before it frees it.
            Self::Monitor if matches!(words[0], 2 | u64::MAX) => State::Invalid,
            Self::Monitor => held_if(words[0] != 0),
            Self::Synchronizer(JvmLayout { heap, .. }, class) => {
                let header = words[(heap.class_word as usize / 8).min(1)];
                // A collector leaves these bits in an object that it has moved.
                if heap.stored_class(header) as u32 != *class || words[0] & 3 == 3 {
                    return State::Invalid;
                }
                // The first field is `exclusiveOwnerThread`.
                let has_narrow_class = heap.class_mask <= u32::MAX.into();
                held_if(match (heap.class_word, heap.has_narrow_references != 0) {
                    (0, true) => words[1] as u32 != 0,
                    (0, false) => words[1] != 0,
                    (_, true) if has_narrow_class => words[1] >> 32 != 0,
                    (_, true) => words[2] as u32 != 0,
                    (_, false) => words[2] != 0,
                })
            }
        }
    }
}

/// Whether these are the first words of a glibc mutex that `tid` holds. Its other fields are a
/// count of recursions, a count of users and its kind.
pub fn is_mutex_held_by(words: &[u64], tid: u32) -> bool {
    let &[lock, owner, kind] = words else { return false };
    owner as u32 == tid
        && matches!(lock as u32, 1 | 2)
        && lock >> 32 < 1 << 10
        && (1..1 << 16).contains(&(owner >> 32))
        && (kind as u32) < 1 << 10
}
