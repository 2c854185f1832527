//! `rperf top`, in a tmux server of its own.

use std::path::PathBuf;

use super::*;

struct Tmux {
    program: PathBuf,
    folder: tempfile::TempDir,
}

impl Tmux {
    /// Runs `rperf top FLAGS` in a shell that then says whether the terminal is as it was.
    fn top(flags: &str) -> Result<Self> {
        let tmux = Self { program: needs_program("tmux")?, folder: temp_dir()? };
        let script = format!(
            "before=$(stty -g); sh -c 'echo $$ > pid; exec \"$0\" top -d 200ms {flags}' \"$0\"; code=$?; \
             [ \"$before\" = \"$(stty -g)\" ] && echo \"restored, exit $code\"; read line"
        );
        let mut session = tmux.command("new-session -d -x 110 -y 40 sh -c");
        session.arg(script).arg(rperf_path()).succeed()?;
        Ok(tmux)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["-u", "-f", "/dev/null", "-S", "socket"]).args(arguments.split(' '));
        command.current_dir(&self.folder).env_remove("TMUX");
        command
    }

    fn run(&self, arguments: &str) -> Result<String> {
        Ok(self.command(arguments).succeed()?.stdout)
    }

    fn screen_when(&self, what: &str, shows: impl Fn(&str) -> bool) -> Result<String> {
        let mut screen = String::new();
        let waited = wait_until(what, || {
            screen = self.run("capture-pane -p")?;
            Ok(shows(&screen))
        });
        waited.with_context(|| screen.clone())?;
        Ok(screen)
    }

    fn screen_with(&self, text: &str) -> Result<String> {
        self.screen_when(text, |screen| screen.contains(text))
    }

    fn pid(&self) -> Result<Pid> {
        let pid = fs::read_to_string(self.folder.path().join("pid"))?.trim().parse()?;
        Pid::from_raw(pid).context("no pid")
    }

    fn is_as_new(&self) -> Result<bool> {
        Ok(self.run("display-message -p #{alternate_on}#{cursor_flag}")?.trim() == "01")
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.run("kill-server");
    }
}

/// The name and the `contended` of each row of a lock of `turns`.
fn rows(screen: &str) -> Vec<(&str, &str)> {
    let rows = screen.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let rows =
        rows.filter(|words| words.len() > 4 && words[0].ends_with("_lock") && words[1] == "user");
    rows.map(|words| (words[0], words[4])).collect()
}

e2e!(top_lists_sorts_and_opens_locks);
fn top_lists_sorts_and_opens_locks() -> Result<()> {
    let mut turns = turns()?;
    let tmux = Tmux::top(&format!("--user -p {}", turns.pid()))?;
    tmux.screen_with("No wait for a lock was seen")?;
    tmux.screen_with("█ work")?;
    tmux.run("send-keys t")?;
    rounds(&mut turns, 6)?;
    let (slow, busy) = (("slow_lock", "6"), ("busy_lock", "30"));
    tmux.screen_when("the totals", |screen| rows(screen) == [slow, busy])?;
    tmux.run("send-keys < <")?;
    tmux.screen_when("the order by count", |screen| rows(screen) == [busy, slow])?;

    tmux.run("send-keys Down Enter")?;
    let page = tmux.screen_with("slow_lock (mutex)")?;
    let line = |start: &str| page.lines().find(|line| line.trim().starts_with(start)).unwrap_or("");
    assert!(
        line("held by").contains(" hold ") && line("waited in").contains("take_turn"),
        "{page}"
    );
    assert!(page.contains("ms  ..") && page.contains("####"), "{page}");
    assert!(page.contains("[\\u{1b}[2J\"}\\n\u{fffd}=w]"), "{page}");
    assert!(page.starts_with("Lock contention in \\u{1b}]2;x\\u{7}"), "{page}");
    assert_ne!(tmux.run("display-message -p #{pane_title}")?.trim(), "x");

    tmux.run("send-keys ?")?;
    tmux.screen_with("start the totals anew")?;
    tmux.run("send-keys Left Left t")?;
    tmux.screen_with("No wait for a lock was seen")?;
    tmux.run("resize-window -x 70 -y 60")?;
    tmux.screen_when("the keys at the foot", |screen| {
        screen.lines().nth(59).is_some_and(|l| l.contains("quit"))
    })?;
    tmux.run("resize-window -x 110 -y 60")?;
    tmux.run("send-keys q")?;
    assert!(tmux.screen_with("restored, exit 0")?.contains("slow_lock (mutex)"));
    Ok(())
}

e2e!(top_restores_the_terminal_however_it_ends);
fn top_restores_the_terminal_however_it_ends() -> Result<()> {
    type Ending = fn(&Tmux, &Running) -> Result<()>;
    let endings: [Ending; 5] = [
        |tmux, _| tmux.run("send-keys C-c").map(drop),
        |tmux, _| Ok(kill_process(tmux.pid()?, Signal::TERM)?),
        |tmux, _| Ok(kill_process(tmux.pid()?, Signal::HUP)?),
        |tmux, _| Ok(kill_process(tmux.pid()?, Signal::QUIT)?),
        |_, target| target.signal(libc::SIGKILL),
    ];
    for end in endings {
        let turns = turns()?;
        let tmux = Tmux::top(&format!("--kernel -p {}", turns.pid()))?;
        tmux.screen_with("q quit")?;
        assert!(!tmux.is_as_new()?);
        end(&tmux, &turns)?;
        tmux.screen_with("restored, exit 0")?;
        assert!(tmux.is_as_new()?);
    }
    Ok(())
}

e2e!(top_can_be_suspended_and_ends_with_its_terminal);
fn top_can_be_suspended_and_ends_with_its_terminal() -> Result<()> {
    let turns = turns()?;
    let tmux = Tmux::top(&format!("--kernel -p {}", turns.pid()))?;
    tmux.screen_with("q quit")?;
    let pid = tmux.pid()?;
    let state = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
        stat.rsplit(") ").next()?.chars().next()
    };
    tmux.run("send-keys C-z")?;
    wait_until("the stop", || Ok(state() == Some('T') && tmux.is_as_new()?))?;
    kill_process(pid, Signal::CONT)?;
    tmux.screen_with("q quit")?;
    tmux.run("kill-server")?;
    wait_until("rperf's exit", || Ok(matches!(state(), None | Some('Z'))))
}

e2e!(top_without_a_terminal_names_the_alternative);
fn top_without_a_terminal_names_the_alternative() -> Result<()> {
    let run = rperf("top").run()?.exited_with(2)?;
    assert!(run.stderr.contains("rperf lock") && run.stdout.is_empty(), "{run}");
    Ok(())
}
