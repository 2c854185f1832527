//! What gates and comparisons see in a stat report.

use std::collections::BTreeMap;

use super::report::Report;
use crate::output::finding::{Field, Finding, FindingKind, Per, Reading};
use crate::output::gate::plain;
use crate::sources::counters::names::Generic;
use crate::text::units::Unit;

const ELAPSED: Field = Field::number("elapsed", Unit::Ns).of_run();
const USER: Field = Field::number("user", Unit::Ns).of_run();
const SYS: Field = Field::number("sys", Unit::Ns).of_run();
const IPC: Field = Field::number("ipc", Unit::Ratio);

pub const FIELDS: &[Field] = &[ELAPSED, USER, SYS, IPC];

/// Any event is a field too, under its main name.
pub fn event_field(name: &str) -> (String, Unit) {
    let name = Generic::named(&plain(name)).map_or(plain(name), |event| plain(&event.name));
    let event = name.split(':').next().unwrap_or_default();
    let times = ["task_clock", "cpu_clock", "duration_time", "user_time", "system_time"];
    let unit = if times.contains(&event) { Unit::Ns } else { Unit::Count };
    (name, unit)
}

/// A condition may join several events, so gates get whole runs; `diff` gets each event alone.
pub fn all(report: &Report, per: Per) -> Vec<Finding> {
    let single = [report.elapsed_ns];
    let several = &report.elapsed_values_ns;
    let durations = if several.is_empty() { &single[..] } else { several };
    let mut elapsed = Reading::cost("time", Unit::Ns, durations.iter().map(|ns| *ns as f64));
    // How long the user watched is nothing to judge.
    elapsed.higher_is_better.take_if(|_| per == Per::Second);
    let event = |counter| Finding::of_counter(FindingKind::Counter, counter, durations, per);
    (runs(report).chain([Finding::new(FindingKind::Counter, "elapsed").compared_by([elapsed])]))
        .chain(report.events.iter().filter_map(event))
        .collect()
}

/// The whole run, and each CPU, thread, cgroup or kind of core that was counted apart.
fn runs(report: &Report) -> impl Iterator<Item = Finding> {
    let whole = Finding::new(FindingKind::Counter, &report.header.target)
        .with(ELAPSED, report.elapsed_ns)
        .with(USER, report.user_ns)
        .with(SYS, report.system_ns);
    let mut runs = BTreeMap::from([(whole.name.clone(), whole)]);
    for counter in &report.events {
        let part = counter.part.as_ref().map(|part| &part.name);
        let words = [part, counter.cgroup.as_ref(), counter.core_kind.as_ref()];
        let name = words.into_iter().flatten().cloned().reduce(|a, b| format!("{a} {b}"));
        let run = (runs.entry(name.unwrap_or_else(|| report.header.target.clone())))
            .or_insert_with_key(|name| Finding::new(FindingKind::Counter, name));
        let names = [Some(&counter.name), counter.generic.as_ref()].into_iter().flatten();
        run.fields.extend(names.map(|name| (plain(name), counter.value_or_idle().into())));
        run.fields.extend(counter.ipc().map(|ipc| (IPC.name.into(), ipc.into())));
    }
    runs.into_values()
}
