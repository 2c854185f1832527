//! Puts the uprobes into one process, and takes them out. The kernel does that too if rperf dies.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeLink, UProbeScope};
use rperf_common::go::GoArguments;

use crate::kernel::bpf::with_program;
use crate::kernel::btf::Btf;
use crate::probes::Config;
use crate::process::files::RegularFile;
use crate::runtimes::go::probe_sites::ProbeSites;

/// Room for three times the events that a process may send at once.
const RING_BYTES: u32 = 4 << 20;

pub fn configure(config: &mut Config, btf: &Btf) -> Result<()> {
    let at = |register: &str| btf.required_offset(&format!("pt_regs.{register}"));
    let arguments: GoArguments = match cfg!(target_arch = "x86_64") {
        true => [at("ax")?, at("bx")?, at("cx")?, at("r14")?],
        false => at("regs").map(|first| [0, 1, 2, 28].map(|number| first + 8 * number))?,
    };
    config.set_global("GO_ARGUMENTS", &arguments);
    config.set_length("GO_EVENTS", RING_BYTES);
    Ok(())
}

pub struct Uprobes {
    pid: u32,
    /// The very file in which the sites were found, whatever its path leads to by now.
    file: Arc<RegularFile>,
    sites: ProbeSites,
    links: Vec<UProbeLink>,
    detaching: Vec<JoinHandle<()>>,
}

impl Uprobes {
    pub fn new(pid: u32, file: Arc<RegularFile>, sites: ProbeSites) -> Self {
        Self { pid, file, sites, links: Vec::new(), detaching: Vec::new() }
    }

    pub fn attach(&mut self, ebpf: &mut Ebpf) -> Result<()> {
        ensure!(self.file.is_unchanged(), "its binary has changed");
        let path = format!("/proc/self/fd/{}", self.file.as_fd().as_raw_fd());
        let scope = UProbeScope::OneProcess(self.pid.try_into()?);
        // In this order, no sleep is seen whose end is not.
        for (name, offset) in
            [("rperf_go_wake", self.sites.ready), ("rperf_go_sleep", self.sites.queue)]
        {
            let link = with_program(ebpf, name, |program: &mut UProbe| {
                if program.fd().is_err() {
                    program.load()?;
                }
                let link = program.attach(offset, &path, scope)?;
                program.take_link(link)
            });
            self.links.push(link.context("uprobes need CONFIG_UPROBE_EVENTS and CAP_SYS_ADMIN")?);
        }
        Ok(())
    }

    /// On other threads, since the kernel waits for RCU grace periods.
    pub fn detach(&mut self) {
        let close =
            |link| thread::Builder::new().name("rperf-detach".into()).spawn(move || drop(link));
        self.detaching.retain(|thread| !thread.is_finished());
        self.detaching.extend(self.links.drain(..).flat_map(close));
    }

    pub fn are_gone(&self) -> bool {
        self.links.is_empty() && self.detaching.iter().all(JoinHandle::is_finished)
    }
}

impl Drop for Uprobes {
    fn drop(&mut self) {
        self.detach();
    }
}
