//! The types of lock, and the other spellings that `-Y` and `-L` accept.

use rperf_common::lock::kind::{MUTEX, PERCPU, READ, RT, SPIN, WRITE};

const TYPES: [&str; 17] = [
    "spinlock",
    "rwlock",
    "mutex",
    "rwsem",
    "percpu-rwsem",
    "rtmutex",
    "rwlock-rt",
    "semaphore",
    "pi-mutex",
    "once",
    "gil",
    "monitor",
    "file",
    "postgres",
    "condvar",
    "channel",
    "futex",
];

/// The type that the flags of `contention_begin` stand for, with `:R` or `:W` where it has both.
pub fn kernel_type(flags: u32) -> String {
    let side = [(READ, ":R"), (WRITE, ":W")]
        .iter()
        .find(|(bit, _)| flags & bit != 0)
        .map(|(_, side)| *side);
    let family = match (flags & !(READ | WRITE), side) {
        (family, _) if family & MUTEX != 0 => "mutex",
        (SPIN, None) => "spinlock",
        (SPIN, Some(_)) => "rwlock",
        (0, None) => "semaphore",
        (0, Some(_)) => "rwsem",
        (PERCPU, _) => "percpu-rwsem",
        (RT, None) => "rtmutex",
        (RT, Some(_)) => "rwlock-rt",
        _ => return format!("flags {flags:#x}"),
    };
    format!("{family}{}", side.unwrap_or_default())
}

/// A type as reports spell it, from any case and from perf's spellings.
pub fn parse_type(text: &str) -> Result<String, String> {
    let plain = text.trim().to_lowercase().replace('_', "-");
    let (family, side) = plain.split_once(':').unwrap_or((&plain, ""));
    let family = match family {
        "pcpu-sem" => "percpu-rwsem",
        "rt-mutex" => "rtmutex",
        "mutex-spin" => "mutex",
        other => other,
    };
    match side {
        "" if TYPES.contains(&family) => Ok(family.into()),
        "r" | "w" if TYPES.contains(&family) && family.contains("rw") => {
            Ok(format!("{family}:{}", side.to_uppercase()))
        }
        _ => Err(format!("choose from {}; add :R or :W for one side", TYPES.join(", "))),
    }
}

pub fn is_of_type(kind: &str, wanted: &str) -> bool {
    kind == wanted || kind.split(':').next() == Some(wanted)
}

/// rperf's name for a lock that perf calls otherwise.
pub fn lock_alias(name: &str) -> &str {
    match name.trim() {
        "rq_lock" => "&rq->__lock",
        "zone_lock" => "&zone->lock",
        other => other,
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
            assert_eq!(kernel_type(flags), name);
            assert_eq!(parse_type(&name.to_uppercase()).as_deref(), Ok(name));
        }
        assert_eq!(parse_type(" pcpu-sem:w").as_deref(), Ok("percpu-rwsem:W"));
        assert!(parse_type("mutex:R").is_err());
        assert!(is_of_type("rwsem:R", "rwsem") && !is_of_type("rwsem:R", "rwsem:W"));
    }
}
