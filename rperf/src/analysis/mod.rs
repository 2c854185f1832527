//! Pure functions of a trace, which all reports share.

pub mod graph;
pub mod latency;
pub mod locks;
pub mod rollup;
#[cfg(test)]
mod simulator;
pub mod turns;
pub mod why;

pub use self::why::why;

#[cfg(test)]
fn saved_trace(name: &str) -> crate::trace::Trace {
    let path = format!("{}/../tests/fixtures/traces/{name}.trace", env!("CARGO_MANIFEST_DIR"));
    crate::trace::file::decode(std::fs::File::open(path).unwrap()).unwrap()
}
