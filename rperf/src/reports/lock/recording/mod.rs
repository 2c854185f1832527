//! Lock reports from perf's recordings.

mod contention;
mod lockdep;
mod tally;
mod task;

use std::path::Path;

use anyhow::{Result, bail};

use self::contention::Contention;
use self::lockdep::Lockdep;
use self::tally::Tally;
use super::report::{Grouping, Report, SCHEMA, Scope, group};
use crate::sources::perf_data;
use crate::sources::perf_data::InputFile;

/// Reads what `perf lock record` wrote. `kallsyms` is a copy of the recorded `/proc/kallsyms`.
pub fn read(source: InputFile, kallsyms: Option<&Path>) -> Result<Report> {
    let (mut contention, mut lockdep) = (Contention::default(), Lockdep::default());
    let (mut tally, mut has_lockdep) = (Tally::default(), None);
    let (mut lost, mut end) = (0, 0);
    let mut recording = perf_data::read(source, |sample, recording| {
        // A wait whose end went missing would seem to last until that thread's next one ends.
        if std::mem::replace(&mut lost, recording.records_lost()) != lost {
            tally.lose("waits_across_lost_records", contention.forget() + lockdep.forget());
        }
        end = sample.time;
        let tracepoints = &recording.features.tracepoints;
        let Some(event) = tracepoints.of(sample.raw) else { return };
        let understood = match *has_lockdep.get_or_insert_with(|| tracepoints.has(lockdep::NEEDED))
        {
            true => lockdep.take(event, sample, &mut tally),
            false => contention.take(event, sample, &mut tally),
        };
        tally.lose("damaged_events", understood.is_none().into());
    })?;
    let tracepoints = &recording.features.tracepoints;
    if !tracepoints.has(lockdep::NEEDED) && !contention::NEEDED.iter().all(|it| tracepoints.has(it))
    {
        bail!("{} holds no lock events; record with `perf lock record`", recording.name);
    }
    contention.finish(end, &mut tally);
    lockdep.finish(end, &mut tally);
    let mut header = recording.header(SCHEMA);
    if recording.out_of_order > 0 {
        header.warn(format!(
            "{} events came out of order, so some waits are missed",
            recording.out_of_order
        ));
    }
    if tally.needs_symbols() {
        recording.name_kernel(kallsyms, &mut header)?;
    }
    let locks = group(tally.into_parts(&recording.into_symbols(), &mut header), Grouping::Class);
    Ok(Report { header, traced: vec![Scope::Kernel], locks, ..Report::default() })
}
