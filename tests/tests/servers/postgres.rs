//! PostgreSQL on a private socket, beside samples of `pg_stat_activity`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rperf_tests::*;
use tempfile::TempDir;

use super::{assert_at_rest, assert_near, waiting};
use crate::lock::{held, named, rows, total, watched_process};
use crate::why::{checked, summary};

const NOBODY: u32 = 65534;
const SAMPLES: usize = 200;

pub struct Server {
    pub postmaster: Running,
    programs: PathBuf,
    folder: TempDir,
}

impl Server {
    /// It refuses to run as root, so it runs from a copy that another user can reach.
    pub fn start() -> Result<Self> {
        needs_root()?;
        let initdb = needs_program("initdb")?.canonicalize()?;
        let root = initdb.ancestors().nth(6).context("not Debian's layout")?;
        let folder = temp_dir()?;
        let mut copy = Command::new("cp");
        copy.current_dir(root).args([
            "-r",
            "--parents",
            "usr/lib/postgresql",
            "usr/share/postgresql",
        ]);
        copy.arg(folder.path()).succeed()?;
        Command::new("chmod").args(["-R", "a+rX"]).arg(folder.path()).succeed()?;
        let programs = folder.path().join(initdb.with_file_name("").strip_prefix(root)?);
        let command = |name, arguments| command(&programs, &folder, name, arguments);
        command("initdb", "--no-sync --no-locale -U postgres -D data").succeed()?;
        // Each flush takes a millisecond or more, however fast the disk is.
        let settings = "-D data -c listen_addresses= -c commit_delay=1000 -c commit_siblings=0 -k";
        let postmaster = command("postgres", settings).arg(folder.path()).start()?;
        postmaster.wait_for("ready to accept connections")?;
        command("pgbench", "-i -q").succeed()?;
        Ok(Self { postmaster, programs, folder })
    }

    pub fn pgbench(&self, arguments: &str) -> Command {
        command(&self.programs, &self.folder, "pgbench", arguments)
    }

    /// Runs `script` on 12 connections. Returns rperf's report, and the average number of
    /// backends in each wait as the server itself saw them meanwhile.
    fn watch(&self, script: &str) -> Result<(Value, BTreeMap<String, f64>)> {
        let load = self.pgbench(&format!("-n -c 12 -T 60 -P 1 {script}")).start()?;
        load.wait_for("progress")?;
        let sampler = "SELECT pg_sleep(0.01), pg_stat_clear_snapshot();\n\
            SELECT coalesce(string_agg(wait_event_type || ':' || wait_event, ' '), '') AS waits \
            FROM pg_stat_activity WHERE wait_event_type IN ('Lock', 'LWLock') \\gset\n\
            \\shell echo :waits >&2\n";
        fs::write(self.folder.path().join("sampler"), sampler)?;
        let watching =
            rperf(&format!("lock --format json -d 2 -p {}", self.postmaster.pid())).start()?;
        let samples = self.pgbench(&format!("-n -t {SAMPLES} -f sampler")).succeed()?.stderr;
        let mut waits = BTreeMap::new();
        for event in samples.split_whitespace() {
            *waits.entry(event.into()).or_default() += 1.0 / SAMPLES as f64;
        }
        Ok((watching.finish()?.succeeded()?.json()?, waits))
    }
}

/// The backends are in process groups of their own, and end only if the postmaster tells them to.
impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.postmaster.signal(libc::SIGQUIT);
        let _ = wait_until("PostgreSQL's end", || Ok(self.postmaster.status()?.is_some()));
    }
}

fn command(programs: &std::path::Path, folder: &TempDir, name: &str, arguments: &str) -> Command {
    let mut command = Command::new(programs.join(name));
    command.args(arguments.split(' ')).uid(NOBODY).gid(NOBODY).current_dir(folder.path());
    command.env_clear().env("PGHOST", folder.path()).env("PGUSER", "postgres");
    command
}

e2e!(postgresqls_waits_have_its_own_names_and_times);
fn postgresqls_waits_have_its_own_names_and_times() -> Result<()> {
    let server = Server::start()?;
    let mut at_rest = rperf(&format!("lock --format json -d 500ms -p {}", server.postmaster.pid()));
    assert_at_rest(&at_rest.succeed()?.json()?);

    let one_row = "UPDATE pgbench_branches SET bbalance = bbalance + 1;";
    fs::write(server.folder.path().join("one-row"), one_row)?;
    for (script, class, holder) in
        [("-N", "LWLock:WALWrite", "XLogFlush"), ("-f one-row", "Lock:", "ProcLockWakeup")]
    {
        let (report, oracle) = server.watch(script)?;
        let first = &report["locks"][0];
        let name = first["name"].as_str().unwrap_or_default();
        assert!(name.starts_with(class), "{oracle:?} {report:#}");
        assert_near(waiting(first, &report), oracle[name], &report);
        assert!(oracle.values().all(|other| *other < 1.25 * oracle[name]), "{oracle:?} {report:#}");
        let has_holder = |site: &Value| rows(site, "stack").iter().any(|frame| frame == holder);
        assert!(rows(first, "holders").iter().any(has_holder), "{first:#}");
    }
    Ok(())
}

e2e!(why_follows_postgresqls_wal_lock_to_the_disk);
fn why_follows_postgresqls_wal_lock_to_the_disk() -> Result<()> {
    needs_cpus(2)?;
    let server = Server::start()?;
    let load = server.pgbench("-n -c 12 -T 60 -P 1 -N").start()?;
    load.wait_for("progress")?;
    let mut command = rperf(&format!("why --format json -d 3 -p {}", server.postmaster.pid()));
    let report = checked(command.succeed()?.json()?);
    // The holder sleeps for `commit_delay`, and then syncs the log, as each backend would have had to.
    let causes = Vec::from_iter(rows(&report, "causes").iter().filter(|it| it["minor"] == false));
    let is_behind_lock = |it: &Value| {
        (it["name"] == "LWLock:WALWrite" || it["chain"].to_string().contains("LWLock:WALWrite"))
            && it["culprits"][0]["stack"].to_string().contains("XLogFlush")
    };
    assert!(causes.first().is_some_and(|it| is_behind_lock(it)), "{}", summary(&report));
    let is_disk = |it: &&Value| it["kind"] == "io" && it["name"] == "the disk";
    assert!(
        rows(&report, "causes").iter().find(is_disk).is_some_and(is_behind_lock),
        "{}",
        summary(&report)
    );
    Ok(())
}

e2e!(a_backends_wait_event_is_read_on_each_kernel, HOST | LINUX_6_1);
fn a_backends_wait_event_is_read_on_each_kernel() -> Result<()> {
    let report = watched_process("--user", held("like_postgres", "")?)?;
    assert_eq!(rows(&report, "locks").len(), 2, "{report:#}");
    for (name, holder) in [("LWLock:8", "flush_log"), ("Lock:5", "commit")] {
        let lock = named(&report, name)?;
        assert!(total(lock) > 190_000_000 && lock["holders"][0]["function"] == holder, "{lock:#}");
    }
    Ok(())
}
