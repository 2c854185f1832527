//! `rperf doctor`: what this machine offers, what each lack costs, and the cure.

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;

use crate::kernel::btf::Btf;
use crate::kernel::kallsyms::Kallsyms;
use crate::kernel::pmu::tracefs::Tracefs;
use crate::kernel::{bpf, topology::Topology};
use crate::output::style::Style;
use crate::sources::locks::blind_spots;
use crate::sources::memory::{hardware, software};
use crate::sources::{locks, sockets};
use crate::text::paragraph;
use crate::text::units::counted;

#[derive(Serialize)]
pub struct Checkup {
    schema: &'static str,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    available: bool,
    /// What was found, or why nothing was.
    detail: String,
    cost: Option<&'static str>,
    cure: Option<&'static str>,
}

fn check(
    name: &'static str,
    found: Result<impl ToString>,
    cost: &'static str,
    cure: &'static str,
) -> Check {
    let available = found.is_ok();
    let detail = found.map_or_else(|error| format!("{error:#}"), |detail| detail.to_string());
    Check {
        name,
        available,
        detail,
        cost: (!available).then_some(cost),
        cure: (!available).then_some(cure),
    }
}

fn provided(is_there: bool, yes: &'static str, no: &str) -> Result<&'static str> {
    ensure!(is_there, "{no}");
    Ok(yes)
}

/// Needs a tokio runtime.
pub fn examine() -> Checkup {
    let types = Btf::read();
    let btf = || types.as_ref().map_err(|_| anyhow!("unknown without BTF"));
    let tracepoint = |name: &'static str| {
        btf().and_then(|btf| provided(btf.has_tracepoint(name), name, &format!("no {name}")))
    };
    let symbols = Kallsyms::read().unwrap_or_default();
    let checks = vec![
        check(
            "privileges",
            provided(bpf::is_privileged(), "may load eBPF programs", "not root"),
            "lock and c2c cannot run, and stat counts only what perf_event_paranoid allows",
            "use sudo, or grant CAP_BPF and CAP_PERFMON",
        ),
        check(
            "BTF",
            types
                .as_ref()
                .map(|_| "the kernel describes its types")
                .map_err(|error| anyhow!("{error:#}")),
            "lock and c2c cannot run",
            "use a kernel built with CONFIG_DEBUG_INFO_BTF, as the distributions' are",
        ),
        check(
            "lock tracepoints",
            tracepoint("contention_begin"),
            "lock sees none of the kernel's locks",
            "use Linux 5.19 or later",
        ),
        check(
            "release tracepoint",
            tracepoint("contended_release"),
            "a kernel lock's holder has no stack, and is known only for mutexes and write-held rwsems",
            "use a kernel that has it, as 7.3 does",
        ),
        check(
            "spinlock events",
            btf().and_then(|btf| {
                provided(
                    !blind_spots::are_spinlocks_silent(btf),
                    "queued spinlocks",
                    "no paravirtual spinlocks",
                )
            }),
            "lock sees none of the kernel's spinlocks in this virtual machine",
            "have the hypervisor offer paravirtual spinlocks, to a kernel built with CONFIG_PARAVIRT_SPINLOCKS",
        ),
        check(
            "futex tracepoints",
            Tracefs::open().and_then(|tracefs| {
                provided(
                    tracefs.id("syscalls", "sys_enter_futex").is_some(),
                    "sys_enter_futex",
                    "none",
                )
            }),
            "lock sees no user-space locks",
            "run as root, on a kernel built with CONFIG_FTRACE_SYSCALLS",
        ),
        check(
            "socket tracepoints",
            btf().and_then(|btf| {
                provided(sockets::can_observe(btf), "sk_data_ready", "no sk_data_ready")
            }),
            "latency and why see no requests, and latency shows only the stalls of threads",
            "use Linux 6.3 or later",
        ),
        check(
            "fentry",
            locks::try_acquisitions().map(|()| "fentry and fexit programs attach"),
            "lock --acquired has nothing to show",
            "run as root, on a kernel that has CONFIG_FUNCTION_TRACER and no policy against them",
        ),
        check(
            "PMU",
            crate::sources::counters::probe_pmu()
                .map(|()| "counts cycles")
                .map_err(|why| anyhow!(why)),
            "no cycles, instructions or cache misses in stat, lock or c2c",
            "use bare metal, or a virtual machine whose PMU is turned on",
        ),
        check(
            "memory sampling",
            hardware::facility(),
            "c2c uses its software engine, which shows no latencies or HITMs",
            "use bare metal with Intel PEBS or AMD IBS",
        ),
        check(
            "watchpoints",
            software::time_a_hit()
                .map(|_| "a hardware watchpoint can be set")
                .context("none can be set"),
            "c2c's software engine may miss plain stores and rare writers",
            "run as root, and end any debugger that holds the debug registers",
        ),
        check(
            "kernel symbols",
            provided(
                !symbols.is_empty(),
                "/proc/kallsyms has addresses",
                "/proc/kallsyms hides its addresses",
            ),
            "the kernel's functions and locks have no names",
            "run as root, with kernel.kptr_restrict at most 1",
        ),
        check(
            "kernel variables",
            provided(
                symbols.has_variables(),
                "/proc/kallsyms has data symbols",
                "no data symbols in /proc/kallsyms",
            ),
            "a static kernel lock is called after the function that takes it",
            "use a kernel built with CONFIG_KALLSYMS_ALL",
        ),
        check(
            "NUMA",
            several_nodes(),
            "bench numa has no remote memory to measure",
            "none is needed",
        ),
    ];
    Checkup { schema: "rperf.doctor/1", checks }
}

fn several_nodes() -> Result<String> {
    let nodes = Topology::read()?.nodes.len() as u64;
    ensure!(nodes > 1, "{}", counted(nodes, "node"));
    Ok(counted(nodes, "node"))
}

impl Checkup {
    pub fn text(&self, style: Style) -> String {
        const MARGIN: usize = 25;
        let entry = |check: &Check| {
            let answer = if check.available { "yes".into() } else { style.bold("no ") };
            let advice = [("cost", check.cost), ("cure", check.cure)].into_iter();
            let sentences = [check.detail.clone()]
                .into_iter()
                .chain(advice.filter_map(|(label, text)| Some(format!("{label}: {}", text?))));
            let lines: String =
                sentences.map(|sentence| paragraph(&sentence, style.width - MARGIN)).collect();
            format!(
                "{:<20}{answer}  {}\n",
                check.name,
                lines.trim_end().replace('\n', &format!("\n{:MARGIN$}", ""))
            )
        };
        self.checks.iter().map(entry).collect()
    }
}
