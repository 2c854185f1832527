//! End-to-end tests: the real binary, on a real kernel, against workloads with known answers.

mod c2c;
mod export;
mod go;
mod harness;
mod install;
mod jvm;
mod live;
mod lock;
mod names;
mod numa;
mod perfdata;
mod python;
mod runtime_stress;
mod saved;
mod scale;
mod servers;
mod stat;
mod stress;
mod sudo;
mod user_lock;
mod why;

fn main() -> std::process::ExitCode {
    rperf_tests::run_tests()
}
