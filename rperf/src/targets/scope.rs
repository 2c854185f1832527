//! Whose activity is measured.

use std::fs;
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::cgroup::Cgroup;
use super::family::{Children, Family, ids_in, threads_of};
use super::spec::TargetSpec;
use crate::exit::bail_usage;
use crate::kernel::id_list::IdList;
use crate::kernel::perf_event::PerfTarget;
use crate::text::paths::file_name;
use crate::text::units::counted;

pub enum Scope {
    System,
    /// The process that will exec the command, with its children.
    Command(u32),
    Processes(Family),
    Threads(Vec<u32>),
    Cgroups(Vec<Cgroup>),
}

impl Scope {
    /// The scope that flags name. Beside one of these, a command only sets how long to watch.
    pub(super) fn named_in(spec: &TargetSpec) -> Result<Option<Self>> {
        let flags =
            [("-p", &spec.pids), ("--tid", &spec.tids)].map(|(flag, ids)| (flag, !ids.is_empty()));
        let flags = flags.into_iter().chain([("-G", !spec.cgroups.is_empty())]);
        // perf wants -a beside -G, so the two do not conflict.
        let flags = flags.chain([("-a", spec.all && spec.cgroups.is_empty())]);
        if let [first, second, ..] =
            flags.filter(|flag| flag.1).map(|flag| flag.0).collect::<Vec<_>>()[..]
        {
            bail_usage!("{first} and {second} name different targets; give one of them");
        }
        let unique = |ids: &[u32]| ids.iter().copied().collect::<IdList>().to_vec();
        for id in spec.pids.iter().chain(&spec.tids) {
            match process_of(*id) {
                None => bail!("no process or thread has the id {id}; look it up with ps"),
                Some(pid) if pid != *id && spec.pids.contains(id) => {
                    bail_usage!("{id} is a thread of process {pid}; use -p {pid} or --tid {id}")
                }
                Some(_) => {}
            }
        }
        Ok(if !spec.pids.is_empty() {
            Some(Self::Processes(Family { named: unique(&spec.pids), children: spec.children }))
        } else if !spec.tids.is_empty() {
            Some(Self::Threads(unique(&spec.tids)))
        } else if !spec.cgroups.is_empty() {
            Some(Self::Cgroups(
                spec.cgroups.iter().map(|name| Cgroup::open(name)).collect::<Result<_>>()?,
            ))
        } else {
            // As in perf, -C without a process means everything on those CPUs.
            (spec.all || spec.cpus.is_some()).then_some(Self::System)
        })
    }

    /// Whether new threads, and unless [`Self::excludes_children`] new processes, join it.
    pub fn follows_children(&self) -> bool {
        matches!(self, Self::Command(_) | Self::Processes(_))
    }

    /// Inherited perf events then need `inherit_thread`.
    pub fn excludes_children(&self) -> bool {
        matches!(self, Self::Processes(family) if family.children == Children::None)
    }

    pub fn cgroups(&self) -> &[Cgroup] {
        if let Self::Cgroups(cgroups) = self { cgroups } else { &[] }
    }

    /// Moves on to each cgroup that has taken the name of a watched one. Returns their paths.
    pub fn move_to_successors(&mut self) -> Vec<PathBuf> {
        let Self::Cgroups(cgroups) = self else { return Vec::new() };
        let move_on = |cgroup: &mut Cgroup| {
            cgroup.folder = cgroup.successor()?;
            Some(cgroup.path.clone())
        };
        cgroups.iter_mut().filter_map(move_on).collect()
    }

    /// The threads that are in the scope now. The system's are not listed.
    pub fn threads(&self) -> Vec<u32> {
        match self {
            Self::System => Vec::new(),
            Self::Command(pid) => vec![*pid],
            Self::Processes(family) => {
                family.processes().into_iter().flat_map(threads_of).collect()
            }
            Self::Threads(tids) => tids.clone(),
            Self::Cgroups(cgroups) => cgroups.iter().flat_map(Cgroup::threads).collect(),
        }
    }

    /// The processes that have a thread in the scope now.
    pub fn processes(&self) -> Vec<u32> {
        match self {
            Self::System => ids_in("/proc"),
            Self::Processes(family) => family.processes(),
            _ => self.threads().into_iter().filter_map(process_of).collect::<IdList>().to_vec(),
        }
    }

    pub(super) fn places<'a>(&'a self, cpus: &[u32], on_each_cpu: bool) -> Vec<PerfTarget<'a>> {
        let each_cpu = || cpus.iter().copied();
        match self {
            Self::System => each_cpu().map(PerfTarget::Cpu).collect(),
            Self::Cgroups(cgroups) => (cgroups.iter())
                .flat_map(|cgroup| {
                    each_cpu().map(|cpu| PerfTarget::Cgroup { folder: cgroup.folder.as_fd(), cpu })
                })
                .collect(),
            _ if on_each_cpu => (self.threads().into_iter())
                .flat_map(|tid| {
                    each_cpu().map(move |cpu| PerfTarget::Thread { tid, cpu: Some(cpu) })
                })
                .collect(),
            _ => self
                .threads()
                .into_iter()
                .map(|tid| PerfTarget::Thread { tid, cpu: None })
                .collect(),
        }
    }

    pub(super) fn describe(&self, spec: &TargetSpec) -> String {
        let named = |ids: &[u32], kind: &str| match ids {
            [id] => format!("{} ({kind} {id})", name_of(*id).unwrap_or_default()),
            _ => {
                format!("{kind}s {}", ids.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
            }
        };
        let scope = match self {
            Self::System => "the whole system".into(),
            Self::Command(pid) => {
                format!("{} (pid {pid})", file_name(&spec.command[0].to_string_lossy()))
            }
            Self::Processes(family) => match family.processes().len() - family.named.len() {
                0 => named(&family.named, "pid"),
                more => format!(
                    "{} and {}",
                    named(&family.named, "pid"),
                    counted(more as u64, "descendant")
                ),
            },
            Self::Threads(tids) => named(tids, "tid"),
            Self::Cgroups(_) => format!("cgroup {}", spec.cgroups.join(",")),
        };
        match &spec.cpus {
            Some(cpus) => format!("{scope} on CPU {cpus}"),
            None => scope,
        }
    }
}

/// A thread's name, while it lives.
pub fn name_of(tid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into_owned())
}

pub fn process_of(tid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}
