//! The ways in which a measurement ends.

use std::future::{pending, poll_fn};
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::scope::Scope;
use crate::kernel::process::{ENDING_SIGNALS, ProcessHandle, ends_a_run, is_alive};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The command, or all the watched processes or threads, exited.
    Exited,
    TimeUp,
    /// SIGINT, SIGTERM or SIGHUP.
    Interrupted,
}

/// Once one of these has been made, the signals that end a run no longer end the process.
pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let caught = ENDING_SIGNALS.into_iter().filter(|number| ends_a_run(*number));
        Ok(Self(caught.map(|it| signal(SignalKind::from_raw(it))).collect::<Result<_, _>>()?))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) {
        poll_fn(|context| match self.0.iter_mut().any(|it| it.poll_recv(context).is_ready()) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    /// Whether one has come since the last call.
    pub async fn has_come(&mut self) -> bool {
        tokio::select! {
            biased;
            () = self.next() => true,
            () = tokio::task::yield_now() => false,
        }
    }
}

pub struct Ending {
    interrupts: Interrupts,
    deadline: Option<Instant>,
    processes: Vec<ProcessHandle>,
    threads: Vec<u32>,
}

impl Ending {
    pub fn new(scope: &Scope) -> Result<Self> {
        let watch = |pid: &u32| {
            ProcessHandle::open(*pid).with_context(|| format!("cannot watch process {pid}"))
        };
        let (processes, threads) = match scope {
            Scope::Processes(family) => {
                (family.named.iter().map(watch).collect::<Result<_>>()?, Vec::new())
            }
            Scope::Threads(tids) => (Vec::new(), tids.clone()),
            _ => Default::default(),
        };
        Ok(Self { interrupts: Interrupts::catch()?, deadline: None, processes, threads })
    }

    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    /// `command` completes when that has ended.
    pub async fn wait(&mut self, command: impl Future<Output = ()>) -> End {
        let time_up = async {
            match self.deadline {
                Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.interrupts.next() => End::Interrupted,
            () = command => End::Exited,
            () = time_up => End::TimeUp,
            () = all_exited(&self.processes, &self.threads) => End::Exited,
        }
    }
}

async fn all_exited(processes: &[ProcessHandle], threads: &[u32]) {
    if processes.is_empty() && threads.is_empty() {
        return pending().await;
    }
    for process in processes {
        process.exited().await;
    }
    // A handle on a single thread needs Linux 6.9, so threads are polled.
    while threads.iter().any(|tid| is_alive(*tid)) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
