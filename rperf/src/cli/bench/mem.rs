//! The flags of `rperf bench numa mem`, which are perf's.

use std::time::Duration;

use anyhow::Result;

use crate::cli::output::OutputArgs;
use crate::exit::{Status, bail_usage};
use crate::output::destination::Stream;
use crate::output::values;
use crate::reports::bench;
use crate::reports::bench::bindings::Bindings;
use crate::reports::bench::flags::View;
use crate::reports::bench::loops::{Access, Kernel, Stores};
use crate::reports::bench::plan::Request;
use crate::reports::bench::{Machine, suite};

#[derive(clap::Args)]
#[group(id = "mem")]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    work: WorkArgs,
    #[command(flatten)]
    access: AccessArgs,
    /// Stop after this long, such as 5 or 500ms; 0 is no limit [default: 5]
    #[arg(short = 's', long = "nr_secs", aliases = ["nr-secs", "duration"], value_parser = values::duration)]
    time: Option<Duration>,
    /// avx512, avx2, neon, portable, or scalar for perf's loop and defaults [default: the fastest]
    #[arg(long, value_parser = values::word::<Kernel>)]
    kernel: Option<Kernel>,
    /// Run a suite that is cut to fit this machine
    #[arg(short, long, conflicts_with_all = ["WorkArgs", "AccessArgs"])]
    all: bool,
    #[command(flatten)]
    view: View,
    /// Start measuring when all threads are ready (always on)
    #[arg(short = 'S', long, alias = "serialize_startup")]
    serialize_startup: bool,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
struct WorkArgs {
    /// Processes [default: 1]
    #[arg(short = 'p', long = "nr_proc", alias = "nr-proc", value_name = "N", value_parser = count)]
    processes: Option<usize>,
    /// Threads in each process [default: 1, or without a size one for each CPU]
    #[arg(short = 't', long = "nr_threads", alias = "nr-threads", value_name = "N", value_parser = count)]
    threads: Option<usize>,
    /// Memory that all processes share, in MiB or with a unit: 512M, 2GiB
    #[arg(short = 'G', long = "mb_global", alias = "mb-global", value_name = "SIZE", value_parser = size)]
    global: Option<u64>,
    /// Memory for each process
    #[arg(short = 'P', long = "mb_proc", alias = "mb-proc", value_name = "SIZE", value_parser = size)]
    process: Option<u64>,
    /// Memory for each thread [default without a size: well beyond the cache]
    #[arg(short = 'T', long = "mb_thread", alias = "mb-thread", value_name = "SIZE", value_parser = size)]
    thread: Option<u64>,
    /// The part of -P that each loop visits again, under the process's lock
    #[arg(short = 'L', long = "mb_proc_locked", alias = "mb-proc-locked", value_name = "SIZE", value_parser = size)]
    locked: Option<u64>,
    /// Stop after this many loops, if -s has not run out before
    #[arg(short = 'l', long = "nr_loops", alias = "nr-loops", value_name = "N", value_parser = count)]
    loops: Option<usize>,
    /// Sleep in each loop, under the process's lock: microseconds, or a time with a unit
    #[arg(short = 'u', long, value_name = "TIME", value_parser = microseconds)]
    usleep: Option<Duration>,
    /// Go backwards on every other loop
    #[arg(short = 'B', long = "data_backwards", alias = "data-backwards")]
    backwards: bool,
    #[arg(
        long = "no-data_backwards",
        alias = "no-data-backwards",
        hide = true,
        overrides_with = "backwards"
    )]
    no_backwards: bool,
    /// Jump to a random place after each 8 KiB
    #[arg(short = 'r', long = "data_rand_walk", alias = "data-rand-walk")]
    random_walk: bool,
    #[arg(
        long = "no-data_rand_walk",
        alias = "no-data-rand-walk",
        hide = true,
        overrides_with = "random_walk"
    )]
    no_random_walk: bool,
    /// cached or non-temporal, for -W and -Z [default: whichever wins a short trial]
    #[arg(long, value_parser = values::word::<Stores>)]
    stores: Option<Stores>,
    /// Fill the memory with zeros first
    #[arg(short = 'z', long = "init_zero", aliases = ["init-zero", "no-init_random"])]
    init_zero: bool,
    /// Fill the memory with words that all differ first [default]
    #[arg(short = 'I', long = "init_random", alias = "init-random", conflicts_with = "init_zero")]
    init_random: bool,
    /// Allocate all memory on the first node
    #[arg(short = '0', long = "init_cpu0", alias = "init-cpu0")]
    init_cpu0: bool,
    /// Throw the first thread to the far side of the machine this often
    #[arg(short = 'x', long = "perturb_secs", alias = "perturb-secs", value_name = "TIME", value_parser = values::duration)]
    perturb: Option<Duration>,
    /// Transparent huge pages: 1 asks for them, -1 refuses them, 0 leaves it to the system [default: 1]
    #[arg(short = 'H', long, value_name = "N", allow_negative_numbers = true, value_parser = |text: &str| text.trim().parse::<i32>())]
    thp: Option<i32>,
    /// A CPU for each thread in turn: 0,2-5; 0-8#4 steps; 0x3 repeats; 8_4 is any of four from 8
    #[arg(short = 'C', long, value_name = "LIST", value_parser = Bindings::cpus)]
    cpus: Option<Bindings>,
    /// A memory node for each thread in turn, written like -C
    #[arg(short = 'M', long, value_name = "LIST", value_parser = Bindings::nodes)]
    memnodes: Option<Bindings>,
    /// Show how the threads of each process gather on one node
    #[arg(short = 'c', long = "show_convergence", alias = "show-convergence")]
    show_convergence: bool,
    /// Stop once they have, and show how long that took
    #[arg(short = 'm', long = "measure_convergence", alias = "measure-convergence")]
    measure_convergence: bool,
}

#[derive(clap::Args)]
pub struct AccessArgs {
    /// Only read; with -W, read and write
    #[arg(short = 'R', long = "data_reads", alias = "data-reads")]
    reads: bool,
    #[arg(long = "no-data_reads", alias = "no-data-reads", hide = true, overrides_with = "reads")]
    no_reads: bool,
    /// Only write; with -R, read and write
    #[arg(short = 'W', long = "data_writes", alias = "data-writes")]
    writes: bool,
    #[arg(
        long = "no-data_writes",
        alias = "no-data-writes",
        hide = true,
        overrides_with = "writes"
    )]
    no_writes: bool,
    /// Only write zeros
    #[arg(short = 'Z', long = "data_zero_memset", alias = "data-zero-memset")]
    zero: bool,
}

impl AccessArgs {
    pub fn access(&self) -> Result<Option<Access>> {
        Ok(match (self.reads || self.no_writes, self.writes || self.no_reads) {
            _ if self.zero => Some(Access::Zero),
            _ if self.no_reads && self.no_writes => {
                bail_usage!("without reads and writes there is nothing to measure")
            }
            (true, true) => Some(Access::ReadWrite),
            (true, false) => Some(Access::Read),
            (false, true) => Some(Access::Write),
            (false, false) => None,
        })
    }
}

impl Args {
    pub fn run(self) -> Result<Status> {
        let work = self.work;
        let switch = |on: bool, off: bool| (on || off).then_some(on);
        let request = Request {
            processes: work.processes,
            threads: work.threads,
            global: work.global,
            process: work.process,
            locked: work.locked.unwrap_or(0),
            thread: work.thread,
            loops: work.loops.map(|loops| loops as u64),
            time: self.time,
            sleep: work.usleep.unwrap_or_default(),
            access: self.access.access()?.unwrap_or(Access::ReadWrite),
            backwards: switch(work.backwards, work.no_backwards),
            random_walk: switch(work.random_walk, work.no_random_walk),
            kernel: self.kernel,
            stores: work.stores,
            thp: work.thp,
            init_zero: work.init_zero,
            init_on_first_node: work.init_cpu0,
            perturb_every: work.perturb.filter(|every| !every.is_zero()),
            cpus: work.cpus.unwrap_or_default(),
            nodes: work.memnodes.unwrap_or_default(),
            show_convergence: work.show_convergence,
            stop_at_convergence: work.measure_convergence,
        };
        let view = self.view;
        if self.all {
            let mut outlet = self.output.open(Stream::Stdout)?;
            outlet.deliver(&suite::measure(&request, &Machine::prepare()?, view.quiet)?, &view)
        } else {
            let mut outlet = self.output.open(Stream::Stdout)?;
            outlet.deliver(&bench::measure(request, &Machine::prepare()?, view.quiet)?, &view)
        }
    }
}

pub fn count(text: &str) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| "give a whole number above zero".into())
}

/// In whole words. As in perf, a bare number is in MiB, and MB means MiB.
pub fn size(text: &str) -> Result<u64, String> {
    let units = parse_size::Config::new().with_binary().with_default_factor(1 << 20);
    let text = text.trim();
    let text = if text.starts_with('.') { format!("0{text}") } else { text.into() };
    match units.parse_size(text) {
        Ok(bytes @ (0 | 8..=0x00ff_ffff_ffff_ffff)) => Ok(bytes & !7),
        _ => Err("give a size in MiB, or with a unit, such as 1024, 512M or 2GiB".into()),
    }
}

fn microseconds(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<u32>() {
        Ok(count) => Ok(Duration::from_micros(count.into())),
        Err(_) => values::duration_with_unit(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_of_a_size_agree() {
        for text in ["512", " 512 ", "512M", "512 mb", "512MiB", "0.5G", ".5GiB", "524288k"] {
            assert_eq!(size(text), Ok(512 << 20), "{text}");
        }
        for text in ["", "-1", "lots", "1,5", "nan", "1e30", "3B", "99E"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
