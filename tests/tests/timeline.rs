//! Saved traces, and the timelines that are made of them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::process::Command;

use rperf_tests::*;

use crate::export::in_browser;
use crate::saved::{saved, show};

const NOBODY: u32 = 65534;

/// Leaves `run.trace` and `live` in the folder, of threads that queue for `ledger_mutex`.
fn record(folder: &Path, format: &str) -> Result<()> {
    needs_root()?;
    needs_cpus(2)?;
    fs::copy(workload("causes")?, folder.join("program"))?;
    let flags = format!("why --format {format} --output live --trace run.trace");
    rperf(&format!("{flags} -- ./program mutex 400")).current_dir(folder).succeed()?;
    Ok(fs::remove_file(folder.join("program"))?)
}

e2e!(a_saved_trace_gives_the_live_report_without_root_or_the_binary);
fn a_saved_trace_gives_the_live_report_without_root_or_the_binary() -> Result<()> {
    let folder = temp_dir()?;
    let (folder, trace) = (folder.path(), folder.path().join("run.trace"));
    record(folder, "json")?;
    assert_eq!(trace.metadata()?.mode() & 0o777, 0o600);
    chown(&trace, Some(NOBODY), None)?;
    let live = fs::read_to_string(folder.join("live"))?;
    assert!(live.contains("ledger_mutex"));
    for command in ["report --format json run.trace", "why report --format json -i run.trace"] {
        assert!(rperf_as_nobody(folder, command)?.succeed()?.stdout == live, "{command}");
    }
    let mut piped = Command::new("sh");
    piped.args(["-c", r#"cat run.trace | "$0" report --format json -"#]).arg(rperf_path());
    assert!(piped.current_dir(folder).succeed()?.stdout == live);

    let run = |command: &str| rperf(command).current_dir(folder).run();
    let diff = run("diff --format json run.trace live")?.succeeded()?.json()?;
    assert!(list(&diff["entries"]).iter().all(|entry| entry["change"] == "same"), "{diff}");
    assert!(run("lock report -i run.trace")?.succeeded()?.stdout.contains("ledger_mutex"));
    let page = run("report --format html run.trace")?.succeeded()?.stdout;
    assert!(page.contains("<title>lock ledger_mutex</title>"));

    let whole = fs::read(&trace)?;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (bytes, cause) in [(&whole[..whole.len() / 2], "cut short"), (&flipped, "damaged")] {
        fs::write(folder.join("copy"), bytes)?;
        let refused = run("report copy")?.exited_with(1)?;
        assert!(refused.stderr.contains("copy") && refused.stderr.contains(cause), "{refused}");
    }
    Ok(())
}

e2e!(a_timeline_needs_a_trace);
fn a_timeline_needs_a_trace() -> Result<()> {
    let refused = show(&saved("why-1"), "--format perfetto")?.exited_with(1)?;
    assert!(refused.stderr.contains("--trace FILE") && refused.stdout.is_empty(), "{refused}");
    show(&saved("stat-1"), "--format perfetto")?.exited_with(2)?;
    let folder = temp_dir()?;
    rperf("why --trace same --output ./same -- true").current_dir(&folder).run()?.exited_with(2)?;
    Ok(())
}

e2e!(a_drag_zooms_all_lanes_and_a_double_click_undoes_it);
fn a_drag_zooms_all_lanes_and_a_double_click_undoes_it() -> Result<()> {
    let folder = temp_dir()?;
    record(folder.path(), "json")?;
    let script = "const lanes = all('.lanes svg'), box = lanes[0].getBoundingClientRect();
        const send = (type, at) => lanes[0].dispatchEvent(
            new PointerEvent(type, {pointerId: 1, clientX: box.left + at * box.width}));
        const view = () => lanes.at(-1).viewBox.baseVal, whole = view().width;
        const shown = () => [view().x, view().width].map((it) => Math.round(100 * it / whole));
        send('pointerdown', 0.5);
        send('pointerup', 0.75);
        const zoomed = shown();
        send('dblclick', 0);
        return [zoomed, shown(), all('.lanes path.is-lock').some((it) => width(it) > 0)];";
    let seen = in_browser(&folder.path().join("run.trace"), script)?;
    assert_eq!(seen, json!([[50, 25], [0, 100], true]));
    Ok(())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The schema's JSON has 64-bit numbers as text.
fn number(value: &Value) -> u64 {
    value.as_u64().or_else(|| value.as_str()?.parse().ok()).expect("a number")
}

e2e!(perfettos_schema_reads_states_wakers_stacks_and_causes);
fn perfettos_schema_reads_states_wakers_stacks_and_causes() -> Result<()> {
    let python = needs_program("perfetto-python")?;
    let folder = temp_dir()?;
    let folder = folder.path();
    record(folder, "perfetto")?;
    rperf("report run.trace --format perfetto --output again").current_dir(folder).succeed()?;
    assert!(fs::read(folder.join("live"))? == fs::read(folder.join("again"))?);

    let reader = checkout().join("tests/tests/timeline/read_perfetto.py");
    let file = Command::new(python).arg(reader).arg(folder.join("live")).succeed()?.json()?;
    let packets = list(&file["packet"]);
    let all = |field: &'static str| packets.iter().filter_map(move |packet| packet.get(field));
    let interned = &packets[0]["interned_data"];
    let text = |table: &str, id: &Value| interned[table][number(id) as usize - 1].to_string();

    // Each CPU hands over from one thread to the next, and the target's threads wake each other.
    let (mut on_cpu, mut wakers) = (HashMap::new(), Vec::new());
    for bundle in all("ftrace_events") {
        for event in list(&bundle["event"]) {
            if let Some(switch) = event.get("sched_switch") {
                let before = on_cpu.insert(number(&bundle["cpu"]), number(&switch["next_pid"]));
                assert_eq!(before.unwrap_or(0), number(&switch["prev_pid"]), "{event}");
            }
            wakers.extend(
                event.get("sched_waking").map(|it| (number(&event["pid"]), number(&it["pid"]))),
            );
        }
    }
    let tracks: HashMap<_, _> = all("track_descriptor").map(|it| (&it["uuid"], it)).collect();
    let threads: Vec<_> =
        tracks.values().filter_map(|it| it["thread"].get("tid")).map(number).collect();
    assert!(wakers.iter().any(|(a, b)| a != b && threads.contains(a) && threads.contains(b)));

    let begins = || all("track_event").filter(|event| event["type"] == "TYPE_SLICE_BEGIN");
    assert_eq!(2 * begins().count(), all("track_event").count());
    let of_lock = |is_on: &dyn Fn(&Value) -> bool| {
        begins().find(|event| {
            text("event_names", &event["name_iid"]).contains("\"lock ledger_mutex\"")
                && is_on(tracks[&event["track_uuid"]])
        })
    };
    of_lock(&|track| track["name"] == "cores lost: lock").context("no cause")?;
    let wait = of_lock(&|track| track["thread"].is_object()).context("no wait")?;
    let details = list(&wait["debug_annotations"]).iter();
    let mut details =
        details.map(|it| text("debug_annotation_string_values", &it["string_value_iid"]));
    assert!(details.any(|detail| detail.contains("causes.cc:")), "{wait}");

    let stacks = list(&interned["callstacks"]).len() as u64;
    assert!(stacks > 0 && all("perf_sample").all(|it| number(&it["callstack_iid"]) <= stacks));
    Ok(())
}
