//! The flags that choose the view of each kind of saved report.

use clap::ArgAction;

use crate::cli::output::OutputArgs;
use crate::output::compare::gate::Gated;
use crate::output::export::Export;
use crate::output::saved::Saved;
use crate::reports::bench;
use crate::reports::bench::cores::CoreLatency;
use crate::reports::bench::matrix::Matrix;
use crate::reports::bench::suite::Suite;
use crate::reports::{c2c, lock, stat};

/// A kind of report, and the flags that choose its view.
pub trait Reopened: Saved + Export + Gated {
    type Flags: clap::Args;

    fn view(flags: Self::Flags, output: &mut OutputArgs) -> Self::View;

    /// Why the report cannot be shown in that way, if it cannot.
    fn check(&self, _view: &Self::View) -> Result<(), String> {
        Ok(())
    }
}

impl Reopened for lock::Report {
    type Flags = crate::cli::lock_view::ViewArgs;

    fn view(flags: Self::Flags, _: &mut OutputArgs) -> Self::View {
        flags.into()
    }

    fn check(&self, view: &Self::View) -> Result<(), String> {
        view.check(self)
    }
}

impl Reopened for c2c::report::Report {
    type Flags = crate::cli::c2c::ViewArgs;

    fn view(flags: Self::Flags, _: &mut OutputArgs) -> Self::View {
        flags.into()
    }
}

impl Reopened for stat::Report {
    type Flags = crate::cli::stat::LayoutArgs;

    fn view(flags: Self::Flags, _: &mut OutputArgs) -> stat::View {
        flags.view()
    }
}

#[derive(clap::Args)]
pub struct BandwidthFlags {
    /// Show more; twice shows each thread
    #[arg(short = 'd', long = "show_details", alias = "show-details", action = ArgAction::Count)]
    details: u8,
    /// Show only the figures
    #[arg(short, long)]
    quiet: bool,
}

impl BandwidthFlags {
    pub fn view(self, output: &mut OutputArgs) -> bench::table::View {
        let perf = output.take_perf_format();
        bench::table::View { details: self.details, quiet: self.quiet, perf }
    }
}

impl Reopened for bench::report::Report {
    type Flags = BandwidthFlags;

    fn view(flags: BandwidthFlags, output: &mut OutputArgs) -> Self::View {
        flags.view(output)
    }
}

impl Reopened for Suite {
    type Flags = BandwidthFlags;

    fn view(flags: BandwidthFlags, output: &mut OutputArgs) -> Self::View {
        flags.view(output)
    }
}

#[derive(clap::Args)]
pub struct NoFlags {}

impl Reopened for Matrix {
    type Flags = NoFlags;

    fn view(_: NoFlags, _: &mut OutputArgs) {}
}

impl Reopened for CoreLatency {
    type Flags = NoFlags;

    fn view(_: NoFlags, _: &mut OutputArgs) {}
}
