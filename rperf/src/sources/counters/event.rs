//! An event that was looked up, and can be opened.

use anyhow::{Result, bail};
use perf_event_open_sys::bindings::{
    PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_FORMAT_TOTAL_TIME_RUNNING, PERF_TYPE_SOFTWARE,
    perf_event_attr,
};

use crate::kernel::id_list::IdList;
use crate::kernel::pmu::Encoding;
use crate::schema::counter::Counter;

/// Events that are on the PMU together or not at all. Most groups have one event.
pub type Group = Vec<Event>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    pub name: String,
    /// Which of the names that were looked up it came from. One name can give several events.
    pub written: usize,
    pub generic: Option<String>,
    pub modifiers: Modifiers,
    /// Their counts are added: an uncore PMU has many boxes. A time that rperf takes has none.
    pub sources: Vec<PmuEvent>,
    pub core_kind: Option<CoreKind>,
    /// For one of Intel's top-down metrics, the `slots` event that must lead its group.
    pub slots: Option<Encoding>,
    /// The index of the only cgroup of the target to count in, and otherwise each of them.
    pub cgroup: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PmuEvent {
    pub encoding: Encoding,
    pub reach: Reach,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    Everywhere,
    /// One kind of core.
    Cores(IdList),
    /// Hardware that cores share, read through these CPUs. It cannot tell threads apart.
    Shared(IdList),
}

/// One of the kinds of core of a hybrid CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreKind {
    pub pmu: String,
    /// How many kinds of core the machine has.
    pub kinds: usize,
}

/// The letters after an event's name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Modifiers(String);

impl Modifiers {
    const MODES: &str = "ukhGHI";

    pub fn parse(letters: &str) -> Result<Self> {
        for letter in letters.chars() {
            match letter {
                'u' | 'k' | 'h' | 'G' | 'H' | 'I' | 'D' | 'e' => {}
                'p' | 'P' | 'S' => bail!("the modifier `{letter}` is for sampling; leave it out"),
                _ => bail!("rperf has no modifier `{letter}`; choose from u k h G H I D e"),
            }
        }
        Ok(Self(letters.into()))
    }

    /// Whether the user said which of user, kernel and hypervisor code to count.
    pub fn names_a_privilege(&self) -> bool {
        self.0.contains(['u', 'k', 'h'])
    }

    fn has(&self, letter: char) -> bool {
        self.0.contains(letter)
    }

    fn modes(&self) -> Option<String> {
        let modes: String = Self::MODES.chars().filter(|mode| self.has(*mode)).collect();
        (!modes.is_empty()).then_some(modes)
    }
}

impl Event {
    /// Adds modifiers to the event, and to its name as perf writes them.
    pub fn modify(&mut self, more: &Modifiers) {
        let new: String = more.0.chars().filter(|letter| !self.modifiers.has(*letter)).collect();
        if self.modifiers.0.is_empty() && !new.is_empty() && !self.name.ends_with('/') {
            self.name.push(':');
        }
        self.name += &new;
        self.modifiers.0 += &new;
    }

    /// Limits the event to user (`u`) or kernel (`k`) code.
    pub fn limit_to(&mut self, privilege: char) {
        self.modify(&Modifiers(privilege.into()));
    }

    /// Whether it is one of the times that rperf takes itself, such as `duration_time`.
    pub fn is_time(&self) -> bool {
        self.sources.is_empty()
    }

    /// Software events, unlike those of a PMU, never wait for a counter.
    pub fn is_software(&self) -> bool {
        self.sources.iter().all(|source| source.encoding.kind == PERF_TYPE_SOFTWARE)
    }

    /// The attribute that counts `source`, as a group's leader or as a member.
    pub fn attr(&self, source: &PmuEvent, leads: bool) -> perf_event_attr {
        let mut attr = source.encoding.attr();
        attr.read_format = (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        let has = |letter| self.modifiers.has(letter);
        if self.modifiers.names_a_privilege() {
            attr.set_exclude_user((!has('u')).into());
            attr.set_exclude_kernel((!has('k')).into());
            attr.set_exclude_hv((!has('h')).into());
        }
        attr.set_exclude_host((has('G') && !has('H')).into());
        attr.set_exclude_guest((has('H') && !has('G')).into());
        attr.set_exclude_idle(has('I').into());
        // Members follow their leader, and the kernel refuses the last two flags on them.
        attr.set_disabled(leads.into());
        attr.set_pinned((leads && has('D')).into());
        attr.set_exclusive((leads && has('e')).into());
        attr
    }

    /// A counter that describes the event, and has counted nothing.
    pub fn blank_counter(&self) -> Counter {
        let mut counter = Counter {
            name: self.name.clone(),
            unit: self.sources.first().and_then(|source| source.encoding.unit.clone()),
            generic: self.generic.clone(),
            modes: self.modifiers.modes(),
            core_kind: self.core_kind.as_ref().map(|kind| kind.pmu.clone()),
            ..Counter::default()
        };
        if counter.is_clock() || self.is_time() {
            counter.unit = Some("ns".into());
        }
        counter
    }
}
