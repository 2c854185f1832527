//! What the trace of Python, Node and Java programs holds: their tasks and their collections.

mod collectors;
mod node_frames;
mod trace;

use std::process::Command;

use rperf_tests::*;

use self::trace::Trace;

fn asyncio_waits_agree_with_the_tasks_clocks(python: &str, options: &[&str]) -> Result<()> {
    let source = checkout().join("tests/workloads/python/coroutines.py");
    let (trace, printed) =
        Trace::of(Command::new(needs_program(python)?).args(options).arg(&source))?;
    for (figure, primitive, marker) in [
        ("lock", "Lock", "takes the lock"),
        ("semaphore", "Semaphore", "takes a slot"),
        ("queue", "Room", "waits for room"),
    ] {
        let line = source_line(&source, marker)?;
        let seen = trace.waited_ns(|resource, site| {
            resource["primitive"] == primitive && site["source"] == line
        });
        let ratio = seen / printed_figure(&printed, figure)?;
        assert!((0.8..1.2).contains(&ratio), "{python}, {figure}: {ratio:.2} of {printed}");
    }
    Ok(())
}

e2e!(asyncio_waits_are_seen_in_debians_python);
fn asyncio_waits_are_seen_in_debians_python() -> Result<()> {
    asyncio_waits_agree_with_the_tasks_clocks(DEBIAN_PYTHON, &[])
}

e2e!(asyncio_waits_are_seen_in_newer_pythons);
fn asyncio_waits_are_seen_in_newer_pythons() -> Result<()> {
    NEWER_PYTHONS
        .into_iter()
        .try_for_each(|python| asyncio_waits_agree_with_the_tasks_clocks(python, &[]))
}

e2e!(asyncio_is_not_read_halfway_through_its_import);
fn asyncio_is_not_read_halfway_through_its_import() -> Result<()> {
    // It pauses while the module has a set of tasks that it is about to replace.
    let script = "import builtins, runpy, sys, time
def slowly(name, own=None, local=None, names=None, level=0, plain=__import__):
    time.sleep(0.4 * ('_register_task' in (names or ())))
    return plain(name, own, local, names, level)
builtins.__import__ = slowly
runpy.run_path(sys.argv[1])";
    asyncio_waits_agree_with_the_tasks_clocks(DEBIAN_PYTHON, &["-c", script])
}

e2e!(requests_wait_only_for_a_full_libuv_pool);
fn requests_wait_only_for_a_full_libuv_pool() -> Result<()> {
    // Each client has one request at a time, for a second.
    let script = "const end = Date.now() + 1000;
        const ask = () => Date.now() < end && require('crypto').pbkdf2('a', 'b', 3e4, 32, 'sha512', ask);
        for (let client = 0; client < process.argv[1]; client++) ask();";
    for (node, clients, expected) in
        [("node", "1", 0.0..0.3), ("node", "9", 4.0..20.0), (NEWEST_NODE, "9", 4.0..20.0)]
    {
        let mut command = Command::new("env");
        command.arg("UV_THREADPOOL_SIZE=1").arg(needs_program(node)?).args(["-e", script, clients]);
        let seconds =
            Trace::of(&command)?.0.waited_ns(|resource, _| resource["type_name"] == "thread pool")
                / 1e9;
        assert!(expected.contains(&seconds), "{node} with {clients} clients: {seconds} s");
    }
    Ok(())
}
