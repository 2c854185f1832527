//! The ratios that are derived from counts. None comes from an event that was not counted.

use std::collections::HashMap;

use super::names::Generic;
use crate::schema::counter::MetricUnit::{
    InstructionsPerCycle, Other, Percent, StallsPerInstruction,
};
use crate::schema::counter::{Counter, Metric};

/// An event, the event that it is a share of, and the words for that share.
const SHARES: [(&str, &str, &str); 9] = [
    ("stalled-cycles-frontend", "cycles", "of all cycles idle"),
    ("stalled-cycles-backend", "cycles", "of all cycles idle"),
    ("branch-misses", "branches", "of all branches"),
    ("cache-misses", "cache-references", "of all cache refs"),
    ("L1-dcache-load-misses", "L1-dcache-loads", "of all L1-dcache accesses"),
    ("L1-icache-load-misses", "L1-icache-loads", "of all L1-icache accesses"),
    ("LLC-load-misses", "LLC-loads", "of all LL-cache accesses"),
    ("dTLB-load-misses", "dTLB-loads", "of all dTLB cache accesses"),
    ("iTLB-load-misses", "iTLB-loads", "of all iTLB cache accesses"),
];

/// Sets the metrics of each counter from the counters of the same CPU, thread or cgroup.
pub fn derive(counters: &mut [Counter], elapsed_ns: u64) {
    fn place(counter: &Counter) -> (Option<&str>, Option<&str>) {
        (counter.part.as_ref().map(|part| part.name.as_str()), counter.cgroup.as_deref())
    }
    let mut neighbours: HashMap<_, Vec<&Counter>> = HashMap::new();
    for counter in counters.iter().filter(|counter| counter.generic.is_some()) {
        neighbours.entry(place(counter)).or_default().push(counter);
    }
    let of = |counter| {
        let others = neighbours.get(&place(counter)).map_or(&[][..], Vec::as_slice);
        metrics(counter, others, elapsed_ns as f64).unwrap_or_default()
    };
    let derived: Vec<_> = counters.iter().map(of).collect();
    counters.iter_mut().zip(derived).for_each(|(counter, metrics)| counter.metrics = metrics);
}

fn metrics(counter: &Counter, others: &[&Counter], elapsed_ns: f64) -> Option<Vec<Metric>> {
    let value = counter.value?;
    let ratio = |top: Option<f64>, bottom: Option<f64>, unit| {
        Some(Metric { value: top? / bottom?, unit }).filter(|m| m.value.is_finite())
    };
    // A ratio of user code to all code, or of one kind of core to another, would mean nothing.
    let alike = |generic: &str| {
        let is_alike = |other: &&&Counter| {
            other.is(generic)
                && other.modes == counter.modes
                && other.core_kind == counter.core_kind
        };
        others.iter().filter(is_alike).find_map(|other| other.value)
    };
    let clock = others.iter().filter(|other| other.is_clock()).find_map(|other| other.value);
    // The clock covers all kinds of core, so each kind is set against its own time.
    let own_time = counter.core_kind.as_ref().map(|_| counter.enabled_ns as f64);
    let cpu_ns = clock.map(|clock| own_time.unwrap_or(clock));

    let share = SHARES.iter().find(|(part, ..)| counter.is(part));
    let found = match share {
        Some(&(_, whole, of)) => vec![ratio(Some(100.0 * value), alike(whole), Percent(of.into()))],
        None if counter.is_clock() => {
            vec![ratio(Some(value), Some(elapsed_ns), Other("CPUs utilized".into()))]
        }
        None if counter.is("cycles") => vec![ratio(Some(value), cpu_ns, Other("GHz".into()))],
        None if counter.is("instructions") => {
            let stalls = ["stalled-cycles-frontend", "stalled-cycles-backend"].map(alike);
            let stalls = stalls.into_iter().flatten().reduce(f64::max);
            vec![
                ratio(Some(value), alike("cycles"), InstructionsPerCycle),
                ratio(stalls, Some(value), StallsPerInstruction),
            ]
        }
        None => Vec::new(),
    };
    let found: Vec<_> = found.into_iter().flatten().collect();
    if !found.is_empty() || counter.unit.is_some() {
        return Some(found);
    }
    let per_second = ratio(Some(value * 1e9), cpu_ns, Other("/sec".into()))?.value;
    // Hardware events keep to M/sec for as long as two digits show, so that they compare at sight.
    let is_hardware =
        counter.generic.as_deref().and_then(Generic::named).is_some_and(|e| e.needs_pmu());
    let (size, unit) = match per_second {
        rate if rate >= if is_hardware { 1e4 } else { 1e6 } => (1e6, "M/sec"),
        rate if rate >= 1e3 => (1e3, "K/sec"),
        _ => (1.0, "/sec"),
    };
    Some(vec![Metric { value: per_second / size, unit: Other(unit.into()) }])
}

/// A counted generic event, for tests.
#[cfg(test)]
pub fn example(name: &str, value: f64) -> Counter {
    let mut counter = Counter {
        name: name.into(),
        generic: Some(name.into()),
        value: Some(value),
        supported: true,
        ..Counter::default()
    };
    counter.unit = counter.is_clock().then(|| "ns".into());
    counter.set_times(1_000, 1_000);
    counter
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(mut counters: Vec<Counter>) -> Vec<String> {
        derive(&mut counters, 2_000_000_000);
        let metrics = counters.iter().flat_map(|counter| &counter.metrics);
        metrics.map(|metric| format!("{} {}", metric.value, metric.unit)).collect()
    }

    #[test]
    fn nothing_comes_from_an_event_that_is_missing_or_unlike() {
        let instructions = example("instructions", 5.0);
        for cycles in [
            Counter { value: None, ..example("cycles", 0.0) },
            example("cycles", 0.0),
            Counter { modes: Some("u".into()), ..example("cycles", 9.0) },
            Counter { cgroup: Some("/web".into()), ..example("cycles", 9.0) },
            Counter { core_kind: Some("cpu_atom".into()), ..example("cycles", 9.0) },
        ] {
            assert_eq!(shown(vec![cycles, instructions.clone()]), [""; 0]);
        }
    }

    #[test]
    fn rates_take_the_unit_that_fits() {
        let faults = [999.0, 50_000.0, 2e6].map(|count| example("page-faults", count));
        let expected = ["0.5 CPUs utilized", "999 /sec", "50 K/sec", "2 M/sec"];
        assert_eq!(shown([&[example("task-clock", 1e9)], &faults[..]].concat()), expected);
    }

    #[test]
    fn each_kind_of_core_has_its_own_frequency() {
        let atom = Counter { core_kind: Some("cpu_atom".into()), ..example("cycles", 2_500.0) };
        assert_eq!(shown(vec![example("task-clock", 1e9), atom])[1], "2.5 GHz");
    }
}
