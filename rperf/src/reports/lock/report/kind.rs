//! The type of a row, and the other spellings that `-Y` accepts.

use std::fmt;
use std::ops::Deref;

use rperf_common::lock::kind::{MUTEX, PERCPU, READ, RT, SPIN, WRITE};
use serde::{Deserialize, Serialize};

use crate::runtimes::native::waits::Class;

macro_rules! kinds {
    (locks { $($lock:ident = $lock_name:literal,)* } others { $($other:ident = $other_name:literal,)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum Kind {
            $($lock,)*
            $($other,)*
            /// Lockdep's events tell a lock's name, but not its type.
            #[default]
            Unknown,
            /// One of a newer kernel's, or in a newer rperf's report.
            Other(String),
        }

        const LOCKS: &[Kind] = &[$(Kind::$lock,)*];

        impl Kind {
            /// As reports spell it.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$lock => $lock_name,)*
                    $(Self::$other => $other_name,)*
                    Self::Unknown => "unknown",
                    Self::Other(name) => name,
                }
            }
        }

        impl From<&str> for Kind {
            fn from(name: &str) -> Self {
                match name {
                    $($lock_name => Self::$lock,)*
                    $($other_name => Self::$other,)*
                    "unknown" => Self::Unknown,
                    _ => Self::Other(name.into()),
                }
            }
        }
    };
}

kinds! {
    locks {
        Spinlock = "spinlock",
        RwLock = "rwlock",
        RwLockRead = "rwlock:R",
        RwLockWrite = "rwlock:W",
        Mutex = "mutex",
        Rwsem = "rwsem",
        RwsemRead = "rwsem:R",
        RwsemWrite = "rwsem:W",
        PercpuRwsem = "percpu-rwsem",
        PercpuRwsemRead = "percpu-rwsem:R",
        PercpuRwsemWrite = "percpu-rwsem:W",
        RtMutex = "rtmutex",
        RtRwLock = "rwlock-rt",
        RtRwLockRead = "rwlock-rt:R",
        RtRwLockWrite = "rwlock-rt:W",
        Semaphore = "semaphore",
        PiMutex = "pi-mutex",
        Once = "once",
        Gil = "gil",
        Monitor = "monitor",
        File = "file",
        Postgres = "postgres",
        Condvar = "condvar",
        Channel = "channel",
        Futex = "futex",
    }
    others {
        Join = "join",
        Barrier = "barrier",
        Future = "future",
        Parked = "parked",
        Pool = "pool",
        Pause = "pause",
        Unclassified = "unclassified",
        Mixed = "mixed",
    }
}

impl Kind {
    /// The type that the flags of `contention_begin` stand for.
    pub fn of_kernel(flags: u32) -> Self {
        let sides = |neither, read, write| match flags & (READ | WRITE) {
            0 => neither,
            WRITE => write,
            _ => read,
        };
        match flags & !(READ | WRITE) {
            family if family & MUTEX != 0 => Self::Mutex,
            SPIN => sides(Self::Spinlock, Self::RwLockRead, Self::RwLockWrite),
            0 => sides(Self::Semaphore, Self::RwsemRead, Self::RwsemWrite),
            PERCPU => sides(Self::PercpuRwsem, Self::PercpuRwsemRead, Self::PercpuRwsemWrite),
            RT => sides(Self::RtMutex, Self::RtRwLockRead, Self::RtRwLockWrite),
            _ => Self::Other(format!("flags {flags:#x}")),
        }
    }

    /// A type of lock, in any case and also as perf spells it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let plain = text.trim().to_lowercase().replace('_', "-");
        let aliases =
            [("pcpu-sem", "percpu-rwsem"), ("rt-mutex", "rtmutex"), ("mutex-spin", "mutex")];
        let plain = aliases.iter().fold(plain, |text, (perfs, ours)| text.replace(perfs, ours));
        LOCKS.iter().find(|kind| kind.eq_ignore_ascii_case(&plain)).cloned().ok_or_else(|| {
            let families: Vec<_> =
                LOCKS.iter().map(Self::as_str).filter(|it| !it.contains(':')).collect();
            format!("choose from {}; add :R or :W for one side", families.join(", "))
        })
    }

    /// Without the side that readers or writers are on.
    pub fn family(&self) -> &str {
        self.as_str().split_once(':').map_or(self.as_str(), |(family, _)| family)
    }

    /// Whether this is `wanted`, or one side of it.
    pub fn is_of(&self, wanted: &Self) -> bool {
        self == wanted || self.family() == wanted.as_str()
    }
}

impl Deref for Kind {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self)
    }
}

impl From<Class> for Kind {
    fn from(class: Class) -> Self {
        class.type_name().into()
    }
}

impl From<String> for Kind {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<Kind> for String {
    fn from(kind: Kind) -> Self {
        kind.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_the_kernels_flag_sets_has_a_type_that_can_be_filtered_for() {
        let expected = [
            (0, "semaphore"),
            (1, "spinlock"),
            (3, "rwlock:R"),
            (5, "rwlock:W"),
            (2, "rwsem:R"),
            (4, "rwsem:W"),
            (8, "rtmutex"),
            (10, "rwlock-rt:R"),
            (18, "percpu-rwsem:R"),
            (20, "percpu-rwsem:W"),
            (32, "mutex"),
            (33, "mutex"),
        ];
        for (flags, name) in expected {
            assert_eq!(Kind::of_kernel(flags).as_str(), name);
            assert_eq!(Kind::parse(&name.to_uppercase()), Ok(name.into()));
        }
        assert_eq!(Kind::parse(" pcpu-sem:w"), Ok(Kind::PercpuRwsemWrite));
        assert!(Kind::parse("mutex:R").is_err());
        assert!(Kind::RwsemRead.is_of(&Kind::Rwsem) && !Kind::RwsemRead.is_of(&Kind::RwsemWrite));
    }
}
