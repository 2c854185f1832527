//! The flags that choose how a bandwidth report is shown.

#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct View {
    /// Show more; twice shows each thread
    #[arg(short = 'd', long = "show_details", alias = "show-details", action = clap::ArgAction::Count)]
    pub details: u8,
    /// Show only the figures
    #[arg(short, long)]
    pub quiet: bool,
}
