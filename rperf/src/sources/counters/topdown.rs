//! Intel's top-down metrics, such as `topdown-retiring`.
//!
//! From Ice Lake on they are shares of the `slots` counter, and the kernel counts them only in a
//! group that `slots` leads. As perf does, rperf makes that group.

use super::event::{Event, Group, PmuEvent};
use crate::kernel::pmu::{Encoding, Pmu};

/// The encoding of `slots`, if `event` is a metric that needs it. Metrics have the event code 0,
/// and unit masks from 0x80.
pub fn slots_for(event: &Encoding, pmu: &Pmu) -> Option<Encoding> {
    let is_metric = event.kind == pmu.kind && event.config[0] & 0xf0ff == 0x8000;
    pmu.event("slots").filter(|_| is_metric).and_then(|terms| pmu.encode(&terms).ok())
}

/// Moves each metric behind a `slots` event, which is added where the user gave none.
pub fn regroup(groups: &[Group]) -> Vec<Group> {
    let is_lone_metric = |group: &&Group| group.len() == 1 && group[0].slots.is_some();
    let mut regrouped: Vec<Group> = Vec::new();
    for group in groups.iter().filter(|group| !is_lone_metric(group)) {
        let mut group = group.clone();
        if let Some(metric) = group.iter().find(|event| event.slots.is_some()).cloned() {
            let given = group.iter().position(|event| leads(event, &metric));
            let slots = given.map_or_else(|| slots_like(&metric), |index| group.remove(index));
            group.insert(0, slots);
        }
        regrouped.push(group);
    }
    for metric in groups.iter().filter(is_lone_metric).flatten() {
        // A group can count each metric only once.
        let has_room = |group: &&mut Group| {
            leads(&group[0], metric)
                && group[0].modifiers == metric.modifiers
                && group.iter().all(|member| member.sources != metric.sources)
        };
        match regrouped.iter_mut().find(has_room) {
            Some(group) => group.push(metric.clone()),
            None => regrouped.push(vec![slots_like(metric), metric.clone()]),
        }
    }
    regrouped
}

fn leads(event: &Event, metric: &Event) -> bool {
    let encoding = event.sources.first().map(|source| &source.encoding);
    encoding == metric.slots.as_ref() && event.cgroup == metric.cgroup
}

/// The `slots` event that counts where and what `metric` does.
fn slots_like(metric: &Event) -> Event {
    let reach = &metric.sources[0].reach;
    let source = metric.slots.clone().map(|encoding| PmuEvent { encoding, reach: reach.clone() });
    let mut slots = Event {
        name: metric.core_kind.as_ref().map_or("slots".into(), |it| format!("{}/slots/", it.pmu)),
        sources: Vec::from_iter(source),
        cgroup: metric.cgroup,
        core_kind: metric.core_kind.clone(),
        // It came from no name in the user's list.
        written: usize::MAX,
        ..Event::default()
    };
    slots.modify(&metric.modifiers);
    slots
}
