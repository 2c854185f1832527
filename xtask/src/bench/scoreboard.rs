//! `rperf why` on programs with known causes: is the first cause right, and is its gain?

use anyhow::{Context, Result};
use rperf_tests::Value;

use super::Bench;
use super::cases::{CASES, Case, Program};
use super::measure::{interleave, median, usage};
use super::profilers::{self, Answer};
use super::table::{Row, Target};

pub const PACKAGES: &[&str] = &[
    "coz-profiler",
    "default-jdk-headless",
    "g++",
    "golang-go",
    "libsqlite3-dev",
    "libssl-dev",
    "musl-tools",
    "python3",
];

const ROUNDS: usize = 10;
/// Of those, so many are timed beside a run alone and one with the fix.
const TIMED_ROUNDS: usize = 5;
const HEADING: &str = "\
| Case | `why` is right | predicted gain | measured gain | slowdown | `perf record` | `perf lock contention` | coz |
|---|---|---|---|---|---|---|---|
";

#[derive(Default)]
struct Outcome {
    seconds: f64,
    is_right: bool,
    /// Low, likely and high.
    gain: [f64; 3],
}

fn under_why(bench: &Bench, case: &Case, program: &Program) -> Result<Outcome> {
    let stdout = usage(bench.rperf("why --format json --").args(&program.words))?.stdout;
    let report: Value = serde_json::from_str(&stdout)?;
    let first = &report["causes"][0];
    let is_named = first["culprits"][0]["stack"].to_string().contains(case.code)
        && case.kinds.iter().any(|kind| first["kind"] == *kind);
    let is_minor = first["minor"] != false;
    let is_right = if case.kinds.is_empty() { is_minor } else { is_named && !is_minor };
    if !is_right {
        eprintln!("{}: {} {}", case.name, report["verdict"], first["culprits"][0]["stack"]);
    }
    Ok(Outcome {
        seconds: report["duration_ns"].as_f64().context("no duration")? / 1e9,
        is_right,
        gain: ["low", "likely", "high"].map(|end| first["gain"][end].as_f64().unwrap_or(1.0)),
    })
}

/// What each of the other profilers names first, with the slowdown under it.
fn peers(bench: &Bench, case: &Case, program: &Program) -> String {
    let answers = [
        Some(profilers::perf_record(bench, program)),
        Some(profilers::perf_lock(bench, program)),
        program.is_native.then(|| profilers::coz(case)),
    ];
    let cell = |answer: Option<Result<Answer>>| match answer {
        Some(Ok(Answer { first, slowdown })) => format!("`{first}` {slowdown:.2}"),
        Some(Err(error)) => {
            eprintln!("{error:#}");
            "failed".into()
        }
        None => "-".into(),
    };
    answers.map(cell).join(" | ")
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let (mut kept_work, mut right) = (Vec::new(), 0);
    bench.scoreboard += HEADING;
    for case in &CASES {
        let program = case.program()?;
        let plain = |arguments: &[&str]| {
            let seconds = usage(program.command().args(arguments))?.wall_seconds;
            Ok(Outcome { seconds, ..Outcome::default() })
        };
        let mut fixed = || if case.keeps_work { plain(&["fixed"]) } else { Ok(Outcome::default()) };
        let mut watched = || under_why(bench, case, &program);
        let [mut watched, alone, fixed] =
            interleave(TIMED_ROUNDS, [&mut watched, &mut || plain(&[]), &mut fixed])?;
        for _ in TIMED_ROUNDS..ROUNDS {
            watched.push(under_why(bench, case, &program)?);
        }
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
        let gains = match case.keeps_work {
            true => format!("{likely:.2} ({low:.2} to {high:.2}) | {measured:.2}"),
            false => "- | -".into(),
        };
        let peers = peers(bench, case, &program);
        let name = case.name;
        let row =
            format!("| `{name}` | {hits} of {ROUNDS} | {gains} | {slowdown:.2} | {peers} |\n");
        eprint!("{row}");
        bench.scoreboard += &row;
        right += hits;
        kept_work.extend(case.keeps_work.then_some(([low, likely, high], measured)));
    }
    bench.scoreboard += "\n";
    bench.record(Row {
        what: "own cases: first causes that are right",
        unit: "runs",
        measured: right as f64,
        peer_name: "all",
        peer: (ROUNDS * CASES.len()) as f64,
        target: Target::AtLeast(0.9),
    });
    record_gains(bench, "own cases", &kept_work);
    Ok(())
}

/// Each gain is a prediction, as low, likely and high, and what was measured.
pub fn record_gains(bench: &mut Bench, cases: &str, gains: &[([f64; 3], f64)]) {
    if gains.is_empty() {
        return;
    }
    bench.record(Row {
        what: &format!("{cases}: median error of a predicted gain"),
        unit: "%",
        measured: median(gains, |([_, likely, _], real)| 100.0 * (likely / real - 1.0).abs()),
        peer_name: "the limit",
        peer: 15.0,
        target: Target::AtMost(1.0),
    });
    let inside = gains.iter().filter(|([low, _, high], real)| (low..=high).contains(&real));
    bench.record(Row {
        what: &format!("{cases}: measured gains inside their range"),
        unit: "cases",
        measured: inside.count() as f64,
        peer_name: "all",
        peer: gains.len() as f64,
        target: Target::AtLeast(0.8),
    });
}
