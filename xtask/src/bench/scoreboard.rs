//! `rperf why` on programs with known causes: is the first cause right, and is its gain?

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use rperf_tests::{Value, Workload};

use super::Bench;
use super::measure::{interleave, median, usage};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &["g++", "libsqlite3-dev", "libssl-dev", "musl-tools"];

const ROUNDS: usize = 5;

/// The case, the kinds that are right, the code to name, and whether its fix keeps the work. A
/// control has no kind.
const CASES: [(&str, &str, &str, bool); 17] = [
    ("scales_well", "", "", false),
    ("crowded", "", "", false),
    ("harmless_sharing", "", "", false),
    ("serial_load", "serial", "load_input", true),
    ("omp_imbalance", "imbalance", "solve_row", true),
    ("pipeline", "producer", "parse_record", true),
    ("spin_lock", "lock", "render_entry", true),
    ("file_lock", "lock", "rebuild_index", true),
    ("connection_pool", "lock", "run_query", true),
    ("heap_records", "false-sharing", "read_loop", true),
    ("spread_sharing", "false-sharing", "count_packets", true),
    ("sync_under_lock", "lock", "flush_log", false),
    ("sqlite_memstatus", "lock", "sqlite3_exec", false),
    ("tz_lock", "lock", "localtime_r", false),
    ("musl_malloc", "lock", "walk", false),
    ("openssl_fetch", "lock true-sharing", "EVP_Digest", false),
    ("madvise_reset", "kernel", "reset_slot", false),
];

pub fn case(name: &str) -> Result<PathBuf> {
    let workload = Workload::new(&format!("cases/{name}"))?.flags("-Wno-error");
    if name.starts_with("musl") { workload.compiler("musl-gcc") } else { workload }.build()
}

#[derive(Default)]
struct Outcome {
    seconds: f64,
    is_right: bool,
    /// Low, likely and high.
    gain: [f64; 3],
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let (mut errors, mut inside, mut right) = (Vec::new(), 0.0, 0);
    println!(
        "| Case | first cause right | predicted gain | measured gain | slowdown |\n|---|---|---|---|---|"
    );
    for (name, kinds, code, keeps_work) in CASES {
        let program = case(name)?;
        let mut watched = || {
            let report: Value = serde_json::from_str(
                &usage(bench.rperf("why --format json --").arg(&program))?.stdout,
            )?;
            let first = &report["causes"][0];
            let is_named = first["culprits"][0]["stack"].to_string().contains(code)
                && kinds.split(' ').any(|kind| first["kind"] == kind);
            Ok(Outcome {
                seconds: report["duration_ns"].as_f64().context("no duration")? / 1e9,
                is_right: if kinds.is_empty() {
                    first["minor"] != false
                } else {
                    is_named && first["minor"] == false
                },
                gain: ["low", "likely", "high"]
                    .map(|end| first["gain"][end].as_f64().unwrap_or(1.0)),
            })
        };
        let plain = |arguments: &[&str]| {
            Ok(Outcome {
                seconds: usage(Command::new(&program).args(arguments))?.wall_seconds,
                ..Outcome::default()
            })
        };
        let mut fixed = || if keeps_work { plain(&["fixed"]) } else { Ok(Outcome::default()) };
        let [watched, alone, fixed] =
            interleave(ROUNDS, [&mut watched, &mut || plain(&[]), &mut fixed])?;
        // The hypervisor changes a cache line's cost by the minute, so each ratio is of one round.
        let ratio = |over: &[Outcome], under: &[Outcome]| {
            median(&Vec::from_iter(over.iter().zip(under)), |(over, under)| {
                over.seconds / under.seconds
            })
        };
        let hits = watched.iter().filter(|outcome| outcome.is_right).count();
        let [low, likely, high] =
            [0, 1, 2].map(|end| median(&watched, |outcome| outcome.gain[end]));
        let (measured, slowdown) = (ratio(&alone, &fixed), ratio(&watched, &alone));
        let gains = match keeps_work {
            true => format!("{likely:.2} ({low:.2} to {high:.2}) | {measured:.2}"),
            false => "- | -".into(),
        };
        println!("| `{name}` | {hits} of {ROUNDS} | {gains} | {slowdown:.2} |");
        right += hits;
        if keeps_work {
            errors.push(100.0 * (likely / measured - 1.0).abs());
            inside += f64::from((low..=high).contains(&measured));
        }
    }
    for (what, unit, measured, peer_name, peer, target) in [
        (
            "first causes that are right",
            "runs",
            right as f64,
            "all",
            (ROUNDS * CASES.len()) as f64,
            Target::AtLeast(0.9),
        ),
        (
            "median error of a predicted gain",
            "%",
            median(&errors, |it| *it),
            "the limit",
            15.0,
            Target::AtMost(1.0),
        ),
        (
            "measured gains inside their range",
            "cases",
            inside,
            "all",
            errors.len() as f64,
            Target::AtLeast(0.8),
        ),
    ] {
        bench.record(Row { what, unit, measured, peer_name, peer, target });
    }
    Ok(())
}
