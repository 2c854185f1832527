//! How long a saved trace of ten million events takes to analyse, and in how much memory.

use std::path::Path;

use anyhow::{Context, Result};
use rperf_tests::{SavedTrace, Value, fixture};

use super::Bench;
use super::measure::usage;
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &[];

const EVENTS: usize = 10_000_000;
/// Which fields are times in a run, a wait, a sample, a request and a call.
const TIMES: [&[usize]; 5] = [&[2, 3], &[1, 2, 3], &[0], &[2, 3, 4], &[2, 3, 4]];

pub fn run(bench: &mut Bench) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    for name in ["connection_pool", "fastapi_sync"] {
        repeat(name, EVENTS, file.path())?;
        for command in ["why", "latency"] {
            let used = usage(bench.rperf(&format!("{command} report -i")).arg(file.path()))?;
            for (unit, measured, peer) in
                [("s", used.wall_seconds, 5.0), ("MB", used.peak_rss_mb, 1000.0)]
            {
                let what = &format!("{command} on ten million events of {name}");
                bench.record(Row {
                    what,
                    unit,
                    measured,
                    peer_name: "the limit",
                    peer,
                    target: Target::AtMost(1.0),
                });
            }
        }
    }
    Ok(())
}

/// Saves a trace in which the run of a fixture happens again and again.
pub fn repeat(name: &str, events: usize, to: &Path) -> Result<()> {
    let from = fixture(&format!("traces/{name}.trace"));
    let SavedTrace { mut fields, lists } = SavedTrace::read(&from)?;
    let rounds = (events / lists.iter().map(Vec::len).sum::<usize>()) as u64;
    let window = &mut fields["schedule"]["window"];
    let [start, end] = ["start", "end"].map(|edge| window[edge].as_u64().unwrap_or(0));
    window["end"] = (start + rounds * (end - start)).into();
    fields["schedule"]["complete"] = Value::from([fields["schedule"]["window"].clone()]);
    for time in fields["machine"]["cpu_times"].as_object_mut().context("no CPUs")?.values_mut() {
        ["run_ns", "cpu_ns"]
            .into_iter()
            .for_each(|it| time[it] = (rounds * time[it].as_u64().unwrap_or(0)).into());
    }
    let mut plain = vec![];
    rmp::encode::write_array_len(&mut plain, 2)?;
    rmp::encode::write_str(&mut plain, &fields.to_string())?;
    rmp::encode::write_array_len(&mut plain, lists.len() as u32)?;
    for (list, times) in lists.iter().zip(TIMES) {
        rmp::encode::write_array_len(&mut plain, (rounds * list.len() as u64) as u32)?;
        for (round, mut event) in
            (0..rounds).flat_map(|round| list.iter().map(move |it| (round, it.clone())))
        {
            for at in times {
                let time = event[*at].as_u64().filter(|time| *time != 0);
                event[*at] = time.map_or(0, |time| time.max(start) + round * (end - start)).into();
            }
            rmp_serde::encode::write(&mut plain, &event)?;
        }
    }
    SavedTrace::write(&plain, to)
}
