//! JavaScript's frames, where V8 does not keep them as usual.

use std::process::Command;

use rperf_tests::*;

use super::trace::Trace;

const SCRIPT: &str = "require('vm').runInThisContext(
    `function price() { let x = 1; for (let i = 0; i < 1e5; i++) x = x * 3 % 7; return x; }
    function priceAll(end) { while (Date.now() < end) price(); }
    priceAll(Date.now() + 700)`, {filename: '/shop.js', lineOffset: 100})";

/// `start` is a shell's words before Node's arguments, with Node as `$0` and a folder as `$1`.
fn frames_are_right(start: &str) -> Result<()> {
    let folder = temp_dir()?;
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!("{start} --no-sparkplug --no-opt -e \"$2\""));
    let (trace, _) = Trace::of(shell.arg(needs_program("node")?).arg(folder.path()).arg(SCRIPT))?;
    let is_right = |site: &&Value| {
        site["source"] == "shop.js:101"
            && site["stack"].to_string().contains(r#""price","priceAll""#)
    };
    let sites = trace.sites_in("Work");
    let right = sites.iter().filter(|site| is_right(site)).count();
    assert!(right > 150, "{right} of {}, such as {}", sites.len(), sites[sites.len() * 3 / 4]);
    Ok(())
}

e2e!(a_function_under_coverage_keeps_its_script_and_line);
fn a_function_under_coverage_keeps_its_script_and_line() -> Result<()> {
    frames_are_right("NODE_V8_COVERAGE=$1 exec $0")
}

e2e!(functions_are_told_apart_where_v8_copies_its_interpreter);
fn functions_are_told_apart_where_v8_copies_its_interpreter() -> Result<()> {
    // V8 does so where it cannot open its own file again.
    frames_are_right("cp $0 $1/node; exec 9<$1/node; rm $1/node; exec /proc/self/fd/9")
}
