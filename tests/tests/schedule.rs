//! What the scheduler's probes record, as a saved trace shows it.

use std::collections::BTreeMap;
use std::process::Command;

use rperf_tests::*;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

pub struct Trace {
    pub fields: Value,
    runs: Vec<Value>,
    pub waits: Vec<Value>,
}

impl Trace {
    /// `target` adds what `why` is to watch.
    pub fn record(target: impl FnOnce(&mut Command) -> &mut Command) -> Result<Self> {
        needs_root()?;
        let folder = temp_dir()?;
        target(rperf("why --trace trace").current_dir(&folder)).succeed()?;
        let SavedTrace { fields, lists: [runs, waits, ..] } =
            SavedTrace::read(&folder.path().join("trace"))?;
        Ok(Self { fields, runs, waits })
    }

    fn thread(&self, tid: &Value) -> &Value {
        &self.fields["schedule"]["threads"][tid.to_string()]
    }

    fn comm(&self, tid: &Value) -> String {
        let words =
            [0, 1].map(|at| self.thread(tid)["comm"][at].as_u64().unwrap_or(0).to_ne_bytes());
        String::from_utf8_lossy(words.as_flattened()).split('\0').take(1).collect()
    }

    /// How often the thread slept on what, and who woke it from where.
    fn sleeps_of(&self, comm: &str) -> BTreeMap<String, usize> {
        let listed = |list: &str, id: &Value| &self.fields[list][number(id) as usize];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut counts = BTreeMap::new();
        for wait in self.waits.iter().filter(|it| !it[4].is_null() && self.comm(&it[0]) == comm) {
            let resource = listed("resources", &wait[4][0]);
            let waker = wait[5].get("Thread").map_or(text(&wait[5]), |tid| self.comm(tid));
            let from = wait[6].is_u64().then(|| &listed("sites", &wait[6])["site"]["function"]);
            let (primitive, name) = (text(&resource["primitive"]), text(&resource["name"]));
            let line = format!(
                "{primitive} {name} by {waker} from {}",
                from.map(text).unwrap_or_default()
            );
            *counts.entry(line).or_default() += 1;
        }
        counts
    }

    fn assert_no_interval_lost(&self) {
        let lost = &self.fields["header"]["lost"];
        for cause in ["scheduler_intervals", "switches_thread_table_full", "recursion_misses"] {
            assert_eq!(number(&lost[cause]), 0.0, "{lost}");
        }
    }
}

e2e!(a_wait_has_its_kind_and_its_waker, HOST | LINUX_6_1 | LINUX_RT);
fn a_wait_has_its_kind_and_its_waker() -> Result<()> {
    let (program, milliseconds) = (workload("wakers")?, if in_guest() { "800" } else { "500" });
    let trace = Trace::record(|why| why.arg("--").arg(program).args([milliseconds, "."]))?;
    for (thread, start, end, least_share) in [
        ("semaphore", "Semaphore", "by waker from post_from_left", 0.3),
        ("semaphore", "Semaphore", "by waker from post_from_right", 0.3),
        ("reader", "Stream a pipe", "by waker from waker", 0.8),
        ("writer", "Room a pipe", "by waker from waker", 0.8),
        ("server", "Request a socket", "by wakers from main", 0.8),
        ("poll_two", "Poll", "by waker from waker", 0.8),
        ("poll_one", "Stream a socket", "by Timer from ", 0.8),
        ("wheel", "Stream a socket", "by Timer from ", 0.8),
        ("lock_trier", "Lock ", "held.lock by Timer from ", 0.8),
    ] {
        let sleeps = trace.sleeps_of(thread);
        let fitting =
            sleeps.iter().filter(|(line, _)| line.starts_with(start) && line.ends_with(end));
        let share = fitting.map(|(_, count)| *count as f64).sum::<f64>()
            / sleeps.values().sum::<usize>() as f64;
        assert!(share >= least_share, "{thread}: {sleeps:#?}");
    }
    for (thread, primitive) in [("restarted_poll", "Poll"), ("restarted_wait", "Semaphore")] {
        let sleeps = trace.sleeps_of(thread);
        let is_last = |line: &String| line.starts_with(primitive) && !line.contains("stop_and");
        assert!(sleeps.keys().any(is_last), "{thread}: {sleeps:#?}");
    }
    let is_first = |wait: &&Value| wait[4].is_null() && wait[5].get("Thread").is_some();
    let parents =
        Vec::from_iter(trace.waits.iter().filter(is_first).map(|it| trace.comm(&it[5]["Thread"])));
    assert_eq!(parents, ["wakers"; 12]);
    Ok(())
}

e2e!(a_storm_of_switches_is_recorded_in_whole_windows);
fn a_storm_of_switches_is_recorded_in_whole_windows() -> Result<()> {
    let program = workload("storms")?;
    let trace = Trace::record(|why| why.arg("--").arg(program).arg("pipe"))?;
    trace.assert_no_interval_lost();
    let windows = trace.fields["schedule"]["complete"].as_array().context("no windows")?;
    let mut spans = BTreeMap::<u64, Vec<[u64; 2]>>::new();
    let runs =
        trace.runs.iter().filter(|run| run[4] == true).map(|run| [&run[0], &run[2], &run[3]]);
    for fields in runs.chain(trace.waits.iter().map(|wait| [&wait[0], &wait[1], &wait[3]])) {
        let [tid, start, end] = fields.map(|field| field.as_u64().unwrap_or(0));
        spans.entry(tid).or_default().push([start, end]);
    }
    assert_eq!(spans.len(), 3);
    // Each thread's runs and waits leave a gap only between two windows.
    let windows = Vec::from_iter(
        windows.iter().map(|it| [&it["start"], &it["end"]].map(|at| at.as_u64().unwrap_or(0))),
    );
    for (tid, spans) in &mut spans {
        spans.sort_unstable();
        for pair in spans.windows(2).filter(|pair| pair[0][1] < pair[1][0]) {
            let next = windows.get(windows.partition_point(|it| it[1] <= pair[0][1]));
            assert!(next.is_none_or(|it| it[0] >= pair[1][0]), "{tid} lacks {pair:?} in {next:?}");
        }
    }
    let by_thread: f64 =
        spans.keys().map(|tid| number(&trace.thread(&(*tid).into())["cpu_ns"])).sum();
    let by_cpu = trace.fields["machine"]["cpu_times"].as_object().context("no CPU times")?;
    let by_cpu: f64 = by_cpu.values().map(|it| number(&it["cpu_ns"])).sum();
    assert!((by_thread / by_cpu - 1.0).abs() < 0.1, "{by_thread} and {by_cpu}");
    Ok(())
}

e2e!(twenty_thousand_threads_each_have_a_wait);
fn twenty_thousand_threads_each_have_a_wait() -> Result<()> {
    needs_root()?;
    let target = Command::new(workload("parked_threads")?).arg("20000").start()?;
    target.wait_for("ready")?;
    let trace = Trace::record(|why| why.args(["-d", "0.2", "-p", &target.pid().to_string()]))?;
    trace.assert_no_interval_lost();
    let sleepers =
        std::collections::BTreeSet::from_iter(trace.waits.iter().map(|it| it[0].as_u64()));
    assert_eq!(sleepers.len(), 20_001);
    Ok(())
}
