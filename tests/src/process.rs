//! Runs programs under a timeout, and leaves none behind.

use std::fmt;
use std::fs;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{in_guest, needs_root, rperf_path};

const NOBODY: u32 = 65534;

/// The real binary with `arguments`, split at spaces. Add paths with `.arg`.
pub fn rperf(arguments: &str) -> Command {
    let mut command = Command::new(rperf_path());
    command.args(arguments.split_whitespace());
    command
}

/// Like [`rperf`], without privileges. Works from a copy in `folder`, a [`temp_dir`](crate::temp_dir).
pub fn rperf_as_nobody(folder: &Path, arguments: &str) -> Result<Command> {
    needs_root()?;
    let copy = folder.join("rperf");
    if !copy.exists() {
        fs::copy(rperf_path(), &copy)?;
    }
    let mut command = Command::new(copy);
    command.args(arguments.split_whitespace());
    command.uid(NOBODY).gid(NOBODY).current_dir(folder);
    Ok(command)
}

/// Long enough that only a hang reaches it.
fn timeout() -> Duration {
    Duration::from_secs(if in_guest() { 240 } else { 90 })
}

/// Polls until `ready`, and fails when `what` has not come in time.
pub fn wait_until(what: &str, ready: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(timeout(), ready).with_context(|| format!("waiting for {what}"))
}

fn poll(limit: Duration, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !ready()? {
        ensure!(start.elapsed() < limit, "timed out after {limit:?}");
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
    Ok(())
}

/// Ways to run a [`Command`]. Each takes over its standard input, output and error.
pub trait Run {
    /// Starts it in a process group of its own.
    fn start(&mut self) -> Result<Running>;

    /// Runs it to its end, with no input.
    fn run(&mut self) -> Result<Finished> {
        self.start()?.finish()
    }

    /// Like `run`, and fails unless it exits with 0.
    fn succeed(&mut self) -> Result<Finished> {
        self.run()?.succeeded()
    }
}

impl Run for Command {
    fn start(&mut self) -> Result<Running> {
        let (stdout, stderr) = (capture()?, capture()?);
        // SAFETY: between the fork and the exec, this makes only system calls.
        unsafe { self.pre_exec(restore_signals) };
        let child = self
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(stdout.as_file().try_clone()?)
            .stderr(stderr.as_file().try_clone()?)
            .spawn()
            .with_context(|| format!("cannot start {self:?}"))?;
        Ok(Running { command: format!("{self:?}"), child, stdout, stderr })
    }
}

/// Tests that start in the background, or under `nohup`, would pass these on as ignored.
fn restore_signals() -> std::io::Result<()> {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ok(())
}

/// Unlike a pipe, a file never fills up and blocks the program.
fn capture() -> Result<NamedTempFile> {
    Ok(tempfile::Builder::new().append(true).tempfile()?)
}

fn text(file: &NamedTempFile) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(file)?).into_owned())
}

/// A started program. Dropping it kills its process group.
pub struct Running {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal such as `libc::SIGINT` to the program alone.
    pub fn signal(&self, number: i32) -> Result<()> {
        let signal = Signal::from_named_raw(number).context("no such signal")?;
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Writes to its standard input.
    pub fn send(&mut self, input: &str) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("its input is closed")?;
        Ok(stdin.write_all(input.as_bytes())?)
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> Result<String> {
        text(&self.stdout)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> Result<String> {
        text(&self.stderr)
    }

    /// Waits for a line with `part` on its standard output or error, and returns that line.
    pub fn wait_for(&self, part: &str) -> Result<String> {
        let mut found = None;
        wait_until(&format!("{part:?} from {}", self.command), || {
            let exited = self.status()?.is_some();
            let outputs = [self.stdout()?, self.stderr()?];
            found = outputs
                .iter()
                .flat_map(|output| output.split_inclusive('\n'))
                .find(|line| line.ends_with('\n') && line.contains(part))
                .map(|line| line.trim_end().to_owned());
            ensure!(found.is_some() || !exited, "it ended:\n{}", outputs.concat());
            Ok(found.is_some())
        })?;
        Ok(found.unwrap_or_default())
    }

    /// How it ended, or `None` while it runs. It stays unreaped, so its pid is not reused.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?;
        Ok(status.map(|status| {
            let exit = status.exit_status().unwrap_or(0) << 8;
            ExitStatus::from_raw(status.terminating_signal().unwrap_or(exit))
        }))
    }

    /// Closes its input and waits for its end.
    pub fn finish(self) -> Result<Finished> {
        self.finish_within(timeout())
    }

    pub fn finish_within(mut self, limit: Duration) -> Result<Finished> {
        self.child.stdin = None;
        let waited = poll(limit, || Ok(self.status()?.is_some()));
        let (stdout, stderr) = (self.stdout()?, self.stderr()?);
        waited.with_context(|| format!("{}\n{stdout}{stderr}", self.command))?;
        Ok(Finished {
            command: self.command.clone(),
            status: self.status()?.context("it has ended")?,
            stdout,
            stderr,
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // These fail only when there is nothing left to end.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A program that has ended. It displays as the command and all that it printed.
#[derive(Debug)]
pub struct Finished {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its exit code, or `None` when a signal killed it.
    pub fn code(&self) -> Option<i32> {
        self.status.code()
    }

    /// Fails unless it exited with 0.
    pub fn succeeded(self) -> Result<Self> {
        self.exited_with(0)
    }

    pub fn exited_with(self, code: i32) -> Result<Self> {
        ensure!(self.code() == Some(code), "expected exit {code} of {self}");
        Ok(self)
    }

    /// Its standard output, parsed.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("no JSON on stdout of {self}"))
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} ({})", self.command, self.status)?;
        write!(out, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}
