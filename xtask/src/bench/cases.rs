//! The programs whose causes are known.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use rperf_tests::*;

pub struct Case {
    pub name: &'static str,
    /// The kinds of cause that are right. A control has none.
    pub kinds: &'static [&'static str],
    /// A function that the first culprit's stack must have.
    pub code: &'static str,
    /// Whether the argument `fixed` does the same work, so that its gain can be predicted.
    pub keeps_work: bool,
}

const fn case(
    name: &'static str,
    kinds: &'static [&'static str],
    code: &'static str,
    keeps_work: bool,
) -> Case {
    Case { name, kinds, code, keeps_work }
}

pub const CASES: [Case; 22] = [
    case("scales_well", &[], "", false),
    case("crowded", &[], "", false),
    case("harmless_sharing", &[], "", false),
    case("serial_load", &["serial"], "load_input", true),
    case("omp_imbalance", &["imbalance"], "solve_row", true),
    case("pipeline", &["producer"], "parse_record", true),
    case("spin_lock", &["lock"], "render_entry", true),
    case("file_lock", &["lock"], "rebuild_index", true),
    case("connection_pool", &["lock"], "run_query", true),
    case("heap_records", &["false-sharing"], "read_loop", true),
    case("spread_sharing", &["false-sharing"], "count_packets", true),
    case("sync_under_lock", &["lock"], "flush_log", false),
    case("sqlite_memstatus", &["lock"], "sqlite3_exec", false),
    case("tz_lock", &["lock"], "localtime_r", false),
    case("musl_malloc", &["lock"], "walk", false),
    case("openssl_fetch", &["lock", "true-sharing"], "EVP_Digest", false),
    case("madvise_reset", &["kernel"], "reset_slot", false),
    case("cpu_quota", &["quota"], "", false),
    case("go mutex", &["lock"], "main.encode", false),
    case("java lock", &["lock"], "JavaLocks.price", true),
    case("python gil", &["lock"], "score_rows", false),
    case("python lock", &["lock"], "add_blocks", false),
];

/// A case that is ready to run.
pub struct Program {
    pub words: Vec<OsString>,
    /// Whether it is one of `tests/workloads/cases` that glibc runs directly.
    pub is_native: bool,
    _quota: Option<Cgroup>,
}

/// Builds one of `tests/workloads/cases`.
pub fn build(name: &str, flags: &str) -> Result<PathBuf> {
    let workload = Workload::new(&format!("cases/{name}"))?.flags("-Wno-error").flags(flags);
    if name.starts_with("musl") { workload.compiler("musl-gcc") } else { workload }.build()
}

impl Case {
    pub fn program(&self) -> Result<Program> {
        let quota = (self.kinds == ["quota"]).then(|| Cgroup::with_quota(100)).transpose()?;
        let words = match (self.name.split_once(' '), &quota) {
            (Some(("go", mode)), _) => {
                vec![go_workload(DEBIAN_GO, &["-ldflags=-s -w"])?.into(), mode.into()]
            }
            (Some(("java", mode)), _) => {
                let words = java_command(JAVA, &format!("JavaLocks {mode}"))?;
                words.into_iter().map(OsString::from).collect()
            }
            (Some((_, mode)), _) => {
                python_workload(DEBIAN_PYTHON, mode)?.map(OsString::from).into()
            }
            (None, Some(group)) => group.running(build(self.name, "")?),
            (None, None) => vec![build(self.name, "")?.into()],
        };
        let is_native = words.len() == 1 && !self.name.starts_with("musl");
        Ok(Program { words, is_native, _quota: quota })
    }
}

impl Program {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }
}
