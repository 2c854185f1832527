//! From the kernel's readings to counts: added up, and scaled where a counter was shared.

use std::collections::{BTreeMap, HashMap};

use super::event::Event;
use super::scope::EventScope;
use crate::kernel::perf_event::PerfEvent;
use crate::schema::counter::Counter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub count: u64,
    /// Nanoseconds in which the event should have counted.
    pub enabled: u64,
    /// Nanoseconds in which it did.
    pub running: u64,
}

impl Reading {
    /// Becomes the event's totals now, and returns by how much they grew.
    pub fn advance(&mut self, event: &PerfEvent) -> Self {
        let mut words = [0; 3];
        if !matches!(event.read(&mut words), Ok(3)) {
            // A pinned event that lost its counter reads as empty. It missed an unknown time.
            return Self { enabled: 1, ..Self::default() };
        }
        let [count, enabled, running] = words;
        let before = std::mem::replace(self, Self { count, enabled, running });
        let count = count.saturating_sub(before.count);
        let enabled = enabled.saturating_sub(before.enabled);
        match running.saturating_sub(before.running) {
            // The clock of a cgroup's events stands still until a CPU switches into the cgroup.
            0 if count > 0 => Self { count, enabled: enabled.max(1), running: enabled.max(1) },
            running => Self { count, enabled, running },
        }
    }
}

/// What one event counted at one scope.
#[derive(Clone, Copy, Debug)]
pub struct EventReading {
    pub event: usize,
    pub scope: EventScope,
    pub scale: Option<f64>,
    /// `None` where the event is not supported.
    pub reading: Option<Reading>,
}

/// One counter for each event and each `key`, with the number of CPUs that went into it.
pub fn tally<K: Ord>(
    events: &[Event],
    mut samples: Vec<EventReading>,
    key: impl Fn(EventScope) -> K,
) -> BTreeMap<(usize, K), (Counter, u32)> {
    share_time_among_core_kinds(events, &mut samples);
    let mut sorted: BTreeMap<_, Vec<EventReading>> = BTreeMap::new();
    for sample in samples {
        sorted.entry((sample.event, key(sample.scope))).or_default().push(sample);
    }
    let add = |(key, samples): ((usize, K), Vec<EventReading>)| {
        let mut cpus: Vec<_> = samples.iter().flat_map(|sample| sample.scope.cpu).collect();
        cpus.sort_unstable();
        cpus.dedup();
        let counter = add_up(&events[key.0], &samples);
        (key, (counter, cpus.len() as u32))
    };
    sorted.into_iter().map(add).collect()
}

fn add_up(event: &Event, samples: &[EventReading]) -> Counter {
    let mut counter = event.blank_counter();
    let (mut sum, mut enabled, mut running, mut represented) = (0.0, 0u64, 0u64, 0u64);
    for sample in samples {
        let Some(reading) = sample.reading else { continue };
        counter.supported = true;
        enabled = enabled.saturating_add(reading.enabled.max(reading.running));
        running = running.saturating_add(reading.running);
        if reading.running > 0 {
            let stretch = (reading.enabled as f64 / reading.running as f64).max(1.0);
            sum += reading.count as f64 * stretch * sample.scale.unwrap_or(1.0);
            represented = represented.saturating_add(reading.enabled.max(reading.running));
        }
    }
    // Scopes that never got a counter are taken to be like those that did.
    counter.value = (running > 0).then(|| sum * (enabled as f64 / represented as f64));
    counter.estimated = running > 0 && running < enabled;
    counter.set_times(enabled, running);
    counter
}

/// A thread's event on one kind of core is "enabled" while the thread is on any kind. Scaling each
/// by that time would count the thread's whole run once for each kind. So the time is shared out.
fn share_time_among_core_kinds(events: &[Event], samples: &mut [EventReading]) {
    let split = |sample: &EventReading| {
        let event = &events[sample.event];
        let kind = event.core_kind.as_ref().filter(|_| sample.scope.cpu.is_none())?;
        Some(((event.written, sample.scope), kind.kinds))
    };
    let mut totals: HashMap<_, (usize, u64)> = HashMap::new();
    for sample in samples.iter() {
        if let (Some((key, _)), Some(reading)) = (split(sample), sample.reading) {
            let (kinds, running) = totals.entry(key).or_default();
            (*kinds, *running) = (*kinds + 1, *running + reading.running);
        }
    }
    for sample in samples {
        let (Some((key, kinds)), Some(reading)) = (split(sample), &mut sample.reading) else {
            continue;
        };
        match totals[&key] {
            (_, 0) => {}
            (counted, running) if counted == kinds => {
                let share = reading.running as f64 / running as f64;
                reading.enabled = (reading.enabled as f64 * share).round() as u64;
            }
            // With a kind of core missing, time spent there looks the same as waiting for a
            // counter. The count stays scaled, and says so.
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::pmu::fixture;
    use crate::sources::counters::catalog::Catalog;

    fn counted(list: &str, readings: &[(usize, EventScope, Option<[u64; 3]>)]) -> Vec<Counter> {
        let (_folder, pmus) = fixture::hybrid();
        let events = Catalog::new(pmus).groups(list).unwrap().concat();
        let sample =
            |&(event, scope, words): &(usize, EventScope, Option<[u64; 3]>)| EventReading {
                event,
                scope,
                scale: events[event].sources[0].encoding.scale,
                reading: words.map(|[count, enabled, running]| Reading { count, enabled, running }),
            };
        let counters = tally(&events, readings.iter().map(sample).collect(), |_| ());
        counters.into_values().map(|(counter, _)| counter).collect()
    }

    #[test]
    fn each_cpu_is_scaled_by_its_own_share() {
        let readings = [
            (0, EventScope::cpu(2), Some([100, 80, 20])),
            (0, EventScope::cpu(3), Some([7, 80, 80])),
        ];
        let counter = &counted("cpu_atom/cycles/", &readings)[0];
        assert_eq!((counter.value, counter.running_percent), (Some(407.0), Some(62.5)));
        assert!(counter.estimated);
    }

    #[test]
    fn what_was_not_counted_is_not_zero() {
        let readings = [(0, EventScope::cpu(2), Some([0, 80, 0])), (1, EventScope::cpu(0), None)];
        let states = counted("cycles", &readings).into_iter();
        let states: Vec<_> = states.map(|c| (c.value_or_idle(), c.supported)).collect();
        assert_eq!(states, [(None, true), (None, false)]);
    }

    #[test]
    fn a_thread_that_moves_between_kinds_of_core_is_counted_once() {
        let thread = EventScope::thread(7);
        let values = |atom, core| -> Vec<_> {
            let counters = counted("cycles", &[(0, thread, Some(atom)), (1, thread, Some(core))]);
            counters.iter().map(|counter| (counter.value, counter.running_percent)).collect()
        };
        let whole = [(Some(50.0), Some(100.0)), (Some(300.0), Some(100.0))];
        assert_eq!(values([50, 100, 25], [300, 100, 75]), whole);
        let halved = [(Some(100.0), Some(50.0)), (Some(600.0), Some(50.0))];
        assert_eq!(values([50, 200, 25], [300, 200, 75]), halved);
        assert_eq!(
            values([0, 100, 0], [300, 100, 100]),
            [(None, None), (Some(300.0), Some(100.0))]
        );
    }

    #[test]
    fn boxes_are_added_in_their_unit() {
        let reading = (0, EventScope::cpu(0), Some([16_384, 5, 5]));
        let counter = &counted("imc/cas_count_read/", &[reading, reading])[0];
        assert_eq!((counter.value, counter.unit.as_deref()), (Some(2.0), Some("MiB")));
    }
}
