//! Requests and calls on sockets.

mod address;
mod exchanges;
mod options;
mod tables;

use std::time::Duration;

use anyhow::Result;
use aya::programs::Iter;
use rperf_common::sockets::{ExchangeRecord, ListenerRecord, role};
use rustc_hash::FxHashMap;
use tokio::time::{Instant, timeout_at};

use self::exchanges::Exchanges;
pub use self::options::{Options, can_observe};
use self::tables::{KnownEndpoint, Tables, shared_tally};
use crate::kernel::{self, bpf};
use crate::probes::Ring;
use crate::process::comm::comm_text;
use crate::recorder::{Due, Session, Source};
use crate::trace::requests::{Exchange, Listener, Peer, Requests, Totals};
use crate::tracer::source::{Addition, Opened, TraceSource};

const ITERATOR: &str = "rperf_open_sockets";
const DRAIN_EVERY: Duration = Duration::from_millis(50);
/// Listing the machine's open files may take one part in this many of the time.
const LISTING_SHARE: u32 = 200;
/// By then a command has mostly opened its listeners.
const SECOND_LISTING_AFTER: Duration = Duration::from_millis(200);

struct Sockets {
    is_observed: bool,
    ring: Ring,
    tables: Tables,
    exchanges: Exchanges,
    /// Those of every process, by key.
    listeners: FxHashMap<u64, ListenerRecord>,
    /// How many peers there were at the last listing. `None` until the second.
    peers_listed: Option<u64>,
    next_listing: Instant,
    next_drain: Instant,
    /// Once the window has closed, the exchanges that were open then.
    stopped: Option<Vec<(u32, Exchange)>>,
}

/// The probes must have been loaded with the options.
pub fn open(session: &mut Session, _: &Options) -> Opened {
    let probes = session.probes()?;
    let is_observed = can_observe(probes.btf()?);
    let types = probes.btf()?.with_only(["bpf_iter_task_file"])?;
    bpf::with_program(&mut probes.ebpf, ITERATOR, |it: &mut Iter| it.load("task_file", &types))?;
    for (program, tracepoint) in options::PROGRAMS.iter().filter(|_| is_observed) {
        bpf::attach_raw(&mut probes.ebpf, program, tracepoint)?;
    }
    let mut sockets = Sockets {
        is_observed,
        tables: Tables::open(&probes.ebpf)?,
        ring: Ring::take(&mut probes.ebpf, "EXCHANGES")?,
        exchanges: Exchanges::default(),
        listeners: FxHashMap::default(),
        peers_listed: None,
        next_listing: Instant::now(),
        next_drain: Instant::now(),
        stopped: None,
    };
    sockets.list_files(session)?;
    Ok(Some(Box::new(sockets)))
}

impl Sockets {
    fn list_files(&mut self, session: &mut Session) -> Result<()> {
        let began = Instant::now();
        self.tables.forget_listing();
        let found = bpf::iterate::<ListenerRecord>(&mut session.probes()?.ebpf, ITERATOR)?;
        // A listener that has closed still names its endpoint.
        let used = Vec::from_iter(self.tables.endpoints().map(|it| it.address.listener_key));
        self.listeners.retain(|key, _| used.contains(key));
        // Of the processes that share a listener, the oldest is mostly listed first.
        self.listeners.extend(found.iter().rev().map(|it| (it.address.listener_key, *it)));
        self.next_listing = began + began.elapsed() * LISTING_SHARE;
        Ok(())
    }

    fn open_exchanges(&mut self, session: &mut Session, must_list: bool) -> Vec<(u32, Exchange)> {
        let end = kernel::now();
        let is_listed =
            (must_list || Instant::now() >= self.next_listing) && self.list_files(session).is_ok();
        if self.is_observed { self.tables.open_exchanges(end, is_listed) } else { Vec::new() }
    }

    fn drain_ring(&mut self) {
        self.ring.drain(|record| {
            if let Ok(record) = bytemuck::try_from_bytes::<ExchangeRecord>(record) {
                self.exchanges.add(record);
            }
        });
    }

    /// Adds an endpoint to its list, and returns its index there.
    fn add_endpoint(&mut self, requests: &mut Requests, endpoint: &KnownEndpoint) -> u32 {
        let totals = endpoint.tally.map(|it| self.tables.take_totals(it)).unwrap_or_default();
        let listener = self.listeners.get(&endpoint.address.listener_key);
        if endpoint.role == role::SERVER {
            let own = listener.filter(|it| it.is_target != 0);
            let own = own.map_or(&endpoint.address, |it| &it.address);
            requests.listeners.push(Listener { address: address::text(own, role::SERVER), totals });
            return requests.listeners.len() as u32 - 1;
        }
        let local = listener.filter(|it| it.pid != 0 && address::is_local(&endpoint.address));
        requests.peers.push(Peer {
            address: address::text(&endpoint.address, role::CLIENT),
            pid: local.map(|it| it.pid),
            process: local.map(|it| comm_text(it.comm)),
            totals,
        });
        requests.peers.len() as u32 - 1
    }
}

impl Source for Sockets {
    fn start(&mut self, _: &mut Session) -> Result<()> {
        self.next_listing = self.next_listing.max(Instant::now() + SECOND_LISTING_AFTER);
        Ok(())
    }

    fn due(&self) -> Due<'_> {
        Box::pin(async { drop(timeout_at(self.next_drain, self.ring.wanted()).await) })
    }

    fn drain(&mut self, session: &mut Session) {
        self.next_drain = Instant::now() + DRAIN_EVERY;
        self.drain_ring();
        self.exchanges.limit(kernel::now());
        self.tables.set_thinning(self.exchanges.thinning);
        // A new peer's process is looked for while it still runs.
        let peers = Some(self.tables.endpoints_in_use(role::CLIENT));
        let is_due = self.peers_listed != peers && Instant::now() >= self.next_listing;
        if is_due && self.stopped.is_none() && self.list_files(session).is_ok() {
            self.peers_listed = peers;
        }
    }

    fn stop(&mut self, session: &mut Session) {
        self.stopped = Some(self.open_exchanges(session, true));
    }
}

impl TraceSource for Sockets {
    fn take(&mut self, session: &mut Session, _: Duration) -> Result<Addition> {
        // An exchange that ends in between is then seen twice, and never missed.
        let open = self.stopped.clone().unwrap_or_else(|| self.open_exchanges(session, false));
        self.drain_ring();
        let (mut lists, thinning) = self.exchanges.take();
        self.tables.set_thinning(self.exchanges.thinning);
        for (role, exchange) in open {
            lists[role as usize].push(exchange);
        }
        let mut requests =
            Requests { is_observed: self.is_observed, thinning, ..Requests::default() };
        let mut indexes = FxHashMap::default();
        for endpoint in Vec::from_iter(self.tables.endpoints()) {
            indexes.insert(endpoint.slot, self.add_endpoint(&mut requests, &endpoint));
        }
        for (role, list) in [role::SERVER, role::CLIENT].into_iter().zip(&mut lists) {
            let totals = self.tables.take_totals(shared_tally(role));
            let lacks_endpoint = list.iter().any(|it| !indexes.contains_key(&it.endpoint));
            let others = (totals.count > 0 || lacks_endpoint)
                .then(|| add_others(&mut requests, role, totals));
            for exchange in list.iter_mut() {
                exchange.endpoint =
                    indexes.get(&exchange.endpoint).copied().or(others).unwrap_or(0);
            }
        }
        let losses = self.tables.take_losses();
        Ok(Box::new(move |builder| {
            let (trace, [served, calls]) = (&mut builder.trace, lists);
            let window = &trace.schedule.window;
            let [served, calls] = [served, calls].map(|mut list| {
                list.retain(|it| it.end > window.start && it.start < window.end);
                list.sort_unstable_by_key(|it| (it.start, it.connection, it.is_open));
                list.dedup_by_key(|it| (it.start, it.connection));
                for open in list.iter_mut().filter(|it| it.is_open) {
                    open.end = window.end;
                }
                list
            });
            trace.requests = Requests { served, calls, ..requests };
            losses.into_iter().for_each(|(cause, count)| trace.header.lose(cause, count));
        }))
    }
}

/// Adds the entry for the endpoints that the probes had no room for, and returns its index.
fn add_others(requests: &mut Requests, role: u32, totals: Totals) -> u32 {
    if role == role::SERVER {
        requests.listeners.push(Listener { address: "other listeners".into(), totals });
        return requests.listeners.len() as u32 - 1;
    }
    requests.peers.push(Peer { address: "other peers".into(), totals, ..Peer::default() });
    requests.peers.len() as u32 - 1
}
