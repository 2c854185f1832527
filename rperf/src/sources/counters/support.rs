//! What the kernel lets this process count.

use std::io;
use std::time::{Duration, Instant};

use perf_event_open_sys::bindings::perf_event_attr;

use super::catalog::Catalog;
use super::event::{Event, Reach};
use super::scope::EventScope;
use super::tally::Reading;
use crate::kernel::perf_event::{PerfEvent, PerfTarget};
use crate::kernel::pmu::Pmus;
use crate::targets::Scope;

/// Apple's PMU counts only if guests are left out.
pub(super) fn open_counter(
    mut attr: perf_event_attr,
    place: PerfTarget,
    leader: Option<&PerfEvent>,
) -> io::Result<PerfEvent> {
    match PerfEvent::open(&attr, place, leader) {
        Err(error)
            if error.raw_os_error() == Some(libc::EOPNOTSUPP) && attr.exclude_host() == 0 =>
        {
            attr.set_exclude_guest(1);
            PerfEvent::open(&attr, place, leader)
        }
        outcome => outcome,
    }
}

/// Whether the kernel lets this process count the event, on itself or on a CPU.
pub fn can_count(event: &Event) -> bool {
    event.sources.first().is_none_or(|source| {
        let scope = match &source.reach {
            Reach::Shared(cpus) => EventScope::cpu(cpus.first().copied().unwrap_or_default()),
            _ => EventScope::thread(0),
        };
        let mut narrowed = event.clone();
        narrowed.limit_to('u');
        let open = |event: &Event| {
            open_counter(event.attr(source, true), scope.place(&Scope::System), None).is_ok()
        };
        open(event) || open(&narrowed)
    })
}

/// Whether a PMU counts this thread's cycles. The error says why not.
pub fn probe_pmu() -> Result<(), String> {
    let groups = Catalog::new(Pmus::system()).groups("cycles:u").map_err(|e| e.to_string())?;
    let mut files = Vec::new();
    for event in groups.iter().flatten() {
        let mut attr = event.attr(&event.sources[0], true);
        attr.set_disabled(0);
        let file = PerfEvent::open(&attr, EventScope::thread(0).place(&Scope::System), None);
        files.push(file.map_err(|error| match error.kind() {
            std::io::ErrorKind::PermissionDenied => super::refusal::paranoia() + "; use sudo",
            _ => "the kernel has no PMU, as in most virtual machines".into(),
        })?);
    }
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(20) {
        if files.iter().any(|file| Reading::default().advance(file).count > 0) {
            return Ok(());
        }
    }
    Err("the PMU opens but counts nothing; the hypervisor or another program holds it".into())
}
