//! The flags that choose how a stat report is shown.

use super::view::{Layout, View};

#[derive(clap::Args, Clone)]
pub struct LayoutArgs {
    /// perf's separated values, such as -x,
    #[arg(short = 'x', long, value_name = "SEP", value_parser = separator)]
    #[arg(conflicts_with_all = ["format", "json_output"], help_heading = "Output")]
    field_separator: Option<String>,
    /// perf's JSON, an object on each line
    #[arg(short, long, alias = "json", conflicts_with = "format", help_heading = "Output")]
    json_output: bool,
    /// Put commas in large numbers [default]
    #[arg(short = 'B', long, overrides_with = "no_big_num", help_heading = "Output")]
    big_num: bool,
    /// Leave the commas out
    #[arg(long, help_heading = "Output")]
    no_big_num: bool,
}

impl From<LayoutArgs> for View {
    fn from(args: LayoutArgs) -> Self {
        let layout = match args.field_separator {
            Some(separator) => Layout::Separated(separator),
            None if args.json_output => Layout::JsonLines,
            None => Layout::People,
        };
        View { layout, bare_numbers: args.no_big_num, ..View::default() }
    }
}

fn separator(text: &str) -> Result<String, String> {
    match text {
        "" => Err("give a separator, such as -x,".into()),
        "\\t" => Ok("\t".into()),
        _ => Ok(text.into()),
    }
}
