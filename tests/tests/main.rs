//! End-to-end tests: the real binary, on a real kernel, against workloads with known answers.

mod c2c;
mod export;
mod gates;
mod go;
mod harness;
mod install;
mod jvm;
mod latency;
mod live;
mod lock;
mod names;
mod numa;
mod perfdata;
mod python;
mod runtime_stress;
mod saved;
mod scale;
mod schedule;
mod script_tasks;
mod servers;
mod stat;
mod stress;
mod sudo;
mod targets;
mod tasks;
mod timeline;
mod user_lock;
mod why;

fn main() -> std::process::ExitCode {
    rperf_tests::run_tests()
}
