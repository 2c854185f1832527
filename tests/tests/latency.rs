//! `rperf latency`, on a service with one known trouble whose client has its own clock.

mod abandoned;
mod socket_calls;
mod stress;

use std::path::Path;
use std::process::Command;

use rperf_tests::*;

struct Watched {
    report: Value,
    /// What the client measured.
    client: Value,
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

pub fn started(arguments: &str, folder: &Path) -> Result<Running> {
    let mut command = Command::new(workload("service")?);
    command.args(arguments.split(' ')).env("AWAIT_GO", "1").current_dir(folder);
    Ok(started_as(&mut command)?.0)
}

/// With the line in which it says that it is ready.
fn started_as(command: &mut Command) -> Result<(Running, String)> {
    needs_root()?;
    if in_guest() {
        Command::new("ip").args(["link", "set", "lo", "up"]).succeed()?;
    }
    let service = command.start()?;
    let ready = service.wait_for("ready")?;
    Ok((service, ready))
}

fn watch_with(service: Running, flags: &str, folder: &Path) -> Result<Watched> {
    watch_with_children(service, &format!("--no-children {flags}"), folder)
}

/// Attaches once the client has connected, and ends when it is done.
fn watch_with_children(mut service: Running, flags: &str, folder: &Path) -> Result<Watched> {
    let mut command =
        rperf(&format!("latency --format json -p {} {flags} -- sh -c", service.pid()));
    let watcher = command.arg("echo attached >&2; exec cat").current_dir(folder).start()?;
    watcher.wait_for("attached")?;
    service.send("\n")?;
    let client = serde_json::from_str(&service.wait_for("count")?)?;
    Ok(Watched { report: watcher.finish()?.succeeded()?.json()?, client })
}

fn watch(arguments: &str, flags: &str) -> Result<Watched> {
    let folder = temp_dir()?;
    watch_with(started(arguments, folder.path())?, flags, folder.path())
}

impl Watched {
    fn needs_requests(self) -> Result<Self> {
        needs(self.report["sees_requests"] == true, "Linux 6.3").map(|()| self)
    }

    fn causes(&self) -> impl Iterator<Item = &Value> {
        self.report["causes"].as_array().into_iter().flatten()
    }

    /// The cause of that kind with `name` in its name, which must not be minor.
    #[track_caller]
    fn cause(&self, kind: &str, name: &str) -> &Value {
        let is_it = |it: &&Value| it["kind"] == kind && it["name"].to_string().contains(name);
        let found = self.causes().find(is_it).filter(|cause| cause["minor"] == false);
        found.unwrap_or_else(|| panic!("no {kind} {name} in {:#}", self.report["causes"]))
    }

    #[track_caller]
    fn assert_first(&self, kind: &str, name: &str, culprit: &str) {
        let cause = self.cause(kind, name);
        assert_eq!(cause, &self.report["causes"][0], "{:#}", self.report["causes"]);
        assert!(cause["culprits"][0].to_string().contains(culprit), "{cause:#}");
    }

    /// The client's time also has its own wake-up, which may be slow on a busy machine.
    #[track_caller]
    fn assert_agrees_with_client(&self, least_max_ns: f64) {
        let (ours, theirs) = (&self.report["requests"], &self.client);
        assert_eq!(ours["count"], theirs["count"]);
        let bounds = least_max_ns..1.5 * number(&theirs["max_ns"]);
        assert!(bounds.contains(&number(&ours["max_ns"])), "{ours} against {theirs}");
    }
}

e2e!(a_lock_is_traced_to_its_sleeping_holder, HOST | LINUX_6_1 | LINUX_6_12);
fn a_lock_is_traced_to_its_sleeping_holder() -> Result<()> {
    let watched = watch("lock", "--slower-than 150ms")?;
    watched.assert_first("lock", "catalog_lock", "refresh_catalog");
    let (report, stall) = (&watched.report, &watched.report["stalls"][0]);
    assert!(number(&stall["duration_ns"]) > 150e6 && stall["name"] == "catalog_lock", "{stall:#}");
    assert!(stall["waiters"].to_string().contains("answer"), "{stall:#}");
    assert!(report["ports"][0]["address"].to_string().contains("127.0.0.1:"));
    let doctor = rperf("doctor --format json").run()?.json()?;
    let checks = doctor["checks"].as_array().context("no checks")?;
    let check = checks.iter().find(|it| it["name"] == "socket tracepoints").context("no check")?;
    assert_eq!(check["available"], report["sees_requests"]);
    if report["sees_requests"] == true {
        watched.assert_agrees_with_client(150e6);
    } else {
        assert!(report["requests"].is_null() && report["blind_spots"].to_string().contains("6.3"));
    }
    Ok(())
}

e2e!(a_long_callback_is_named_in_every_format_and_from_its_trace);
fn a_long_callback_is_named_in_every_format_and_from_its_trace() -> Result<()> {
    let folder = temp_dir()?;
    let service = started("callback unix", folder.path())?;
    let watched = watch_with(service, "--trace trace", folder.path())?.needs_requests()?;
    watched.assert_first("queued", "rebuild_index", "rebuild_index");
    watched.assert_agrees_with_client(100e6);
    std::fs::write(folder.path().join("saved"), watched.report.to_string())?;
    let run = |arguments: &str| rperf(arguments).current_dir(folder.path()).run();
    for format in ["table", "csv", "html", "folded", "folded-holders"] {
        for file in ["saved", "trace"] {
            let shown = run(&format!("latency report -i {file} --format {format}"))?.succeeded()?;
            assert!(shown.stdout.contains("rebuild_index"), "{shown}");
        }
    }
    let timeline = run("latency report -i trace --format perfetto")?.succeeded()?;
    assert!(timeline.stdout.contains("queueing behind rebuild_index"));
    let lenient = run("latency report -i trace --slower-than 1m --format json")?.json()?;
    assert_eq!([&lenient["causes"], &lenient["stalls"]], [&json!([]); 2]);
    run("latency report -i saved --slower-than 1m")?.exited_with(2)?;
    let twice = run("report saved saved --format json")?.succeeded()?.json()?;
    for figure in ["/requests/count", "/causes/0/delay_ns", "/slow"] {
        let [twice, once] = [&twice, &watched.report].map(|it| it.pointer(figure).map(number));
        assert_eq!(twice, once.map(|it| 2.0 * it), "{figure}");
    }
    for (gate, code) in [("max>50ms", 3), ("kind=queued", 3), ("p99>1m", 0), ("kind=gc", 0)] {
        run(&format!("report saved --fail-if {gate}"))?.exited_with(code)?;
    }
    assert!(run("diff saved saved")?.succeeded()?.stdout.contains("p99"));
    Ok(())
}

e2e!(a_healthy_service_is_told_so);
fn a_healthy_service_is_told_so() -> Result<()> {
    let watched = watch("none", "--slower-than 100ms")?.needs_requests()?;
    watched.assert_agrees_with_client(0.0);
    needs(number(&watched.client["max_ns"]) < 50e6, "a machine that does not stall it")?;
    assert_eq!(watched.causes().count(), 0, "{:#}", watched.report["causes"]);
    assert!(watched.report["verdict"].to_string().contains("no tail to fix"));
    Ok(())
}

e2e!(a_long_poll_is_no_stall);
fn a_long_poll_is_no_stall() -> Result<()> {
    let watched = watch("long-poll", "--slower-than 150ms")?.needs_requests()?;
    assert!(number(&watched.report["long_polls"]) >= 1.0, "{:#}", watched.report);
    assert_eq!(watched.causes().count(), 0, "{:#}", watched.report["causes"]);
    Ok(())
}

e2e!(a_child_process_that_a_handler_waits_for_is_named);
fn a_child_process_that_a_handler_waits_for_is_named() -> Result<()> {
    let folder = temp_dir()?;
    let service = started("child", folder.path())?;
    let watched = watch_with_children(service, "--slower-than 100ms", folder.path())?;
    watched.needs_requests()?.assert_first("io", "the child process", "make_thumbnail");
    Ok(())
}

e2e!(a_quota_is_named);
fn a_quota_is_named() -> Result<()> {
    let (group, folder) = (Cgroup::with_quota(25)?, temp_dir()?);
    let service = started("quota", folder.path())?;
    group.add(service.pid())?;
    watch_with(service, "", folder.path())?.needs_requests()?.assert_first(
        "quota",
        &group.name(),
        "",
    );
    Ok(())
}

e2e!(a_noisy_neighbour_is_named);
fn a_noisy_neighbour_is_named() -> Result<()> {
    watch("neighbour", "")?.needs_requests()?.assert_first("other-processes", "noisy", "");
    Ok(())
}

e2e!(an_fsync_on_the_event_loop_is_named);
fn an_fsync_on_the_event_loop_is_named() -> Result<()> {
    let folder = tempfile::tempdir_in(target())?;
    let watched =
        watch_with(started("fsync", folder.path())?, "", folder.path())?.needs_requests()?;
    needs(number(&watched.client["max_ns"]) > 20e6, "a disk that takes 20 ms for 64 MB")?;
    // How much of the call is the kernel's own work depends on the disk.
    let stall = &watched.report["stalls"][0];
    assert!(stall["culprits"][0].to_string().contains("flush_log"), "{stall:#}");
    assert!(watched.causes().any(|cause| cause["kind"] == "io"), "{stall:#}");
    Ok(())
}

e2e!(a_fork_for_a_snapshot_is_named);
fn a_fork_for_a_snapshot_is_named() -> Result<()> {
    let watched = watch("fork", "--slower-than 8ms")?.needs_requests()?;
    assert!(watched.cause("kernel", "fork")["culprits"].to_string().contains("take_snapshot"));
    Ok(())
}

e2e!(a_full_accept_queue_is_named_with_what_kept_it_from_being_emptied);
fn a_full_accept_queue_is_named_with_what_kept_it_from_being_emptied() -> Result<()> {
    let watched = watch("backlog", "")?.needs_requests()?;
    assert_eq!(watched.cause("queued", "accept queue")["estimated"], true);
    watched.cause("sleep", "take_a_nap");
    assert_eq!(watched.report["requests"]["count"], watched.client["count"]);
    assert_eq!(
        watched.report["stalls"][0]["was_unaccepted"], true,
        "{:#}",
        watched.report["stalls"]
    );
    Ok(())
}

e2e!(a_reply_that_nagles_rule_holds_back_is_no_all_clear);
fn a_reply_that_nagles_rule_holds_back_is_no_all_clear() -> Result<()> {
    let watched = watch("nagle", "")?.needs_requests()?;
    assert!(watched.cause("io", "Nagle")["fix"].to_string().contains("TCP_NODELAY"));
    Ok(())
}

e2e!(the_first_saved_report_still_opens);
fn the_first_saved_report_still_opens() -> Result<()> {
    let shown = rperf("report").arg(fixture("saved/latency-1.json")).succeed()?;
    assert!(
        shown.stdout.contains("266 of 2,500") && shown.stdout.contains("main.refresh"),
        "{shown}"
    );
    Ok(())
}
