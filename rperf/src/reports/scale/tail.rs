//! The end of a command's output, in bounded memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionread, retry_on_intr};

/// A wide pipe and a pause after small reads spare the command a wake-up for each line.
const PIPE_BYTES: usize = 1 << 20;
const SMALL_READ: u64 = 32 << 10;
const PAUSE: Duration = Duration::from_millis(2);

pub struct Tail {
    pipe: PipeReader,
    most_bytes: usize,
    kept: Mutex<VecDeque<u8>>,
}

impl Tail {
    /// It takes in what is written to the file, until all copies of that are closed.
    pub fn start(most_bytes: usize) -> io::Result<(Arc<Self>, File)> {
        let (pipe, writer) = io::pipe()?;
        // A user's limit on pipes may refuse this, which costs only speed.
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_BYTES);
        let tail = Arc::new(Self { pipe, most_bytes, kept: Mutex::default() });
        let follower = tail.clone();
        std::thread::spawn(move || follower.follow());
        Ok((tail, OwnedFd::from(writer).into()))
    }

    fn follow(&self) -> io::Result<()> {
        loop {
            let mut watched = [PollFd::new(&self.pipe, PollFlags::IN)];
            retry_on_intr(|| poll(&mut watched, None))?;
            match self.drain()? {
                0 if watched[0].revents().contains(PollFlags::HUP) => return Ok(()),
                ..SMALL_READ => std::thread::sleep(PAUSE),
                _ => {}
            }
        }
    }

    fn drain(&self) -> io::Result<u64> {
        let mut kept = self.kept.lock().expect("nothing panics under the lock");
        let mut waiting = vec![0; ioctl_fionread(&self.pipe)? as usize];
        (&self.pipe).read_exact(&mut waiting)?;
        io::Write::write_all(&mut *kept, &waiting)?;
        let excess = kept.len().saturating_sub(self.most_bytes);
        kept.drain(..excess);
        Ok(waiting.len() as u64)
    }

    pub fn text(&self) -> io::Result<String> {
        self.drain()?;
        let mut kept = self.kept.lock().expect("nothing panics under the lock");
        Ok(String::from_utf8_lossy(kept.make_contiguous()).replace("\r\n", "\n"))
    }
}
