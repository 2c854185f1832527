//! The kinds of report. Each owns its model, analysis, table, page and findings.

pub mod bench;
pub mod c2c;
pub mod latency;
pub mod lock;
pub mod scale;
pub mod stat;
pub mod why;

use crate::output::Report;

/// Something that is made once for each kind of report, such as the way to reopen it.
pub trait PerKind {
    fn of<R: Report>() -> Self;
}

/// Every kind that can be reopened, compared and gated.
pub fn all<T: PerKind>() -> Vec<T> {
    vec![
        T::of::<why::Report>(),
        T::of::<latency::Report>(),
        T::of::<lock::Report>(),
        T::of::<c2c::report::Report>(),
        T::of::<scale::Report>(),
        T::of::<stat::Report>(),
        T::of::<bench::report::Report>(),
        T::of::<bench::suite::Suite>(),
        T::of::<bench::matrix::Matrix>(),
        T::of::<bench::cores::CoreLatency>(),
    ]
}
