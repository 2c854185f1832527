//! The rules that tell whether threads take turns. The first that applies decides.
//!
//! Threads that take turns wake each other: whoever wakes a waiter also waits there at other
//! times, and was awake while the others waited. A pool's workers are woken by a producer, or by a
//! worker that has only just been woken itself. A barrier wakes all at once, and all go on.

use super::evidence::Evidence;

/// The share of the waiting that a rule must account for.
const LEAST_SHARE: f64 = 0.55;
/// At least this part of the waits' time is taken to come before the wake, and not after it.
const ASLEEP: f64 = 0.7;
const LEAST_WAKES: u64 = 3;
const LEAST_SAMPLES: usize = 20;
/// Samples are not quite simultaneous, so exclusive code seems to overlap this often.
const RARELY: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It is a lock.
    Turns,
    /// Its waiters wait for work, or for each other's progress.
    Idle,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub kind: Kind,
    /// The name of the rule that decided.
    pub rule: &'static str,
    /// A sentence. Empty where the primitive's type decided, or nothing did.
    pub evidence: String,
}

/// It gives its evidence if it applies.
type Rule = fn(&Evidence) -> Option<String>;

const RULES: [(&str, Kind, Rule); 10] = [
    ("polling leader", Kind::Idle, polling_leader),
    ("hands out work", Kind::Idle, hands_out_work),
    ("all at once", Kind::Idle, all_at_once),
    ("serial phase", Kind::Idle, serial_phase),
    ("pipeline", Kind::Idle, pipeline),
    ("holders wake waiters", Kind::Turns, holders_wake_waiters),
    ("exclusive code", Kind::Turns, exclusive_code),
    ("producer", Kind::Idle, producer),
    ("barrier", Kind::Idle, barrier),
    ("relay", Kind::Idle, relay),
];

impl Verdict {
    pub const UNKNOWN: Self = Self::by_type(Kind::Unknown);

    pub(super) const fn by_type(kind: Kind) -> Self {
        let rule = if matches!(kind, Kind::Unknown) { "unknown" } else { "primitive" };
        Self { kind, rule, evidence: String::new() }
    }

    pub fn is_turn(&self) -> bool {
        self.kind == Kind::Turns
    }
}

impl Evidence {
    pub fn verdict(&self) -> Verdict {
        let applies = |(rule, kind, test): &(&'static str, Kind, Rule)| {
            Some(Verdict { kind: *kind, rule, evidence: test(self)? })
        };
        RULES.iter().find_map(applies).unwrap_or(Verdict::UNKNOWN)
    }

    pub fn has_holders(&self) -> bool {
        holders_wake_waiters(self).is_some()
    }

    /// `ns` as a percentage of the waiting, if it is most of it.
    fn most(&self, ns: f64) -> Option<f64> {
        let all_ns = self.woken_ns.max(ASLEEP * self.waited_ns);
        (ns > LEAST_SHARE * all_ns).then(|| 100.0 * ns / all_ns)
    }
}

/// One worker waits for events, and wakes another to take over when one comes.
fn polling_leader(seen: &Evidence) -> Option<String> {
    let (polling, looks) = (seen.polling_looks, seen.looks);
    (polling > looks / 5).then(|| {
        format!("At {polling} of {looks} looks, the thread that the others wait behind only waited for events.")
    })
}

fn hands_out_work(seen: &Evidence) -> Option<String> {
    let share = seen.most(seen.no_release_ns)?;
    Some(format!(
        "{share:.0}% of the waiting is ended by code that hands out work, passes a signal on or ends a phase."
    ))
}

fn all_at_once(seen: &Evidence) -> Option<String> {
    let code = seen.awaited_code.filter(|code| code.samples >= LEAST_SAMPLES)?;
    let share = 100.0 * code.crowded.filter(|share| *share >= RARELY)?;
    Some(format!("In {share:.0}% of its samples, most waiters run the awaited code at once."))
}

/// One thread lets all go on, after code that none of them ever runs.
fn serial_phase(seen: &Evidence) -> Option<String> {
    seen.awaited_code.filter(|code| code.samples >= LEAST_SAMPLES && code.by_waiters == 0.0)?;
    let fellows = seen.of_fellows();
    let share = seen.most(fellows.broadcast_ns + fellows.crowd_ns)?;
    Some(format!(
        "{share:.0}% of the waiting ends for all at once, after code that only one thread runs."
    ))
}

/// Its stages run the same code, each on an object of its own.
fn pipeline(seen: &Evidence) -> Option<String> {
    let threads = seen.waiters().count();
    (seen.is_scattered && seen.has_holders() && !seen.goes_round())
        .then(|| format!("Each of {threads} threads is woken only by the one before it."))
}

fn holders_wake_waiters(seen: &Evidence) -> Option<String> {
    let fellows = seen.of_fellows();
    // After a lock's broadcast, all but one have to wait again.
    let is_herd = seen.in_vain_ns > seen.waited_ns / 3.0;
    let held_ns = fellows.held_ns + if is_herd { fellows.broadcast_ns } else { 0.0 };
    let share = seen.most(held_ns).filter(|_| fellows.wakes >= LEAST_WAKES)?;
    Some(format!(
        "Its {} waiters take turns: {share:.0}% of their waiting is ended by one of them that was awake meanwhile.",
        seen.waiters().count()
    ))
}

/// For waits that nobody ends, as a spin loop's, and for a lock so unfair that one thread does all
/// the waking.
fn exclusive_code(seen: &Evidence) -> Option<String> {
    let code = seen.awaited_code.filter(|code| code.samples >= LEAST_SAMPLES)?;
    (code.by_waiters > 0.1 && code.overlapping < RARELY).then(|| {
        format!(
            "Its waiters take turns: they run the awaited code too, and in {:.0}% of those samples alone.",
            100.0 * (1.0 - code.overlapping)
        )
    })
}

fn producer(seen: &Evidence) -> Option<String> {
    let share = seen.most(seen.woken_ns - seen.no_release_ns - seen.of_fellows().ended_ns)?;
    Some(format!("{share:.0}% of the waiting is ended by threads that never wait there."))
}

fn barrier(seen: &Evidence) -> Option<String> {
    let share = seen.most(seen.of_fellows().broadcast_ns)?;
    Some(format!("{share:.0}% of the waiting ends for all at once, and all go on."))
}

fn relay(seen: &Evidence) -> Option<String> {
    let fellows = seen.of_fellows();
    let share = seen.most(fellows.ended_ns - fellows.held_ns - fellows.broadcast_ns)?;
    Some(format!("{share:.0}% of the waiting is ended by waiters that had only just been woken."))
}

#[cfg(test)]
mod tests {
    use super::super::{Wake, WakeKind};
    use super::*;

    const MS: u64 = 1_000_000;

    /// Thread `n` is woken by `waker(n)` after `each_ns`, and was itself awake for `awake_ns`.
    fn rule(
        threads: u32,
        waker: impl Fn(u32) -> u32,
        times: [u64; 2],
        kind: WakeKind,
    ) -> &'static str {
        let ([each_ns, awake_ns], mut evidence) = (times, Evidence::default());
        evidence.is_scattered = true;
        for waiter in (0..threads).cycle().take(10 * threads as usize) {
            let waker = waker(waiter);
            evidence.add_wake(&Wake { waker, waiter, weight_ns: each_ns, each_ns, awake_ns, kind });
            evidence.add_wait(waiter, 0, each_ns, each_ns, awake_ns);
        }
        evidence.verdict().rule
    }

    #[test]
    fn a_queue_of_any_length_takes_turns() {
        for threads in [2, 3, 8, 512] {
            for kind in [WakeKind::Other, WakeKind::Broadcast] {
                let times = [u64::from(threads - 1) * MS, MS];
                let found = rule(threads, |tid| (tid + 1) % threads, times, kind);
                assert_eq!(found, "holders wake waiters", "{threads}");
            }
        }
    }

    #[test]
    fn pools_relays_barriers_and_pipelines_do_not() {
        let next = |tid| (tid + 1) % 8;
        assert_eq!(rule(8, |_| 99, [MS, MS], WakeKind::Other), "producer");
        assert_eq!(rule(8, next, [40 * MS, MS / 20], WakeKind::Other), "relay");
        assert_eq!(rule(8, next, [MS, 3 * MS], WakeKind::Broadcast), "barrier");
        assert_eq!(rule(2, |tid| 1 - tid, [MS, 3 * MS], WakeKind::Broadcast), "barrier");
        assert_eq!(rule(8, next, [MS, MS], WakeKind::NoRelease), "hands out work");
        assert_eq!(rule(8, |tid| tid + 1, [MS, MS], WakeKind::Other), "pipeline");
        assert_eq!(Evidence::default().verdict().kind, Kind::Unknown);
    }
}
