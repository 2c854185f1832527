//! rperf and perf on real programs: what each names first, and what it costs.

mod case;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rperf_tests::{Run, Value, temp_dir};

use self::case::{Case, first_cause};
use super::measure::median;
use super::table::{Row, Target};
use super::{Bench, profilers, scoreboard};

/// Each case installs its own.
pub const PACKAGES: &[&str] = &[];
pub const OWN_CASES: &str = "tests/workloads/real";

const HEADING: &str = "\
| Case | Command | Right | First cause | Predicted gain | Measured gain | Slowdown | `perf record` | `perf sched` |
|---|---|---|---|---|---|---|---|---|
";

/// One run of each contender. The ratios are to its run without a profiler.
struct Round {
    is_right: bool,
    kind: String,
    /// Low, likely and high.
    predicted: Option<[f64; 3]>,
    gain: Option<f64>,
    /// Under rperf, `perf record` and `perf sched`.
    slowdowns: [f64; 3],
    named_by_perf: [String; 2],
}

fn round(bench: &Bench, case: &Case, folder: &Path) -> Result<Round> {
    let (rperf, perf, answer) = (bench.rperf.display(), bench.perf.display(), &case.answer);
    let files = ["report.json", "record.data", "sched.data"].map(|name| folder.join(name));
    let [saved, profile, schedule] = files.each_ref().map(|file| file.display());
    let alone = case.speed("", "")?;
    let [watched, sampled, traced] = [
        format!("{rperf} {} --format json --output {saved}", answer.command),
        format!("{perf} record -q -N -g -e cpu-clock -o {profile}"),
        format!("{perf} sched record -q -N -o {schedule}"),
    ]
    .map(|watcher| case.speed(&watcher, ""));
    let slowdowns = [watched?, sampled?, traced?].map(|speed| alone / speed);
    let report: Value = serde_json::from_slice(&fs::read(&files[0])?)?;
    let table = bench.rperf("report").arg(&files[0]).succeed()?.stdout;
    let cause = first_cause(&report).unwrap_or(&Value::Null);
    let kind = cause["kind"].as_str().unwrap_or("none");
    let [low, likely, high] = ["low", "likely", "high"].map(|end| cause["gain"][end].as_f64());
    Ok(Round {
        is_right: answer.accepts(kind, &table),
        kind: if report["causes"].is_array() || cause.is_object() { kind } else { "-" }.into(),
        predicted: (|| Some([low?, likely?, high?]))(),
        gain: answer.has_fix.then(|| case.speed("", "fixed")).transpose()?.map(|it| it / alone),
        slowdowns,
        named_by_perf: [
            profilers::hottest_function(bench, &files[1])?,
            profilers::most_delayed_thread(bench, &files[2])?,
        ],
    })
}

fn rounds(bench: &Bench, case: &Case) -> Result<Vec<Round>> {
    let scratch = temp_dir()?;
    // It installs and builds what the case needs.
    case.speed("", "")?;
    (0..bench.real.rounds).map(|_| round(bench, case, scratch.path())).collect()
}

/// The median of a figure over the rounds that have it.
fn middle(rounds: &[Round], figure: impl Fn(&Round) -> Option<f64>) -> Option<f64> {
    let figures = Vec::from_iter(rounds.iter().filter_map(figure));
    (!figures.is_empty()).then(|| median(&figures, |it| *it))
}

fn predicted(rounds: &[Round]) -> Option<[f64; 3]> {
    let end = |at: usize| middle(rounds, |round| Some(round.predicted?[at]));
    Some([end(0)?, end(1)?, end(2)?])
}

fn row(case: &Case, rounds: &[Round]) -> Result<String> {
    let Round { kind, named_by_perf: [hottest, delayed], .. } =
        rounds.first().context("no runs")?;
    let (name, command) = (&case.name, &case.answer.command);
    let [watched, sampled, traced] = [0, 1, 2].map(|at| median(rounds, |it| it.slowdowns[at]));
    let figure = |value: Option<f64>| value.map_or("-".into(), |it| format!("{it:.2}"));
    // `scale` runs the program many times.
    let watched = figure(Some(watched).filter(|_| command != "scale"));
    let predicted = predicted(rounds)
        .map_or("-".into(), |[low, likely, high]| format!("{likely:.2} ({low:.2} to {high:.2})"));
    let (right, all) = (rounds.iter().filter(|round| round.is_right).count(), rounds.len());
    let gain = figure(middle(rounds, |round| round.gain));
    Ok(format!(
        "| `{name}` | `{command}` | {right} of {all} | {kind} | {predicted} | {gain} | {watched} \
         | `{hottest}` {sampled:.2} | `{delayed}` {traced:.2} |\n"
    ))
}

pub fn run(bench: &mut Bench) -> Result<()> {
    let (mut right, mut all, mut gains, mut failed) = (0, 0, Vec::new(), Vec::new());
    bench.scoreboard += HEADING;
    for folder in bench.real.cases.clone() {
        for case in Case::all_in(&folder)? {
            let rounds = match rounds(bench, &case) {
                Ok(rounds) => rounds,
                Err(error) => {
                    eprintln!("{}: {error:#}", case.name);
                    failed.push(case.name);
                    continue;
                }
            };
            let row = row(&case, &rounds)?;
            eprint!("{row}");
            bench.scoreboard += &row;
            right += rounds.iter().filter(|round| round.is_right).count();
            all += rounds.len();
            let measured = middle(&rounds, |round| round.gain).filter(|_| case.answer.keeps_work);
            gains.extend(predicted(&rounds).zip(measured));
        }
    }
    bench.scoreboard += "\n";
    bench.record(Row {
        what: "real programs: first causes that are right",
        unit: "runs",
        measured: right as f64,
        peer_name: "all",
        peer: all as f64,
        target: Target::AtLeast(0.9),
    });
    scoreboard::record_gains(bench, "real programs", &gains);
    ensure!(failed.is_empty(), "left out, since they did not run: {}", failed.join(", "));
    Ok(())
}

#[derive(Clone, clap::Args)]
pub struct Options {
    /// For `real`: a folder of cases, with their tools/run
    #[arg(long, value_name = "FOLDER", default_values_os_t = [crate::paths::root().join(OWN_CASES)])]
    pub cases: Vec<std::path::PathBuf>,
    /// For `real`: how often each case runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
}
