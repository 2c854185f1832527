//! Requests that the target served, and calls that it made, as its sockets show them.

use rperf_common::scheduler::spans_grid;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::sources::locks::histogram::Histogram;

/// The shortest that Linux delays an ACK for.
pub const DELAYED_ACK_NS: u64 = 40_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Requests {
    /// Whether sockets were watched. If not, the lack of requests tells nothing.
    pub is_observed: bool,
    pub listeners: Vec<Listener>,
    pub peers: Vec<Peer>,
    pub thinning: Thinning,
    /// In order of arrival, and as far as `thinning` keeps them.
    #[serde(skip)]
    pub served: Vec<Exchange>,
    /// On connections that the target opened, likewise.
    #[serde(skip)]
    pub calls: Vec<Exchange>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listener {
    /// Such as `0.0.0.0:80`, or a unix socket's path.
    pub address: String,
    pub totals: Totals,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub address: String,
    /// Its process, if that is on this machine.
    pub pid: Option<u32>,
    pub process: Option<String>,
    pub totals: Totals,
}

/// Of all the exchanges that ended, whether or not they are in the lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    pub histogram: Histogram,
    /// Messages that came before the last had its answer, as in HTTP/2.
    pub overlaps: u64,
    /// Sends long after a reply, with no new request.
    pub pushes: u64,
    /// Exchanges in which Nagle's rule held back a later write.
    pub held_by_nagle: u64,
    /// How often a new connection filled the accept queue.
    pub accept_queue_filled: u64,
    /// The packets that were dropped while it was full.
    pub accept_queue_drops: u64,
}

impl Totals {
    pub fn merge(&mut self, other: &Self) {
        let add = |ours: &mut u64, theirs: u64| *ours = ours.saturating_add(theirs);
        add(&mut self.count, other.count);
        add(&mut self.total_ns, other.total_ns);
        add(&mut self.overlaps, other.overlaps);
        add(&mut self.pushes, other.pushes);
        add(&mut self.held_by_nagle, other.held_by_nagle);
        add(&mut self.accept_queue_filled, other.accept_queue_filled);
        add(&mut self.accept_queue_drops, other.accept_queue_drops);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.histogram.merge(&other.histogram);
    }

    /// A bucket's middle may lie beyond the longest.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        self.histogram.percentile(percent).map(|ns| ns.min(self.max_ns))
    }
}

impl Requests {
    /// Those whose clients waited for the rest of the reply until their own delayed ACK. A client
    /// that came back sooner was not kept waiting.
    pub fn held_by_nagle(&self) -> impl Iterator<Item = &Exchange> {
        let mut last = FxHashMap::default();
        self.served.iter().filter_map(move |request| {
            let before: &Exchange = last.insert(request.connection, request)?;
            let is_late = request.start.saturating_sub(before.end) >= DELAYED_ACK_NS;
            (before.is_split_under_nagle && is_late).then_some(before)
        })
    }
}

/// Which exchanges are kept: those that contain a point of a grid in time, and the slow ones. So
/// all that were in flight at a point are known. The default keeps everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thinning {
    /// The grid's points are the multiples of two to this power.
    pub grid_shift: u32,
    pub slow_ns: u64,
}

impl Thinning {
    pub fn keeps(&self, exchange: &Exchange) -> bool {
        exchange.duration_ns() >= self.slow_ns
            || spans_grid(exchange.start, exchange.end, self.grid_shift.into())
    }

    /// How many exchanges a kept one stands for. The weights of those that contain an instant add
    /// up to an estimate of how many were in flight then.
    pub fn weight(&self, exchange: &Exchange) -> f64 {
        match exchange.duration_ns() {
            ns if ns >= self.slow_ns || exchange.is_open => 1.0,
            ns => (f64::from(self.grid_shift.min(63)).exp2() / ns.max(1) as f64).max(1.0),
        }
    }
}

/// A request from its arrival to its reply, or a call from its sending to its answer.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Exchange {
    /// The index of its listener or peer.
    pub endpoint: u32,
    /// Equal for the exchanges of one connection.
    pub connection: u64,
    /// It may lie before the window.
    pub start: u64,
    /// The window's end, if it was still open then.
    pub end: u64,
    /// When the target first read the request or the answer, and on which thread. Zero if never.
    pub read_at: u64,
    pub reader: u32,
    /// The thread that sent the reply or the call. Zero if none did.
    pub sender: u32,
    /// The target wrote to the connection more than once in this exchange, and Nagle's rule held a
    /// later write back. A request still ends at the first.
    pub is_split_under_nagle: bool,
    /// It arrived while its connection was in the accept queue.
    pub was_unaccepted: bool,
    /// It had no answer when the window ended. If it was read, it may need none.
    pub is_open: bool,
}

impl Exchange {
    pub fn duration_ns(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}
