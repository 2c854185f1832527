//! How much slower each runtime's busy tasks run under `why`, alone and among idle ones.

use anyhow::Result;
use rperf_tests::{
    DEBIAN_GO, DEBIAN_PYTHON, NEWEST_JAVA, NEWEST_TOKIO, checkout, go_program, java_command,
    tokio_workload,
};

use super::Bench;
use super::runtimes::slowdown;
use crate::jdk;

pub const PACKAGES: &[&str] = &["golang-go"];

/// Promises that settle one after another, each with a little work.
const NODE: &str = "(async () => {
    const idle = Array.from({ length: process.argv[1] }, async () => await new Promise(() => {}));
    const began = process.hrtime.bigint();
    for (let turn = 0; turn < 6e5; turn++) JSON.stringify(await new Promise(setImmediate) ?? { turn });
    console.error(`elapsed ${process.hrtime.bigint() - began} beside ${idle.length}`);
})()";

pub fn run(bench: &mut Bench) -> Result<()> {
    let workloads = checkout().join("tests/workloads");
    let text = |path: &std::path::Path| path.display().to_string();
    let jdks = jdk::install(&xshell::Shell::new()?)?;
    let java = jdks.last().map_or(NEWEST_JAVA.into(), |folder| text(&folder.join(NEWEST_JAVA)));
    let programs = [
        (
            "Go",
            vec![
                text(&go_program(DEBIAN_GO, &workloads.join("go/tasks.go"), &[])?),
                "count".into(),
            ],
        ),
        ("tokio", vec![text(&tokio_workload(NEWEST_TOKIO)?), "busy".into(), "multi_thread".into()]),
        ("asyncio", vec![DEBIAN_PYTHON.into(), text(&workloads.join("bench/busy_tasks.py"))]),
        (
            "virtual threads",
            java_command(&java, "VirtualThreads yielding")?.iter().map(|it| text(it)).collect(),
        ),
        ("Node", ["node", "-e", NODE].map(String::from).into()),
    ];
    for (runtime, words) in programs {
        for idle in [0, 100_000] {
            let what = format!("why on {runtime}, busy beside {idle} idle tasks");
            slowdown(bench, (&what, "why --"), &[&words[..], &[idle.to_string()]].concat(), 1.05)?;
        }
    }
    Ok(())
}
