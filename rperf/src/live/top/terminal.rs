//! The terminal, which is taken over and then given back as it was.

use std::future::poll_fn;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;

use anyhow::Result;
use ratatui::crossterm::{cursor, execute, terminal};
use ratatui::{DefaultTerminal, Frame};
use rustix::process::{Signal as Number, getpid, kill_process};
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::keys::{self, Key};
use crate::exit::bail_usage;
use crate::kernel::readable;

/// The signals that would leave the terminal raw, and what is done instead. `Target` has those
/// that end any run.
const SIGNALS: [(i32, Key); 7] = [
    (libc::SIGQUIT, Key::Quit),
    (libc::SIGUSR1, Key::Quit),
    (libc::SIGUSR2, Key::Quit),
    (libc::SIGALRM, Key::Quit),
    (libc::SIGXCPU, Key::Quit),
    (libc::SIGTSTP, Key::Suspend),
    (libc::SIGWINCH, Key::Redraw),
];

pub struct Terminal {
    /// Never dropped: its drop panics when the terminal has hung up.
    screen: std::mem::ManuallyDrop<DefaultTerminal>,
    input: AsyncFd<OwnedFd>,
    signals: Vec<(Signal, Key)>,
}

impl Terminal {
    pub fn check() -> Result<()> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            bail_usage!(
                "top needs a terminal; for a script or a file, use `rperf lock --interval 1`"
            );
        }
        Ok(())
    }

    /// Also installs a panic hook that gives the terminal back.
    pub fn take() -> Result<Self> {
        let listen = |(number, key)| Ok((signal(SignalKind::from_raw(number))?, key));
        let signals = SIGNALS.into_iter().map(listen).collect::<io::Result<_>>()?;
        let input = readable(io::stdin().as_fd().try_clone_to_owned()?)?;
        let screen = ratatui::try_init().inspect_err(|_| give_back())?;
        crate::process::silence_contained_panics();
        Ok(Self { screen: std::mem::ManuallyDrop::new(screen), input, signals })
    }

    pub fn draw(&mut self, page: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.screen.draw(page).map(drop)
    }

    /// Makes the next draw start from a blank screen, over whatever another program has written.
    pub fn forget_screen(&mut self) -> io::Result<()> {
        let size = self.screen.size()?;
        self.screen.resize(size.into())
    }

    /// Stops this process until the shell continues it.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back();
        kill_process(getpid(), Number::STOP)?;
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), terminal::EnterAlternateScreen)?;
        self.forget_screen()
    }

    /// The next keys. Safe to cancel.
    pub async fn keys(&mut self) -> Vec<Key> {
        let signalled = poll_fn(|context| {
            let mut signals = self.signals.iter_mut();
            let key = signals
                .find_map(|(signal, key)| signal.poll_recv(context).is_ready().then_some(*key));
            key.map_or(Poll::Pending, Poll::Ready)
        });
        tokio::select! {
            key = signalled => vec![key],
            bytes = typed(&self.input) => bytes.map_or(vec![Key::Quit], |bytes| keys::parse(&bytes)),
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn give_back() {
    // A terminal that has hung up needs no restoring.
    let _ = ratatui::try_restore();
    let _ = execute!(io::stdout(), cursor::Show);
}

/// An error means that the terminal has hung up. crossterm's own reader would spin on that, and
/// would block the capture in the middle of an escape sequence.
async fn typed(input: &AsyncFd<OwnedFd>) -> io::Result<Vec<u8>> {
    loop {
        let mut ready = input.readable().await?;
        // The descriptor is shared with the shell, so it must stay blocking: read only what is there.
        let mut bytes = vec![0; rustix::io::ioctl_fionread(input.get_ref())? as usize];
        if !bytes.is_empty() {
            let length = rustix::io::read(input.get_ref(), &mut bytes[..])?;
            bytes.truncate(length);
            return Ok(bytes);
        }
        if ready.ready().is_read_closed() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        ready.clear_ready();
    }
}
