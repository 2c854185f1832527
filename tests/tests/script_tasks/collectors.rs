//! Collections are told from work, and are shown at the code that allocates.

use std::process::Command;

use rperf_tests::*;

use super::Trace;

fn assert_collects_in(trace: &Trace, function: &str) {
    let collecting = trace.functions_in("Collecting");
    assert!(collecting.iter().filter(|it| **it == function).count() >= 5, "{collecting:?}");
}

e2e!(a_python_collection_is_at_the_code_that_asked_for_it);
fn a_python_collection_is_at_the_code_that_asked_for_it() -> Result<()> {
    for python in [DEBIAN_PYTHON, NEWER_PYTHONS[1], NEWER_PYTHONS[3]] {
        let [python, arguments @ ..] = python_workload(python, "garbage")?;
        let (trace, _) = Trace::of(Command::new(python).args(arguments))?;
        assert_collects_in(&trace, "garbage.<locals>.collect_often");
        assert!(!trace.functions_in("Collecting").contains(&"score_rows"));
    }
    Ok(())
}

e2e!(a_javascript_collection_is_at_the_code_that_allocates);
fn a_javascript_collection_is_at_the_code_that_allocates() -> Result<()> {
    let script = "function churn() { const all = []; for (let i = 0; i < 3e5; i++) all.push([i]); return all; }
        for (const end = Date.now() + 1000; Date.now() < end; ) globalThis.kept = churn();";
    for node in ["node", NEWEST_NODE] {
        let flags = ["--no-turbo-inlining", "--single-threaded-gc", "-e", script];
        assert_collects_in(&Trace::of(Command::new(needs_program(node)?).args(flags))?.0, "churn");
    }
    Ok(())
}

/// How long the method that allocates was paused.
fn paused_ns(command: &Command) -> Result<f64> {
    let (trace, _) = Trace::of(command)?;
    assert!(trace.functions_in("Collecting").len() >= 10, "{command:?}");
    assert!(!trace.functions_in("Work").contains(&"[garbage collector]"), "{command:?}");
    Ok(trace.waited_ns(|resource, site| {
        resource["primitive"] == "Pause" && site["function"] == "Garbage.renew"
    }))
}

fn collect(launcher: &str, flag: &str) -> Result<f64> {
    paused_ns(&java(launcher, &format!("-Xmx64m {flag} Garbage"))?)
}

e2e!(hotspots_pauses_are_at_the_code_that_allocates);
fn hotspots_pauses_are_at_the_code_that_allocates() -> Result<()> {
    for (launcher, collector) in [(JAVA, "Parallel"), (NEWEST_JAVA, "G1")] {
        let paused_ns = collect(launcher, &format!("-XX:+Use{collector}GC"))?;
        assert!(paused_ns > 2e8, "{collector}: {paused_ns}");
    }
    Ok(())
}

e2e!(hotspots_concurrent_collectors_do_no_work);
fn hotspots_concurrent_collectors_do_no_work() -> Result<()> {
    collect(JAVA, "-XX:+UseShenandoahGC")?;
    collect(NEWEST_JAVA, "-XX:+UseZGC").map(drop)
}

e2e!(hotspots_pauses_need_no_symbols);
fn hotspots_pauses_need_no_symbols() -> Result<()> {
    let library = needs_program(JAVA)?.canonicalize()?.with_file_name("../lib/server/libjvm.so");
    let folder = temp_dir()?;
    let stripped = folder.path().join("libjvm.so");
    // Without its build id and link, no debug package has its symbols either.
    let mut strip = Command::new("objcopy");
    strip.args(["--strip-all", "-R", ".note.gnu.build-id", "-R", ".gnu_debuglink"]);
    strip.arg(&library).arg(&stripped).succeed()?;
    let java = java_command(JAVA, "-Xmx64m -XX:+UseSerialGC Garbage")?;
    let inside = "mount --bind \"$0\" \"$1\" && shift && exec \"$@\"";
    let mut unshare = Command::new(needs_program("unshare")?);
    unshare.args(["--mount", "sh", "-c", inside]).args([stripped, library]).args(java);
    assert!(paused_ns(&unshare)? > 2e8);
    Ok(())
}
