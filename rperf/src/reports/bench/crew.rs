//! Worker processes that never outlive rperf, and the messages that they leave for it.

use std::fs::File;
use std::io::{BufReader, Seek, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, bail};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::report::Thread;

/// A thread's figures, or why its process gave up.
type Message = Result<Thread, String>;

/// A file in memory: unlike a pipe it never fills, so no worker waits for a reader.
pub struct Mailbox(File);

impl Mailbox {
    pub fn post(&self, thread: Thread) -> Result<()> {
        self.append(&Ok(thread))
    }

    /// Ends the calling worker process, with all its threads.
    pub fn give_up(&self, error: anyhow::Error) -> ! {
        let _ = self.append(&Err(format!("{error:#}")));
        exit(1)
    }

    /// Runs one thread's work. The others would wait for ever for a thread that just ended.
    pub fn or_give_up(&self, work: impl FnOnce() -> Result<()>) {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("a worker panicked"))) {
            self.give_up(error);
        }
    }

    fn append(&self, message: &Message) -> Result<()> {
        Ok((&self.0).write_all(&serde_json::to_vec(message)?)?)
    }

    fn read(&self) -> Result<Vec<Thread>> {
        (&self.0).rewind()?;
        let messages = serde_json::Deserializer::from_reader(BufReader::new(&self.0));
        messages.into_iter::<Message>().map(|message| message?.map_err(|e| anyhow!(e))).collect()
    }
}

/// Dropping it kills and collects the workers that are left.
pub struct Crew {
    running: Vec<(usize, Pid)>,
    mailbox: Mailbox,
}

impl Crew {
    /// The caller must have no other threads.
    pub fn fork(processes: usize, work: impl Fn(usize, &Mailbox) -> Result<()>) -> Result<Self> {
        let file = memfd_create("rperf-bench", MemfdFlags::CLOEXEC)?;
        fcntl_setfl(&file, OFlags::APPEND)?;
        let mut crew = Self { running: Vec::new(), mailbox: Mailbox(file.into()) };
        let parent = process::getpid();
        for index in 0..processes {
            // SAFETY: with no other threads, no lock is held in the child, which never returns.
            match unsafe { libc::fork() } {
                0 => {
                    crew.mailbox.or_give_up(|| {
                        tie_to(parent)?;
                        work(index, &crew.mailbox)
                    });
                    exit(0)
                }
                ..0 => Err(std::io::Error::last_os_error())
                    .context("cannot start a process; lower -p, or raise `ulimit -u`")?,
                pid => crew.running.extend(Pid::from_raw(pid).map(|pid| (index, pid))),
            }
        }
        Ok(crew)
    }

    /// Whether all have ended. Fails if one of them did.
    pub fn has_finished(&mut self) -> Result<bool> {
        for position in (0..self.running.len()).rev() {
            let (index, pid) = self.running[position];
            let Some((_, status)) = process::waitpid(Some(pid), WaitOptions::NOHANG)? else {
                continue;
            };
            self.running.swap_remove(position);
            if let Some(signal) = status.terminating_signal() {
                let hint =
                    if signal == libc::SIGKILL { ", perhaps for lack of memory" } else { "" };
                bail!("worker process {index} was killed by signal {signal}{hint}");
            }
            if status.exit_status() != Some(0) {
                self.end_all();
                self.mailbox.read()?;
                bail!("worker process {index} failed");
            }
        }
        Ok(self.running.is_empty())
    }

    pub fn threads(&self) -> Result<Vec<Thread>> {
        let mut threads = self.mailbox.read()?;
        threads.sort_by_key(|thread| (thread.process, thread.thread));
        Ok(threads)
    }

    fn end_all(&mut self) {
        for (_, pid) in &self.running {
            let _ = process::kill_process(*pid, Signal::KILL);
        }
        for (_, pid) in self.running.drain(..) {
            let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.end_all();
    }
}

fn tie_to(parent: Pid) -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if process::getppid() != Some(parent) {
        exit(1);
    }
    // Should memory run out after all, the benchmark goes, and not the machine's real work.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    Ok(())
}

fn exit(code: i32) -> ! {
    // SAFETY: this runs none of the parent's destructors or exit handlers.
    unsafe { libc::_exit(code) }
}
