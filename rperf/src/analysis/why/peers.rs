//! Which peer a thread waits for, going by the calls on the connections that its process opened.

use rustc_hash::FxHashMap;

use crate::analysis::graph::Graph;
use crate::schema::Site;
use crate::trace::requests::Exchange;
use crate::trace::schedule::Waker;
use crate::trace::{FIRST_TASK, Primitive, Wait};

/// An answer that arrives this near to a wake-up caused it.
const SAME_EVENT_NS: u64 = 200_000;
/// The rest of an answer follows its first bytes within this time, also after a delayed ACK.
const REST_OF_ANSWER_NS: u64 = 250_000_000;

/// A task's wait may be stretched by this much.
const BETWEEN_LOOKS_NS: u64 = 50_000_000;

/// Whether a task waits there for a thread of asyncio's executor.
pub fn is_in_executor(site: &Site) -> bool {
    site.stack.first().is_some_and(|it| it == "to_thread")
}

pub struct Calls<'a> {
    graph: &'a Graph<'a>,
    /// In order of sending.
    by_thread: FxHashMap<u32, Vec<&'a Exchange>>,
    /// In order of their answers.
    by_process: FxHashMap<u32, Vec<&'a Exchange>>,
}

impl<'a> Calls<'a> {
    pub fn new(graph: &'a Graph<'a>) -> Self {
        let (mut by_thread, mut by_process) =
            <(FxHashMap<_, Vec<_>>, FxHashMap<_, Vec<_>>)>::default();
        for call in graph.trace.requests.calls.iter().filter(|call| graph.has(call.sender)) {
            by_thread.entry(call.sender).or_default().push(call);
            by_process.entry(graph.pid(call.sender)).or_default().push(call);
        }
        by_thread.values_mut().for_each(|calls| calls.sort_by_key(|call| call.start));
        by_process.values_mut().for_each(|calls| calls.sort_by_key(|call| call.end));
        Self { graph, by_thread, by_process }
    }

    /// A client library hands its answers over by futures. One is taken to be that of a call which
    /// was answered meanwhile, if it lasts about as long or the program awaits it inside a library.
    pub fn peer_of_future(&self, wait: &Wait) -> Option<u32> {
        (self.graph.trace.resources[wait.point?.resource].type_name == "future").then_some(())?;
        let calls = self.by_process.get(&self.graph.pid(wait.tid))?;
        let next = calls.get(calls.partition_point(|call| call.end < wait.start))?;
        let is_alike = wait.woken - wait.start
            <= next.duration_ns().saturating_mul(2).saturating_add(BETWEEN_LOOKS_NS);
        let (trace, id) = (self.graph.trace, wait.point?.site);
        let site = &trace.sites[id].site;
        let is_in_library = trace.is_in_own_code(id)
            && site.stack.first() != site.function.as_ref()
            && !is_in_executor(site);
        (next.start <= wait.woken && (is_alike || is_in_library)).then_some(next.endpoint)
    }

    /// The index of the peer whose answer ended this wait, or was still due then.
    pub fn awaited_peer(&self, wait: &Wait, primitive: Primitive) -> Option<u32> {
        let answered = || {
            let calls = self.by_process.get(&self.graph.pid(wait.tid))?;
            // A task's wait is known only roughly.
            let from = if wait.tid >= FIRST_TASK {
                wait.start
            } else {
                wait.woken.saturating_sub(SAME_EVENT_NS)
            };
            let next = calls.get(calls.partition_point(|call| call.end < from))?;
            (next.end <= wait.woken + SAME_EVENT_NS && wait.waker != Waker::Timer).then_some(*next)
        };
        let own_last = || {
            let calls = self.by_thread.get(&wait.tid)?;
            let last = calls[..calls.partition_point(|call| call.start <= wait.start)].last()?;
            let is_due = last.end >= wait.woken || wait.start < last.end + REST_OF_ANSWER_NS;
            let is_socket =
                self.graph.trace.resources[wait.point?.resource].name.starts_with("a socket");
            (primitive == Primitive::Stream && is_socket && is_due).then_some(*last)
        };
        own_last().or_else(answered).map(|call| call.endpoint)
    }
}
