//! Reads the socket probes' tables.

use anyhow::Result;
use aya::Ebpf;
use rperf_common::histogram::BUCKETS;
use rperf_common::scheduler::Bucket;
use rperf_common::sockets::*;

use crate::kernel::mapped_array::MappedArray;
use crate::trace::requests::{Exchange, Thinning, Totals};

/// The sums of a tally over all CPUs.
#[derive(Clone)]
struct Sums {
    total_ns: u64,
    events: [u32; EVENTS],
    histogram: [u32; BUCKETS],
}

const NO_SUMS: Sums = Sums { total_ns: 0, events: [0; EVENTS], histogram: [0; BUCKETS] };

pub struct Tables {
    keys: MappedArray<Bucket>,
    connections: MappedArray<Connection>,
    endpoints: MappedArray<Endpoint>,
    tallies: MappedArray<Tally>,
    cpus: MappedArray<SocketCpu>,
    /// As they were last read.
    sums: Vec<Sums>,
    losses: [u64; 2],
}

pub struct KnownEndpoint {
    pub slot: u32,
    pub role: u32,
    pub address: SocketAddress,
    /// `None` if it has none to itself.
    pub tally: Option<u32>,
}

/// The tally of the endpoints that have none of their own.
pub fn shared_tally(role: u32) -> u32 {
    (role + 1) * TALLIES - 1
}

impl Tables {
    pub fn open(ebpf: &Ebpf) -> Result<Self> {
        Ok(Self {
            keys: MappedArray::open(ebpf, "CONNECTION_KEYS")?,
            connections: MappedArray::open(ebpf, "CONNECTIONS")?,
            endpoints: MappedArray::open(ebpf, "SOCKET_ENDPOINTS")?,
            tallies: MappedArray::open(ebpf, "SOCKET_TALLIES")?,
            cpus: MappedArray::open(ebpf, "SOCKET_CPUS")?,
            sums: vec![NO_SUMS; 2 * TALLIES as usize],
            losses: [0; 2],
        })
    }

    pub fn set_thinning(&self, thinning: Thinning) {
        // A store would take the line from its CPU even if it changed nothing.
        let wanted = (u64::from(thinning.grid_shift), thinning.slow_ns);
        for cpu in self.cpus.iter().filter(|it| (it.grid_shift.get(), it.slow_ns.get()) != wanted) {
            cpu.grid_shift.set(wanted.0);
            cpu.slow_ns.set(wanted.1);
        }
    }

    /// Of each role, how many endpoints have had a connection.
    pub fn endpoints_in_use(&self, role: u32) -> u64 {
        self.cpus[0].tallies_taken[role as usize].get()
    }

    pub fn endpoints(&self) -> impl Iterator<Item = KnownEndpoint> {
        let known = |(endpoint, slot): (&Endpoint, u32)| {
            let (address, role) = (endpoint.address.get(), slot / (ENDPOINTS / 2));
            let number = (endpoint.tally.get() as u32).checked_sub(1);
            let tally = number.filter(|it| *it < TALLIES - 1).map(|it| role * TALLIES + it);
            (address.family != 0).then_some(KnownEndpoint { slot, role, address, tally })
        };
        self.endpoints.iter().zip(0..).filter_map(known)
    }

    /// What a tally has gained since it was last taken.
    pub fn take_totals(&mut self, index: u32) -> Totals {
        let (mut sums, mut max_ns) = (NO_SUMS, 0);
        for tally in self.tallies.iter().skip(index as usize).step_by(2 * TALLIES as usize) {
            sums.total_ns = sums.total_ns.wrapping_add(tally.total_ns.get());
            let counts = tally.events.iter().chain(&tally.histogram);
            for (sum, count) in sums.events.iter_mut().chain(&mut sums.histogram).zip(counts) {
                *sum = sum.wrapping_add(count.get());
            }
            max_ns = max_ns.max(tally.max_ns.get());
            tally.max_ns.set(0);
        }
        let before = std::mem::replace(&mut self.sums[index as usize], sums.clone());
        let gained = |event: Event| {
            u64::from(sums.events[event as usize].wrapping_sub(before.events[event as usize]))
        };
        let mut totals = Totals {
            total_ns: sums.total_ns.wrapping_sub(before.total_ns),
            overlaps: gained(Event::Overlap),
            pushes: gained(Event::Push),
            held_by_nagle: gained(Event::HeldByNagle),
            accept_queue_filled: gained(Event::AcceptQueueFilled),
            accept_queue_drops: gained(Event::AcceptQueueDrop),
            ..Totals::default()
        };
        for (bucket, (now, before)) in sums.histogram.iter().zip(before.histogram).enumerate() {
            let count = u64::from(now.wrapping_sub(before));
            totals.histogram.add_to_bucket(bucket, count);
            totals.count += count;
        }
        // The longest may have ended between the reading and the reset.
        totals.max_ns = totals.histogram.0.last().map_or(0, |last| max_ns.max(last.min_ns));
        totals
    }

    /// What was lost since the last call, by cause.
    pub fn take_losses(&mut self) -> [(&'static str, u64); 2] {
        let ring_full = self.cpus.iter().map(|cpu| cpu.ring_full.get()).sum();
        let table_full = self.cpus.iter().map(|cpu| cpu.table_full.get()).sum();
        let before = std::mem::replace(&mut self.losses, [ring_full, table_full]);
        [
            ("request_records", ring_full - before[0]),
            ("requests_table_full", table_full - before[1]),
        ]
    }

    fn connections(&self) -> impl Iterator<Item = (u32, &Connection)> {
        let keys = self.keys.iter().flat_map(|bucket| &bucket.0);
        let slots = keys.zip(0..).filter(|(key, _)| key.get() != 0);
        slots.filter_map(|(_, slot)| Some((slot, self.connections.get(slot as usize)?)))
    }

    pub fn forget_listing(&self) {
        self.connections().for_each(|(_, connection)| connection.listed.set(listed::NO));
    }

    /// The exchanges that have begun and not ended, each with its role. `is_listed` says that the
    /// open files have just been listed, which alone shows that a unix socket still exists.
    pub fn open_exchanges(&self, end: u64, is_listed: bool) -> Vec<(u32, Exchange)> {
        let open = |(slot, it): (u32, &Connection)| {
            let (kind, marks, listed) = (it.kind.get(), it.marks.get(), it.listed.get());
            let (role, started, thread) =
                (kind & kind::CLIENT, it.started_at.get(), it.thread.get());
            let was_unaccepted = marks & mark::UNACCEPTED != 0;
            let exists = if is_listed { listed != listed::NO } else { kind & kind::UNIX == 0 };
            let is_unread = role == role::SERVER
                && ((is_listed && listed == listed::UNREAD)
                    || (was_unaccepted && it.used_at.get() == 0 && it.inode.get() == 0));
            let mut exchange = Exchange {
                endpoint: it.endpoint.get(),
                connection: it.id(slot),
                start: started,
                end,
                is_split_under_nagle: started != 0 && marks & mark::HELD != 0,
                was_unaccepted,
                is_open: true,
                ..Exchange::default()
            };
            match role {
                _ if kind & kind::LISTENING != 0 || marks & mark::FOREIGN != 0 => return None,
                _ if started == 0 && is_unread => exchange.start = it.arrived_at.get(),
                _ if !exists => return None,
                role::SERVER => (exchange.read_at, exchange.reader) = (it.read_at.get(), thread),
                _ => exchange.sender = thread,
            }
            (1..end).contains(&exchange.start).then_some((role, exchange))
        };
        self.connections().filter_map(open).collect()
    }
}
