//! The processes that a command leaves behind, such as a daemon.
//!
//! rperf becomes their parent in place of init, so it knows of each one. It never signals them.

use std::future::pending;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, timeout_at};

use super::family::{children_of_thread, with_descendants};
use super::scope::name_of;
use crate::schema::Header;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A run that has no duration must end although a daemon does not.
const LONGEST_IDLE: Duration = Duration::from_millis(300);
const LONGEST_FOLLOWED: Duration = Duration::from_secs(10);

/// For how long a run goes on after its command, for the processes that it left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Following {
    /// Only for those that were already on their way out, and without measuring.
    Never,
    WhileBusy,
    ToTheirEnd,
}

pub struct Orphans {
    pub following: Following,
    exits: Signal,
    /// Children that rperf had before the command, as from a shell that ran `exec rperf`.
    strangers: Vec<u32>,
    /// Set when the command has exited.
    watch: Option<Watch>,
    were_given_up: bool,
}

struct Watch {
    since: Instant,
    next_look: Instant,
    last_busy: Instant,
    cpu_ticks: u64,
}

impl Orphans {
    /// Call it before the command is forked.
    pub fn adopt() -> Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let (exits, strangers) = (signal(SignalKind::child())?, own_children());
        Ok(Self {
            following: Following::Never,
            exits,
            strangers,
            watch: None,
            were_given_up: false,
        })
    }

    /// Reaps those that have exited, and returns the others.
    fn running(&self, command: Option<u32>) -> Vec<u32> {
        let has_exited = |pid: u32| {
            waitpid(Pid::from_raw(pid as i32), WaitOptions::NOHANG).is_ok_and(|it| it.is_some())
        };
        let mut orphans = own_children();
        orphans.retain(|pid| Some(*pid) != command && !self.strangers.contains(pid));
        match orphans.extract_if(.., |pid| has_exited(*pid)).count() {
            // One that has just exited may have left children of its own, as in a double fork.
            1.. if orphans.is_empty() => self.running(command),
            _ => orphans,
        }
    }

    /// Does what init would while the command runs. It never completes, and is safe to cancel.
    pub async fn reap(&mut self, command: u32) {
        while self.exits.recv().await.is_some() {
            self.running(Some(command));
        }
        pending().await
    }

    /// Completes when the run should end, given that the command has. Safe to cancel.
    pub async fn follow(&mut self, command: u32) {
        let now = Instant::now();
        let begun = Watch { since: now, next_look: now, last_busy: now, cpu_ticks: 0 };
        let mut next_look = self.watch.get_or_insert(begun).next_look;
        while self.following != Following::Never {
            if Instant::now() < next_look {
                let _ = timeout_at(next_look, self.exits.recv()).await;
            }
            let orphans = self.running(Some(command));
            let Some(watch) = self.watch.as_mut().filter(|_| !orphans.is_empty()) else { return };
            next_look = Instant::now() + LOOK_EVERY;
            watch.next_look = next_look;
            if self.following == Following::WhileBusy && watch.has_seen_enough(&orphans) {
                break;
            }
        }
        self.were_given_up = true;
    }

    /// A script may signal its server and exit without waiting for it.
    pub async fn let_the_dying_go(&mut self) {
        let deadline = Instant::now() + LOOK_EVERY;
        while self.following == Following::Never
            && self.were_given_up
            && !self.running(None).is_empty()
            && timeout_at(deadline, self.exits.recv()).await.is_ok()
        {}
    }

    pub fn start_again(&mut self) {
        (self.watch, self.were_given_up) = (None, false);
    }

    pub fn explain(&self, command: Option<u32>, header: &mut Header) {
        let orphans = self.watch.as_ref().map(|_| self.running(command)).unwrap_or_default();
        let Some((pid, others)) = orphans.split_first() else { return };
        let mut left = format!("{} (pid {pid})", name_of(*pid).unwrap_or_default());
        if !others.is_empty() {
            left += &format!(" and {} more", others.len());
        }
        if !self.were_given_up {
            return header.warn(format!("the command has ended, and {left} is left running"));
        }
        let cure = match self.following {
            Following::Never => "keep it in the foreground",
            _ => "add --duration to follow it",
        };
        header.cannot_judge(format!(
            "{left} outlived the command and this run, and is left running; {cure}, or stop it \
             before the command ends"
        ));
    }
}

impl Watch {
    fn has_seen_enough(&mut self, orphans: &[u32]) -> bool {
        let ticks = |pid: u32| {
            let stat = procfs::process::Process::new(pid as i32).ok()?.stat().ok()?;
            (stat.utime + stat.stime).checked_add_signed(stat.cutime + stat.cstime)
        };
        let cpu_ticks = with_descendants(orphans).into_iter().filter_map(ticks).sum();
        if std::mem::replace(&mut self.cpu_ticks, cpu_ticks) != cpu_ticks {
            self.last_busy = Instant::now();
        }
        self.last_busy.elapsed() >= LONGEST_IDLE || self.since.elapsed() >= LONGEST_FOLLOWED
    }
}

/// An orphan goes to the first thread. Other threads wait for their own children.
fn own_children() -> Vec<u32> {
    children_of_thread(std::process::id(), std::process::id())
}
