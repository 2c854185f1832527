//! The harness of rperf's end-to-end tests.
//!
//! ```no_run
//! use rperf_tests::*;
//!
//! e2e!(an_idle_command_waits_for_nothing, HOST | LINUX_6_1);
//! fn an_idle_command_waits_for_nothing() -> Result<()> {
//!     needs_root()?;
//!     let report = rperf("lock --format json -- true").succeed()?.json()?;
//!     assert_eq!(report["locks"], json!([]));
//!     Ok(())
//! }
//! ```

mod cgroup;
mod files;
mod go_and_python;
mod java;
mod needs;
pub mod perf_data;
mod place;
mod process;
mod runner;
mod saved_trace;
mod tokio;
mod workload;

pub use self::tokio::*;
pub use anyhow::{Context, Result, bail, ensure};
pub use cgroup::Cgroup;
pub use files::{checkout, fixture, rperf_path, shared, target, temp_dir};
pub use go_and_python::*;
pub use java::{JAVA, JAVA_21, NEWEST_JAVA, java, java_command};
pub use needs::{
    needs, needs_cpus, needs_guest, needs_program, needs_root, skip, wants_long_tests, which,
};
pub use place::*;
pub use process::{Finished, Run, Running, rperf, rperf_as_nobody, wait_until};
pub use runner::{Test, run_tests};
pub use saved_trace::SavedTrace;
pub use serde_json::{Value, json};
pub use workload::{GUEST_PROGRAMS, Workload, line_of, workload};

#[doc(hidden)]
pub use inventory;
