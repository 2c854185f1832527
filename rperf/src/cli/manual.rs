//! `rperf manual`: man pages and shell completions, made from the flags' own help.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::output::caller;
use crate::exit::Status;
use crate::kernel::folder::{Access, Located};

/// Where each shell looks, under a folder such as /usr/share.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/rperf"),
    (Shell::Fish, "fish/vendor_completions.d/rperf.fish"),
    (Shell::Zsh, "zsh/vendor-completions/_rperf"),
];

#[derive(clap::Args)]
pub struct Args {
    /// The data folder to write under, such as /usr/local/share or ~/.local/share
    folder: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<Status> {
        self.write().with_context(|| format!("cannot write under {}", self.folder.display()))?;
        Ok(Status::DONE)
    }

    fn write(&self) -> Result<()> {
        let mut command = Cli::command().disable_help_subcommand(true);
        command.build();
        self.write_pages(&command)?;
        for (shell, path) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rperf", &mut script);
            self.write_file(path, &script)?;
        }
        Ok(())
    }

    /// One for the command, and one for each command below it.
    fn write_pages(&self, command: &clap::Command) -> Result<()> {
        let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render(&mut text)?;
        self.write_file(&format!("man/man1/{}", page.get_filename()), &text)?;
        let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
        shown.try_for_each(|command| self.write_pages(command))
    }

    fn write_file(&self, path: &str, contents: &[u8]) -> Result<()> {
        let access = Access { caller: caller(), owner: None, mode: 0o644, makes_folders: true };
        match access.locate(&self.folder.join(path))? {
            Located::Regular(slot) => Ok(slot.replace(contents).map(drop)?),
            Located::Special(_) => bail!("{path} is there already, and is no regular file"),
        }
    }
}
