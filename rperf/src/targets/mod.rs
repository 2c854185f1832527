//! What is watched (a command, processes, threads, cgroups or the system), and when that ends.

pub mod cgroup;
mod command_line;
mod ending;
mod family;
mod orphans;
mod scope;
mod spec;
mod ticks;

use std::future::pending;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub use self::command_line::{Arguments, command_line, command_line_of};
use self::ending::Ending;
pub use self::ending::{End, Interrupts};
pub use self::family::{Children, threads_of, with_descendants};
pub use self::orphans::Following;
use self::orphans::Orphans;
pub use self::scope::{Scope, name_of};
pub use self::spec::TargetSpec;
pub use self::ticks::Ticks;
use crate::exit::{Failure, Status, bail_usage};
use crate::kernel::child::{Ended, HeldChild};
use crate::kernel::id_list::{IdList, online_cpus};
use crate::kernel::perf_event::PerfTarget;
use crate::kernel::{limits, user::SudoUser};
use crate::schema::Header;
use crate::text::console;

/// How long a command that was told to stop is waited for.
const GRACE: Duration = Duration::from_secs(5);

pub struct Target {
    pub spec: TargetSpec,
    pub scope: Scope,
    /// Those of `-C`, else all that are online.
    pub cpus: IdList,
    /// In words, for a report's title.
    pub description: String,
    child: Option<HeldChild>,
    ending: Ending,
    /// Set if the command is what is watched.
    orphans: Option<Orphans>,
}

/// How the watched command ended. Without a command, it is done and has no times.
pub struct Finished {
    pub status: Status,
    pub command: Option<Ended>,
}

impl Target {
    /// Checks the request, and forks the command without running it. Needs a tokio runtime.
    /// From here on, SIGINT, SIGTERM and SIGHUP end the measurement instead of the process.
    pub fn prepare(spec: TargetSpec) -> Result<Self> {
        limits::raise_open_files();
        let cpus = chosen_cpus(spec.cpus.as_ref())?;
        let named = Scope::named_in(&spec)?;
        let is_command = named.is_none() && !spec.command.is_empty();
        let orphans = is_command.then(Orphans::adopt).transpose()?;
        let child = fork(&spec)?;
        let scope = match (named, &child) {
            (Some(scope), _) => scope,
            (None, Some(child)) => Scope::Command(child.pid),
            (None, None) => Scope::System,
        };
        let ending = Ending::new(&scope)?;
        let description = scope.describe(&spec);
        Ok(Self { spec, scope, cpus, description, child, ending, orphans })
    }

    /// Has the run go on for the processes that a command leaves behind. With a duration, they are
    /// followed for all of it.
    pub fn follow_orphans(&mut self, following: Following) {
        let has_duration = following == Following::WhileBusy && self.spec.duration.is_some();
        let following = if has_duration { Following::ToTheirEnd } else { following };
        self.orphans.iter_mut().for_each(|orphans| orphans.following = following);
    }

    /// Adds what has become of the target that the run did not see.
    pub fn explain(&self, header: &mut Header) {
        let command = self.child.as_ref().map(|child| child.pid);
        self.orphans.iter().for_each(|orphans| orphans.explain(command, header));
        for cgroup in self.scope.cgroups().iter().filter(|it| it.successor().is_some()) {
            header.cannot_judge(format!(
                "{} was removed and made again, and the new cgroup was not measured; name its parent",
                cgroup.path.display()
            ));
        }
    }

    /// Forks the command anew after `finish`, for another run.
    pub fn again(&mut self) -> Result<()> {
        self.child = fork(&self.spec)?;
        self.orphans.iter_mut().for_each(Orphans::start_again);
        if let (Scope::Command(pid), Some(child)) = (&mut self.scope, &self.child) {
            *pid = child.pid;
        }
        Ok(())
    }

    /// Where to open a perf event so that it sees the target. Events on threads need `inherit`
    /// if [`Scope::follows_children`], and fail with ESRCH for a thread that has just exited.
    /// A ring buffer needs `on_each_cpu`; a plain count does not.
    pub fn places(&self, on_each_cpu: bool) -> Vec<PerfTarget<'_>> {
        self.scope.places(&self.cpus, on_each_cpu || self.spec.cpus.is_some())
    }

    /// Does the part of starting a command that must not be measured.
    pub fn get_ready(&mut self) {
        self.child.iter_mut().for_each(HeldChild::rouse);
    }

    /// Starts the clock and the command. For one that cannot run, the error has a shell's status.
    pub fn start(&mut self) -> Result<()> {
        self.ending.set_deadline(self.spec.duration.map(|duration| Instant::now() + duration));
        let Some(Err(error)) = self.child.as_mut().map(HeldChild::release) else { return Ok(()) };
        let name = self.spec.command[0].to_string_lossy();
        let is_missing = error.kind() == ErrorKind::NotFound;
        Err(Failure {
            status: if is_missing { Status::NOT_FOUND } else { Status::CANNOT_RUN },
            message: format!("cannot run `{name}`: {error}; check its path and permissions"),
        }
        .into())
    }

    /// Waits for the end of the measurement. Safe to cancel, as in a `select!` loop.
    pub async fn ended(&mut self) -> End {
        let command = async {
            let Some(child) = &self.child else { return pending().await };
            let Some(orphans) = &mut self.orphans else { return child.handle.exited().await };
            tokio::select! {
                biased;
                () = child.handle.exited() => {}
                () = orphans.reap(child.pid) => {}
            }
            orphans.follow(child.pid).await;
        };
        self.ending.wait(command).await
    }

    /// Collects the command, after asking it to stop if it still runs.
    pub async fn finish(&mut self) -> Finished {
        let Some(mut child) = self.child.take() else {
            return Finished { status: Status::DONE, command: None };
        };
        if let Some(ended) = child.try_reap() {
            if let Some(orphans) = &mut self.orphans {
                orphans.let_the_dying_go().await;
            }
            let code = ended.status.code().or(ended.status.signal().map(|signal| 128 + signal));
            return Finished { status: Status(code.unwrap_or(1) as u8), command: Some(ended) };
        }
        child.handle.terminate();
        if tokio::time::timeout(GRACE, child.handle.exited()).await.is_err() {
            console::warn(&format!(
                "the command (pid {}) has not stopped on SIGTERM, and is left running",
                child.pid
            ));
        }
        // rperf ended the command, so how it ended is not its failure.
        Finished { status: Status::DONE, command: child.try_reap() }
    }
}

fn fork(spec: &TargetSpec) -> Result<Option<HeldChild>> {
    if spec.command.is_empty() {
        return Ok(None);
    }
    let user = SudoUser::from_env().filter(|_| spec.as_user);
    if spec.as_user && user.is_none() && rustix::process::geteuid().is_root() {
        bail_usage!(
            "--as-user needs sudo to say who called (SUDO_UID is not set); use sudo, or drop the flag"
        );
    }
    HeldChild::fork(&spec.command, user.as_ref(), &spec.launch)
        .map(Some)
        .context("cannot start the command")
}

fn chosen_cpus(wanted: Option<&IdList>) -> Result<IdList> {
    let online = online_cpus()?;
    let Some(wanted) = wanted else { return Ok(online) };
    if wanted.is_empty() {
        bail_usage!("-C names no CPU; choose from {online}");
    }
    if let Some(cpu) = wanted.iter().find(|cpu| !online.contains(cpu)) {
        bail_usage!("CPU {cpu} is not online; choose from {online}");
    }
    Ok(wanted.clone())
}
