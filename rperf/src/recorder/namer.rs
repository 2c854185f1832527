//! The thread that reads debug info, so that the capture's thread never waits for it.

use std::sync::mpsc::{self, Sender};

use tokio::sync::oneshot;

use crate::symbols::Symbols;

/// As much as a main thread has, since the parsers of debug info recurse.
const STACK_BYTES: usize = 8 << 20;

type Job = Box<dyn FnOnce(&mut Symbols) + Send>;

pub struct Namer(Sender<Job>);

impl Namer {
    /// The thread ends when this is dropped.
    pub fn start() -> std::io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = std::thread::Builder::new().name("rperf-naming".into());
        thread.stack_size(STACK_BYTES).spawn(move || {
            let mut symbols = Symbols::for_this_machine();
            queue.into_iter().for_each(|job| job(&mut symbols));
        })?;
        Ok(Self(jobs))
    }

    /// Jobs run in the order in which they were given.
    pub fn run<T, F>(&self, job: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Symbols) -> T + Send + 'static,
    {
        let (reply, result) = oneshot::channel();
        // If the thread has gone, the job is dropped, which the result shows.
        let _ = self.0.send(Box::new(move |symbols| drop(reply.send(job(symbols)))));
        async { result.await.expect("the naming thread does not panic") }
    }
}
