//! What the `record` and `report` steps of `lock` and `c2c` share.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::output::{Format, OutputArgs};
use crate::exit::{Status, bail_usage};
use crate::output::console;

const PERF_RECORDING: &str = "perf.data";

fn default_name(command: &str) -> String {
    format!("rperf-{command}.json")
}

/// Runs `measure` with its output turned into a recording of `command`.
pub fn save(
    command: &str,
    mut output: OutputArgs,
    measure: impl FnOnce(OutputArgs) -> Result<Status>,
) -> Result<Status> {
    if *output.format.get_or_insert(Format::Json) != Format::Json {
        bail_usage!(
            "a recording is JSON; `rperf report FILE --format ..` turns it into the others"
        );
    }
    let path = output.output.get_or_insert(default_name(command).into()).display().to_string();
    let status = measure(output)?;
    console::progress(&format!("saved; `rperf report {path}` shows it"));
    Ok(status)
}

/// The files of `-i`, or else the one recording in the working folder.
pub fn inputs(command: &str, named: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if !named.is_empty() {
        return Ok(named);
    }
    let own = default_name(command);
    match [&own, PERF_RECORDING].map(|name| Some(PathBuf::from(name)).filter(|path| path.exists()))
    {
        [Some(path), None] | [None, Some(path)] => Ok(vec![path]),
        [None, None] => {
            bail!("there is no {own} or {PERF_RECORDING} here; name the recording with -i")
        }
        _ => bail_usage!("both {own} and {PERF_RECORDING} are here; choose one with -i"),
    }
}
