//! A request that its server does not answer in time.

use std::process::Command;

use rperf_tests::*;

use super::{number, started_as};

e2e!(a_request_that_its_client_gave_up_is_not_lost, HOST | LINUX_6_12);
fn a_request_that_its_client_gave_up_is_not_lost() -> Result<()> {
    for (ending, is_by_thread) in
        [("close", false), ("reset", false), ("late", false), ("stay", true)]
    {
        let mut command = Command::new(workload("abandoned")?);
        let (mut server, ready) = started_as(command.arg(ending))?;
        let target = match is_by_thread {
            true => format!("--tid {}", printed_figure(&ready, "ready")?),
            false => format!("--no-children -p {}", server.pid()),
        };
        let mut latency = rperf(&format!("latency --format json {target} -- sh -c"));
        let watcher = latency.arg("echo attached >&2; exec cat").start()?;
        watcher.wait_for("attached")?;
        server.send("\n")?;
        server.wait_for("gave up")?;
        let report = watcher.finish()?.succeeded()?.json()?;
        needs(report["sees_requests"] == true, "Linux 6.3")?;
        // A reset or a reply ends the request. Otherwise it is still open.
        let lasted = match ending {
            "reset" | "late" => &report["requests"]["max_ns"],
            _ => &report["stalls"][0]["duration_ns"],
        };
        assert!(number(lasted) > 250e6, "{ending}: {report}");
    }
    Ok(())
}
