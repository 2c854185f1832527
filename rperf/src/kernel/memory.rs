//! Reads of another process's memory and mappings, which cannot hang rperf.
//!
//! Such a read takes the process's `mmap_lock`, and may fault a page in. Either can block for ever,
//! deaf to every signal that rperf handles. So a helper thread reads, and is abandoned if it sticks.
//! One that only lacks a CPU is waited for longer, since giving up would cost the report its names.

use std::cell::RefCell;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// A helper that sleeps from one look to the next is stuck. The rings hold more than two of these.
const LOOK_EVERY: Duration = Duration::from_millis(40);
const MOST_LOOKS: u32 = 50;
/// With this many helpers stuck, the cause is not one process, and nothing more is read.
const MOST_STUCK: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

struct Helper {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
    /// Its `status` in `/proc`.
    status: PathBuf,
}

#[derive(Default)]
struct Helpers {
    ready: Option<Helper>,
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
        let helper = helpers.ready.take().or_else(start_helper)?;
        let (reply, result) = mpsc::sync_channel(1);
        helper.jobs.send(Box::new(move || drop(reply.send(read())))).ok()?;
        let Some(result) = wait_unless_stuck(&result, &helper.status) else {
            helpers.stuck.push((pid, helper.thread));
            helpers.last_unresponsive = Some(pid);
            return None;
        };
        helpers.ready = Some(helper);
        result
    })
}

fn wait_unless_stuck<T>(result: &Receiver<T>, status: &Path) -> Option<T> {
    let mut last_sleep = None;
    for _ in 0..MOST_LOOKS {
        match result.recv_timeout(LOOK_EVERY) {
            Err(RecvTimeoutError::Timeout) => {}
            done => return done.ok(),
        }
        let sleep = current_sleep(status);
        if sleep.is_some() && sleep == last_sleep {
            break;
        }
        last_sleep = sleep;
    }
    result.try_recv().ok()
}

/// The number of the sleep that a thread is in. `None` if it runs or is ready to.
fn current_sleep(status: &Path) -> Option<u64> {
    let status = fs::read_to_string(status).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    field("State:").filter(|state| !state.starts_with('R'))?;
    field("voluntary_ctxt_switches:")?.parse().ok()
}

fn start_helper() -> Option<Helper> {
    let ((jobs, queue), (tell, told)) = (mpsc::channel::<Job>(), mpsc::sync_channel(1));
    let work = move || {
        _ = tell.send(fs::canonicalize("/proc/thread-self/status").unwrap_or_default());
        queue.into_iter().for_each(|job| job());
    };
    let thread = thread::Builder::new().name("rperf-memory".into()).spawn(work).ok()?;
    Some(Helper { jobs, thread, status: told.recv().ok()? })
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

    #[test]
    fn a_read_that_is_only_slow_is_waited_for() {
        let slow = || {
            let start = std::time::Instant::now();
            while start.elapsed() < 4 * LOOK_EVERY {}
            Some(())
        };
        assert_eq!(guarded(1, slow), Some(()));
    }
}
