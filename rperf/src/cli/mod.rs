//! Flags to requests, nothing else.

mod bench;
mod c2c;
mod conditions;
mod diff;
mod doctor;
mod ids;
mod latency;
mod list;
mod lock;
mod lock_capture;
mod manual;
mod output;
mod recording;
mod report;
mod scale;
mod serve;
mod stat;
mod target;
mod top;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::exit::Status;
use crate::text::console;

/// Tells why a program stops scaling across cores, and names the lock, the variable and the line
#[derive(Parser)]
#[command(name = "rperf", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Account for every core that a program could have used, and name what to fix
    Why(Box<why::Args>),
    /// Tell why some requests are slow, down to the line that held them up
    Latency(Box<latency::Args>),
    /// Run a command on 1, 2, 4 and more CPUs, and measure its speedup
    Scale(Box<scale::Args>),
    /// Find the locks that threads wait for, and the code that held them
    Lock(Box<lock::Args>),
    /// Find the cache lines that cores fight over, and tell false sharing from true
    C2c(Box<c2c::Args>),
    /// Count cycles, instructions and other events, and show the ratios between them
    Stat(Box<stat::Args>),
    /// List the events that this machine can count
    List(Box<list::Args>),
    /// Measure the memory system: bandwidth and latency by thread, node and core
    Bench(Box<bench::Args>),
    /// Watch the cores' budget and the worst locks, refreshed each second
    Top(Box<top::Args>),
    /// Export lock contention and lost cores to Prometheus
    Serve(Box<serve::Args>),
    /// Show saved reports again, merged if there are several
    Report(Box<report::Args>),
    /// Compare two saved reports
    Diff(Box<diff::Args>),
    /// List what this machine offers, what each lack costs, and the cure
    Doctor(doctor::Args),
    /// Write the man pages and shell completions
    #[command(hide = true)]
    Manual(Box<manual::Args>),
}

pub fn main() -> ExitCode {
    let status = run().unwrap_or_else(|error| {
        console::note(&format!("{error:#}"));
        Status::of_error(&error)
    });
    ExitCode::from(status.0)
}

fn run() -> Result<Status> {
    let words = ids::with_flags(Cli::command, std::env::args_os().collect());
    match Cli::parse_from(words).command {
        Command::Why(args) => args.run(),
        Command::Latency(args) => args.run(),
        Command::Scale(args) => args.run(),
        Command::Lock(args) => args.run(),
        Command::C2c(args) => args.run(),
        Command::Stat(args) => args.run(),
        Command::List(args) => args.run(),
        Command::Bench(args) => args.run(),
        Command::Top(args) => args.run(),
        Command::Serve(args) => args.run(),
        Command::Report(args) => args.run(),
        Command::Diff(args) => args.run(),
        Command::Doctor(args) => args.run(),
        Command::Manual(args) => args.run(),
    }
}

/// Runs a capture on this thread. With no other threads about, a command can be forked safely.
fn block_on<T>(capture: impl Future<Output = Result<T>>) -> Result<T> {
    // tokio panics if it cannot open what it needs.
    crate::kernel::limits::require_open_files(16)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(capture)
}
