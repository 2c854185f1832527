//! The counters beside a report: their CPU time, their summary and their merging.

use super::metrics::derive;
use crate::schema::counter::Counter;
use crate::text::units;

/// The CPU time that the target used. For the whole system it leaves idle time out.
pub fn cpu_time_ns(counters: &[Counter]) -> Option<u64> {
    total(counters, "task-clock").map(|ns| ns as u64)
}

/// `CPU time 3.10 s (1.55 CPUs), 18,204 context switches, 1.31 instructions per cycle`.
/// A `~` marks an estimate.
pub fn summary(counters: &[Counter]) -> Option<String> {
    let total = |generic| total(counters, generic);
    let ratio = |top, bottom| Some(total(top)? / total(bottom)?).filter(|ratio| ratio.is_finite());
    let mark = |generics: &[&str]| {
        let is_estimate = |c: &Counter| c.estimated && generics.iter().any(|name| c.is(name));
        if counters.iter().any(is_estimate) { "~" } else { "" }
    };
    let time = cpu_time_ns(counters).map(|ns| {
        let clock = counters.iter().find(|counter| counter.is_clock());
        let cpus = clock.and_then(|clock| clock.metrics.first());
        let cpus = cpus.map(|cpus| format!(" ({:.2} CPUs)", cpus.value)).unwrap_or_default();
        format!("CPU time {}{}{cpus}", mark(&["task-clock"]), units::duration(ns))
    });
    let count = |generic, one: &str, many: &str| {
        let count = total(generic)?.round() as u64;
        let noun = if count == 1 { one } else { many };
        Some(format!("{}{} {noun}", mark(&[generic]), units::count(count)))
    };
    let quotient = |top, bottom, unit: &str| {
        Some(format!("{}{:.2} {unit}", mark(&[top, bottom]), ratio(top, bottom)?))
    };
    let stalled = |generic, end: &str| {
        let share = units::percent(ratio(generic, "cycles")?, 1.0);
        Some(format!("{}{share} stalled in the {end} end", mark(&[generic, "cycles"])))
    };
    let phrases = [
        time,
        count("context-switches", "context switch", "context switches"),
        count("cycles", "cycle", "cycles"),
        quotient("instructions", "cycles", "instructions per cycle"),
        stalled("stalled-cycles-frontend", "front"),
        stalled("stalled-cycles-backend", "back"),
        count("cache-misses", "cache miss", "cache misses"),
    ];
    let phrases: Vec<_> = phrases.into_iter().flatten().collect();
    (!phrases.is_empty()).then(|| phrases.join(", "))
}

/// Adds the counts of another window. `duration_ns` is that of both together. An event that one
/// of the two lacks has no total.
pub fn merge(ours: &mut Vec<Counter>, theirs: &[Counter], duration_ns: u64) {
    ours.retain_mut(|counter| {
        let Some(other) = theirs.iter().find(|other| other.name == counter.name) else {
            return false;
        };
        counter.value = counter.value.zip(other.value).map(|(a, b)| a + b);
        counter.supported &= other.supported;
        counter.estimated |= other.estimated;
        counter.set_times(
            counter.enabled_ns.saturating_add(other.enabled_ns),
            counter.running_ns.saturating_add(other.running_ns),
        );
        true
    });
    derive(ours, duration_ns);
}

/// The sum over the kinds of core, if each of them counted.
fn total(counters: &[Counter], generic: &str) -> Option<f64> {
    let mut values = counters.iter().filter(|c| c.is(generic)).map(|c| c.value).peekable();
    values.peek()?;
    values.sum()
}

#[cfg(test)]
mod tests {
    use super::super::metrics::example;
    use super::*;

    #[test]
    fn merging_doubles_counts_and_keeps_ratios() {
        let mut counters = vec![
            example("task-clock", 3e9),
            example("context-switches", 700.0),
            example("cycles", 4_000.0),
            Counter { estimated: true, ..example("instructions", 5_000.0) },
            example("stalled-cycles-backend", 1_000.0),
            Counter { value: None, supported: false, ..example("cache-misses", 0.0) },
        ];
        let same = counters.clone();
        merge(&mut counters, &same, 4_000_000_000);
        assert_eq!(
            summary(&counters).unwrap(),
            "CPU time 6.00 s (1.50 CPUs), 1,400 context switches, 8,000 cycles, \
             ~1.25 instructions per cycle, 25% stalled in the back end"
        );
        merge(&mut counters, &[], 5_000_000_000);
        assert_eq!((summary(&counters), cpu_time_ns(&counters)), (None, None));
    }
}
