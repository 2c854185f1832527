//! Reads of another process's memory and mappings, which cannot hang rperf.
//!
//! Such a read takes the process's `mmap_lock`, and may fault a page in. Either can block for ever,
//! deaf to every signal that rperf handles. So a helper thread reads, and is abandoned if it sticks.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(2);
/// With this many helpers stuck, the cause is not one process, and nothing more is read.
const MOST_STUCK: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Helpers {
    ready: Option<(Sender<Job>, JoinHandle<()>)>,
    /// By the process that each was reading.
    stuck: Vec<(u32, JoinHandle<()>)>,
    last_unresponsive: Option<u32>,
}

thread_local!(static HELPERS: RefCell<Helpers> = RefCell::default());

/// Runs `read`, which may block on process `pid`. `None` if it does, or an earlier one still does.
pub fn guarded<T: Send + 'static>(
    pid: u32,
    read: impl FnOnce() -> Option<T> + Send + 'static,
) -> Option<T> {
    HELPERS.with_borrow_mut(|helpers| {
        helpers.stuck.retain(|(_, helper)| !helper.is_finished());
        if helpers.stuck.len() >= MOST_STUCK || helpers.stuck.iter().any(|(id, _)| *id == pid) {
            return None;
        }
        let (jobs, helper) = helpers.ready.take().or_else(start_helper)?;
        let (reply, result) = mpsc::sync_channel(1);
        jobs.send(Box::new(move || drop(reply.send(read())))).ok()?;
        let Ok(result) = result.recv_timeout(PATIENCE) else {
            helpers.stuck.push((pid, helper));
            helpers.last_unresponsive = Some(pid);
            return None;
        };
        helpers.ready = Some((jobs, helper));
        result
    })
}

fn start_helper() -> Option<(Sender<Job>, JoinHandle<()>)> {
    let (jobs, queue) = mpsc::channel::<Job>();
    let work = move || queue.into_iter().for_each(|job| job());
    Some((jobs, thread::Builder::new().name("rperf-memory".into()).spawn(work).ok()?))
}

/// A process on which one of this thread's reads has blocked.
pub fn unresponsive() -> Option<u32> {
    HELPERS.with_borrow(|helpers| helpers.last_unresponsive)
}

/// Up to `length` bytes at `address`. It goes through a thread, since the first may have exited.
pub fn read(pid: u32, tid: u32, address: u64, length: usize) -> Option<Vec<u8>> {
    guarded(pid, move || {
        let mut bytes = vec![0; length];
        let memory = File::open(format!("/proc/{tid}/mem")).ok()?;
        let length = memory.read_at(&mut bytes, address).ok()?;
        bytes.truncate(length);
        Some(bytes)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_read_costs_only_its_own_process() {
        let (release, released) = mpsc::channel::<()>();
        assert_eq!(guarded(1, move || released.recv().ok()), None);
        assert_eq!((guarded(1, || Some(())), unresponsive()), (None, Some(1)));
        let (pid, word) = (std::process::id(), *b"rperf");
        assert_eq!(read(pid, pid, word.as_ptr() as u64, word.len()).unwrap(), word);
        drop(release);
    }
}
