//! Opening the events of a set, and what to do when the kernel refuses one.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::time::{Duration, Instant};

use anyhow::Result;
use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};

use super::{CounterSet, OpenEvent};
use crate::exit::bail_usage;
use crate::kernel::id_list::online_cpus;
use crate::kernel::perf_event::PerfEvent;
use crate::kernel::pmu::Encoding;
use crate::sources::counters::event::{Event, Group, PmuEvent, Reach};
use crate::sources::counters::refusal::{Refusal, explain, paranoia};
use crate::sources::counters::scope::EventScope;
use crate::sources::counters::support::open_counter;
use crate::sources::counters::tally::Reading;
use crate::sources::counters::topdown::regroup;
use crate::targets::{Scope, Target};

/// How long to keep trying for an attach during which no thread starts.
const PATIENCE: Duration = Duration::from_millis(100);

impl CounterSet {
    /// Opens the events, stopped, at `scopes(target)`.
    pub fn open(
        groups: &[Group],
        target: &Target,
        inherit: bool,
        scopes: impl Fn(&Target) -> Vec<EventScope>,
    ) -> Result<Self> {
        let (began, groups) = (Instant::now(), &regroup(groups));
        loop {
            let before: BTreeSet<_> = scopes(target).into_iter().collect();
            let mut set = Self {
                inherit,
                inherit_threads_only: target.scope.excludes_children(),
                online: online_cpus()?,
                ..Self::default()
            };
            set.open_all(groups, &target.scope, &Vec::from_iter(before.iter().copied()))?;
            // A thread that started meanwhile has inherited all, some or none of the events, and
            // nothing tells which: opening them on it could count it twice.
            let is_new = |scope: &EventScope| !before.contains(scope);
            if !inherit || !scopes(target).iter().any(is_new) {
                return Ok(set);
            }
            if began.elapsed() > PATIENCE {
                set.warn("threads started while counters were attached, and may not be counted");
                return Ok(set);
            }
        }
    }

    fn open_all(&mut self, groups: &[Group], target: &Scope, scopes: &[EventScope]) -> Result<()> {
        if let Scope::Command(pid) = target {
            self.command = Some(*pid);
        }
        let sources = groups.iter().flatten().flat_map(|event| &event.sources);
        self.files = sources.map(|source| EventScope::within(scopes, &source.reach).len()).sum();
        for group in groups {
            let mut leaders = HashMap::new();
            for event in group {
                self.events.push(event.clone());
                for (index, source) in event.sources.iter().enumerate() {
                    let mut scopes = EventScope::within(scopes, &source.reach);
                    scopes
                        .retain(|scope| event.cgroup.zip(scope.cgroup).is_none_or(|(a, b)| a == b));
                    self.open_source(index, &scopes, target, &mut leaders)?;
                }
                let is_shared = |source: &PmuEvent| matches!(source.reach, Reach::Shared(_));
                let is_partial =
                    !matches!(target, Scope::System) || scopes.len() < self.online.len();
                if is_partial && event.sources.iter().any(is_shared) {
                    self.warn(format!("{} counts the whole machine, not the target", event.name));
                }
            }
        }
        let encoding = Encoding::plain(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
        let source = PmuEvent { encoding, reach: Reach::Everywhere };
        let mut dummy = Event::default();
        dummy.limit_to('u');
        for &scope in scopes.iter().filter(|scope| scope.tid.is_some() && scope.cpu.is_some()) {
            match self.open_one(&dummy, &source, scope, target, None) {
                Ok(file) => drop(self.presence.insert(scope, (file, Reading::default()))),
                Err(error) if matches!(Refusal::of(&error, scope), Refusal::Gone) => {}
                Err(error) => {
                    return Err(explain(&error, "time", scope, self.files + scopes.len()));
                }
            }
        }
        Ok(())
    }

    /// Opens a source of the newest event. `leaders` are the open events that lead its group so far.
    fn open_source(
        &mut self,
        source: usize,
        scopes: &[EventScope],
        target: &Scope,
        leaders: &mut HashMap<(usize, EventScope), usize>,
    ) -> Result<()> {
        let event = self.events.len() - 1;
        let (mut any_opened, mut unsupported) = (false, false);
        for &scope in scopes {
            let leader = leaders.get(&(source, scope)).copied();
            let file = loop {
                let this = &self.events[event];
                let open =
                    |leader| self.open_one(this, &this.sources[source], scope, target, leader);
                // What the first thread cannot count, neither can ten thousand others.
                if unsupported && !any_opened && scope.cpu.is_none() {
                    break Some(None);
                }
                let error = match open(leader.and_then(|it| self.opened[it].file.as_ref())) {
                    Ok(file) => break Some(Some(file)),
                    Err(error) => error,
                };
                let may_narrow = scope.tid.is_some() && !this.modifiers.names_a_privilege();
                match Refusal::of(&error, scope) {
                    Refusal::Gone => break None,
                    Refusal::Forbidden if may_narrow && !any_opened => {
                        unsupported = self.narrow_to_user_code(event);
                    }
                    // The kernel blames the leader when its thread has exited since it was opened.
                    Refusal::Unsupported
                        if leader.is_some()
                            && open(None)
                                .is_err_and(|alone| alone.raw_os_error() == Some(libc::ESRCH)) =>
                    {
                        break None;
                    }
                    Refusal::Unsupported if leader.is_some() && open(None).is_ok() => bail_usage!(
                        "{} does not fit in its group: the PMU has too few counters, or the events \
                         belong to different PMUs; split the group",
                        this.name
                    ),
                    Refusal::Unsupported if !(this.is_software() && scope.cgroup.is_some()) => {
                        break Some(None);
                    }
                    _ => return Err(explain(&error, &this.name, scope, self.files)),
                }
            };
            let Some(file) = file else { continue };
            any_opened |= file.is_some();
            unsupported |= file.is_none();
            let leads = file.is_some() && leader.is_none();
            if leads {
                leaders.insert((source, scope), self.opened.len());
            }
            self.opened.push(OpenEvent {
                event,
                source,
                scope,
                file,
                leads,
                last: Reading::default(),
            });
        }
        if any_opened && unsupported {
            self.warn(format!("{} is counted on some CPUs only", self.events[event].name));
        }
        Ok(())
    }

    /// Returns whether nothing is left to count: the event happens only in the kernel.
    fn narrow_to_user_code(&mut self, event: usize) -> bool {
        const KERNEL_ONLY: [&str; 3] = ["context-switches", "cpu-migrations", "cgroup-switches"];
        self.events[event].limit_to('u');
        self.warn(format!(
            "{}, so only user code is counted (:u), and context switches and migrations are not; \
             use sudo to count them all",
            paranoia()
        ));
        self.events[event].generic.as_deref().is_some_and(|name| KERNEL_ONLY.contains(&name))
    }

    fn open_one(
        &self,
        event: &Event,
        source: &PmuEvent,
        scope: EventScope,
        target: &Scope,
        leader: Option<&PerfEvent>,
    ) -> io::Result<PerfEvent> {
        let mut attr = event.attr(source, leader.is_none());
        attr.set_inherit((self.inherit && scope.tid.is_some()).into());
        attr.set_inherit_thread(attr.inherit() & u64::from(self.inherit_threads_only));
        attr.set_enable_on_exec((leader.is_none() && self.starts_at_exec(scope)).into());
        open_counter(attr, scope.place(target), leader)
    }
}
