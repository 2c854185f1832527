//! rperf tells why a program stops scaling across cores. Its interface is the command line and
//! the reports' JSON; this library only holds the program.

mod analysis;
mod cache;
mod cli;
mod decode;
mod doctor;
mod exit;
mod kernel;
mod live;
mod output;
mod probes;
mod process;
mod recorder;
mod reports;
mod runtimes;
mod schema;
mod sources;
mod symbols;
mod targets;
mod text;
mod trace;
mod tracer;

/// Runs the command that the process's arguments name, and returns its exit code.
pub fn main() -> std::process::ExitCode {
    process::silence_contained_panics();
    cli::main()
}

/// The same cases in every run of a property test.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |asked| asked.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
