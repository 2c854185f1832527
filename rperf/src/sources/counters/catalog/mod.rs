//! From the names of events to what this machine's kernel calls them.

use std::cell::OnceCell;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perf_event_open_sys::bindings::{PERF_PMU_TYPE_SHIFT, PERF_TYPE_RAW, PERF_TYPE_TRACEPOINT};

use super::event::{CoreKind, Event, Group, Modifiers, PmuEvent, Reach};
use super::names::{self, Generic};
use super::{syntax, topdown};
use crate::exit::Usage;
use crate::kernel::pmu::tracefs::Tracefs;
use crate::kernel::pmu::{Encoding, Pmu, Pmus, raw};
use crate::text::pattern::{did_you_mean, fits};

/// The times that rperf takes itself.
pub const TIMES: [&str; 3] = ["duration_time", "user_time", "system_time"];

pub struct Catalog {
    pub pmus: Pmus,
    cores: OnceCell<Vec<Pmu>>,
    tracefs: OnceCell<Result<Tracefs, String>>,
    /// How many names have been looked up.
    pub written: usize,
}

/// Marks the one failure of a look-up that is not the user's.
#[derive(Debug)]
struct NoTracefs;

impl std::fmt::Display for NoTracefs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot look up tracepoints")
    }
}

impl Catalog {
    pub fn new(pmus: Pmus) -> Self {
        Self { pmus, cores: OnceCell::new(), tracefs: OnceCell::new(), written: 0 }
    }

    pub fn tracefs(&self) -> Result<&Tracefs> {
        let opened = self.tracefs.get_or_init(|| Tracefs::open().map_err(|e| format!("{e:#}")));
        opened.as_ref().map_err(|error| anyhow!("{error}").context(NoTracefs))
    }

    /// Looks up a list in the syntax of `-e`.
    pub fn groups(&mut self, list: &str) -> Result<Vec<Group>> {
        self.look_up_list(list).map_err(|error| match error.is::<NoTracefs>() {
            true => error,
            false => Usage(format!("{error:#}")).into(),
        })
    }

    fn look_up_list(&mut self, list: &str) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        for entry in syntax::parse(list)? {
            let shared = Modifiers::parse(entry.modifiers)?;
            let mut events = Vec::new();
            for text in &entry.events {
                let written = self.written;
                events.extend(self.look_up(text)?.into_iter().map(|e| Event { written, ..e }));
                self.written += 1;
            }
            events.iter_mut().for_each(|event| event.modify(&shared));
            match entry.events.len() {
                1 => groups.extend(events.into_iter().map(|event| vec![event])),
                _ => groups.extend(by_core_kind(events)),
            }
        }
        Ok(groups)
    }

    /// One name gives several events when it has a wildcard, or the CPU is hybrid.
    fn look_up(&self, text: &str) -> Result<Vec<Event>> {
        let (mut events, letters) = match text.split_once('/') {
            Some((pmu, rest)) => {
                let (terms, letters) = rest.split_once('/').context("a closing `/` is missing")?;
                let events = self.of_pmu(pmu.trim(), terms).with_context(|| format!("`{text}`"))?;
                (events, letters.trim().trim_start_matches(':'))
            }
            None => {
                let (name, rest) = text.split_once(':').unwrap_or((text, ""));
                let (name, rest) = (name.trim(), rest.trim());
                match self.of_name(name)? {
                    events if !events.is_empty() => (events, rest),
                    _ if Modifiers::parse(rest).is_ok() => bail!(self.unknown(name)),
                    _ => {
                        let (event, letters) = rest.split_once(':').unwrap_or((rest, ""));
                        (self.tracepoints(name, event)?, letters)
                    }
                }
            }
        };
        let modifiers = Modifiers::parse(letters).with_context(|| format!("`{text}`"))?;
        events.iter_mut().for_each(|event| event.modify(&modifiers));
        Ok(events)
    }

    fn of_name(&self, name: &str) -> Result<Vec<Event>> {
        let everywhere = |kind, config| Event {
            name: name.into(),
            sources: vec![PmuEvent {
                encoding: Encoding::plain(kind, config),
                reach: Reach::Everywhere,
            }],
            ..Event::default()
        };
        let on_each_kind = || -> Result<Vec<Event>> {
            let kinds = self.cores().iter();
            kinds.map(|pmu| self.event(format!("{}/{name}/", pmu.name), &[pmu], name)).collect()
        };
        if let Some(generic) = Generic::named(name) {
            if generic.needs_pmu() && self.is_hybrid() {
                return on_each_kind();
            }
            let event = everywhere(generic.kind, generic.config);
            return Ok(vec![Event { generic: Some(generic.name), ..event }]);
        }
        if let Some(time) = TIMES.iter().find(|t| t.eq_ignore_ascii_case(&name.replace('-', "_"))) {
            let generic = Some(time.to_string());
            return Ok(vec![Event { name: name.into(), generic, ..Event::default() }]);
        }
        let mut owners = self.pmus.all();
        owners.retain(|pmu| pmu.spelling_of_event(name).is_some());
        match raw(name).filter(|_| owners.is_empty()) {
            Some(_) if self.is_hybrid() => on_each_kind(),
            Some(config) => Ok(vec![everywhere(PERF_TYPE_RAW, config)]),
            None => {
                let owners: Vec<_> = owners.iter().collect();
                let families: Vec<_> = owners.chunk_by(|a, b| a.family() == b.family()).collect();
                let event = |boxes: &&[&Pmu]| match families.len() {
                    1 => self.event(name.into(), boxes, name),
                    _ => self.event(format!("{}/{name}/", boxes[0].family()), boxes, name),
                };
                families.iter().map(event).collect()
            }
        }
    }

    fn of_pmu(&self, name: &str, terms: &str) -> Result<Vec<Event>> {
        let pmus = self.pmus.matching(name);
        if pmus.is_empty() {
            let known = self.pmus.all().into_iter().map(|pmu| pmu.family().to_owned());
            let guess = did_you_mean(name, known);
            bail!("this machine has no PMU `{name}`; {guess}`rperf list` shows its events");
        }
        let (labels, settings): (Vec<_>, Vec<_>) =
            terms.split(',').map(str::trim).partition(|term| term.starts_with("name="));
        let label = labels.last().map(|term| term["name=".len()..].trim_matches('\'').to_owned());
        let label = label.unwrap_or_else(|| format!("{name}/{terms}/"));
        let event = self.event(label, &pmus.iter().collect::<Vec<_>>(), &settings.join(","));
        let event = event.map_err(|error| match did_you_mean(terms, pmus[0].event_names()) {
            guess if guess.is_empty() || pmus[0].event(terms).is_some() => error,
            guess => anyhow!("{name} has no such event; {guess}`rperf list {name}` shows them"),
        })?;
        Ok(vec![event])
    }

    /// The event that adds up what `terms` count on each of the boxes.
    fn event(&self, name: String, boxes: &[&Pmu], terms: &str) -> Result<Event> {
        let is_core = self.cores().contains(boxes[0]);
        let generic = Generic::named(terms).filter(|generic| is_core && generic.needs_pmu());
        let source = |pmu: &&Pmu| {
            // Older kernels refuse a generic event on one kind of Arm core, but know Arm's names.
            let native = generic.as_ref().filter(|_| self.is_hybrid()).and_then(|generic| {
                match generic.name.as_str() {
                    "cycles" => pmu.spelling_of_event("cpu_cycles"),
                    "instructions" => pmu.spelling_of_event("inst_retired"),
                    _ => None,
                }
            });
            let terms = native.as_deref().unwrap_or(terms);
            let encoding = match &generic {
                Some(generic) if pmu.spelling_of_event(terms).is_none() => {
                    // The top half says which kind of core. A PMU that is alone may refuse it.
                    let kind = if self.is_hybrid() { u64::from(pmu.kind) } else { 0 };
                    Encoding::plain(generic.kind, kind << PERF_PMU_TYPE_SHIFT | generic.config)
                }
                _ => pmu.encode(terms)?,
            };
            let reach = match (&pmu.cpus, &pmu.cpumask) {
                (Some(cpus), _) if self.is_hybrid() => Reach::Cores(cpus.clone()),
                (None, Some(cpus)) => Reach::Shared(cpus.clone()),
                _ => Reach::Everywhere,
            };
            Ok(PmuEvent { encoding, reach })
        };
        let sources: Vec<_> = boxes.iter().map(source).collect::<Result<_>>()?;
        Ok(Event {
            name,
            slots: topdown::slots_for(&sources[0].encoding, boxes[0]),
            sources,
            generic: generic.map(|generic| generic.name),
            core_kind: (is_core && self.is_hybrid())
                .then(|| CoreKind { pmu: boxes[0].name.clone(), kinds: self.cores().len() }),
            ..Event::default()
        })
    }

    fn tracepoints(&self, system: &str, event: &str) -> Result<Vec<Event>> {
        let tracefs = self.tracefs()?;
        let mut events = Vec::new();
        for system in tracefs.systems().iter().filter(|known| fits(system, known)) {
            for event in tracefs.events_of(system).iter().filter(|known| fits(event, known)) {
                let Some(id) = tracefs.id(system, event) else { continue };
                let encoding = Encoding::plain(PERF_TYPE_TRACEPOINT, id);
                let sources = vec![PmuEvent { encoding, reach: Reach::Everywhere }];
                events.push(Event {
                    name: format!("{system}:{event}"),
                    sources,
                    ..Event::default()
                });
            }
        }
        ensure!(!events.is_empty(), self.unknown(&format!("{system}:{event}")));
        Ok(events)
    }

    fn unknown(&self, name: &str) -> String {
        let generic = names::hardware().chain(names::software()).chain(names::caches());
        let spellings = |event: Generic| {
            event.aliases.iter().map(|alias| alias.to_string()).chain([event.name])
        };
        let of_pmus = self.pmus.all().into_iter().flat_map(|pmu| pmu.event_names());
        let known = generic.flat_map(spellings).chain(TIMES.map(Into::into)).chain(of_pmus);
        let mut guess = did_you_mean(name, known);
        if guess.is_empty() {
            guess = did_you_mean(name, self.tracefs().map(Tracefs::names).unwrap_or_default());
        }
        format!("no event is named `{name}`; {guess}`rperf list` shows this machine's events")
    }

    fn cores(&self) -> &[Pmu] {
        self.cores.get_or_init(|| self.pmus.cores())
    }

    fn is_hybrid(&self) -> bool {
        self.cores().len() > 1
    }
}

/// A group cannot span kinds of core, and would confine its software events to one of them.
fn by_core_kind(events: Vec<Event>) -> Vec<Group> {
    let pmu = |event: &Event| event.core_kind.as_ref().map(|kind| kind.pmu.clone());
    let mut groups: Vec<Group> = Vec::new();
    for event in events {
        match groups.iter_mut().find(|group| pmu(&group[0]) == pmu(&event)) {
            Some(group) => group.push(event),
            None => groups.push(vec![event]),
        }
    }
    groups
}

#[cfg(test)]
mod tests;
