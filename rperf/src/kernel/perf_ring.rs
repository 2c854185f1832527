//! The ring buffers that perf events write their records to.

use std::collections::BTreeMap;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{PERF_FORMAT_LOST, perf_event_attr, perf_event_mmap_page};
use rustix::event::{Timespec, epoll};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use tokio::io::unix::AsyncFd;

use super::id_list::online_cpus;
use super::perf_event::{PerfEvent, PerfTarget};
use super::record::RawRecord;

/// One event's ring. The kernel never overwrites unread records: it counts them as lost.
pub struct Ring {
    map: MmapRaw,
    size: usize,
}

impl Ring {
    /// `pages` must be a power of two.
    pub fn map(event: &PerfEvent, pages: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let map = MmapOptions::new().len((pages + 1) * page).map_raw(event)?;
        Ok(Self { map, size: pages * page })
    }

    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned word in the first page, which lives as long as
        // `self`, and which the kernel too reads and writes whole.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// Appends the unread records to `records`, and gives their room back to the kernel.
    pub fn read(&mut self, records: &mut Vec<u8>) {
        let head = self.control_word(offset_of!(perf_event_mmap_page, data_head));
        let tail = self.control_word(offset_of!(perf_event_mmap_page, data_tail));
        let (from, to) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let length = (to.wrapping_sub(from) as usize).min(self.size);
        let start = from as usize % self.size;
        let before_wrap = length.min(self.size - start);
        for (offset, length) in [(start, before_wrap), (0, length - before_wrap)] {
            // SAFETY: the range lies in the data pages, between the tail and the head, where the
            // kernel does not write until the tail has moved.
            records.extend_from_slice(unsafe {
                let data = self.map.as_ptr().add(self.map.len() - self.size);
                std::slice::from_raw_parts(data.add(offset), length)
            });
        }
        tail.store(to, Ordering::Release);
    }
}

/// Any number of events, with one ring for each CPU. Needs a tokio runtime.
pub struct Rings {
    pages: usize,
    rings: BTreeMap<u32, (Ring, usize)>,
    events: Vec<PerfEvent>,
    /// An event whose thread has exited stays "hung up" for ever, which would keep the runtime
    /// awake. Behind an edge-triggered epoll it is seen once.
    wakeups: AsyncFd<OwnedFd>,
    records: Vec<u8>,
}

impl Rings {
    /// Rings of `pages` pages, a power of two; smaller if the limit on locked memory demands it.
    pub fn new(pages: usize) -> io::Result<Self> {
        let wakeups = super::readable(epoll::create(epoll::CreateFlags::CLOEXEC)?)?;
        let pages = pages.min(Allowance::read().map_or(pages, Allowance::pages_for_a_ring));
        Ok(Self { pages, rings: BTreeMap::new(), events: Vec::new(), wakeups, records: Vec::new() })
    }

    /// Adds an event that was opened on `cpu`. All must use the same clock.
    pub fn add(&mut self, event: PerfEvent, cpu: u32) -> io::Result<()> {
        if let Some((_, owner)) = self.rings.get(&cpu) {
            event.redirect_to(&self.events[*owner])?;
        } else {
            let ring = self.map(&event)?;
            self.rings.insert(cpu, (ring, self.events.len()));
        }
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(self.wakeups.get_ref(), &event, epoll::EventData::new_u64(0), flags)?;
        self.events.push(event);
        Ok(())
    }

    fn map(&mut self, event: &PerfEvent) -> io::Result<Ring> {
        loop {
            match Ring::map(event, self.pages) {
                Err(error) if self.pages > 4 && is_memory_limit(&error) => self.pages /= 2,
                result => return result,
            }
        }
    }

    pub fn events(&self) -> &[PerfEvent] {
        &self.events
    }

    /// Opens an event that can be asked for [`Rings::dropped`], where the kernel allows it.
    pub fn open_event(
        attr: &perf_event_attr,
        place: PerfTarget,
        leader: Option<&PerfEvent>,
    ) -> io::Result<PerfEvent> {
        let counting = perf_event_attr { read_format: PERF_FORMAT_LOST.into(), ..*attr };
        PerfEvent::open(&counting, place, leader).or_else(|_| PerfEvent::open(attr, place, leader))
    }

    /// The id in the records of `event`, and of the events that threads inherit from it.
    pub fn id_of(event: &PerfEvent) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is a perf event, and the call writes one word to `id`.
        match unsafe { perf_event_open_sys::ioctls::ID(event.as_raw_fd(), &mut id) } {
            0 => Ok(id),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// How many records did not fit, or zero before Linux 6.0. A ring tells of its losses only in
    /// front of its next record, which may never come.
    pub fn dropped(&self) -> u64 {
        let of = |event: &PerfEvent| {
            let mut count_and_lost = [0; 2];
            event.read(&mut count_and_lost).map_or(0, |_| count_and_lost[1])
        };
        self.events.iter().map(of).sum()
    }

    /// Waits until a ring has passed its event's wake-up mark, by default half. Safe to cancel.
    pub async fn readable(&self) {
        if let Ok(mut ready) = self.wakeups.readable().await {
            ready.clear_ready();
            let mut seen = Vec::with_capacity(self.events.len().max(1));
            let seen = rustix::buffer::spare_capacity(&mut seen);
            // Only rearms the edge: every ring is drained, whichever woke.
            let _ = epoll::wait(self.wakeups.get_ref(), seen, Some(&Timespec::default()));
        }
    }

    /// Visits every unread record, one CPU after the other.
    pub fn drain(&mut self, mut visit: impl FnMut(RawRecord)) {
        for (ring, _) in self.rings.values_mut() {
            self.records.clear();
            ring.read(&mut self.records);
            let mut records = &self.records[..];
            while let Some(record) = RawRecord::take(&mut records) {
                visit(record);
            }
        }
    }
}

/// How much ring memory the kernel grants without `CAP_IPC_LOCK`, in pages. It must be shared out
/// beforehand: the first CPUs' rings would otherwise leave nothing for the last ones.
#[derive(Clone, Copy)]
struct Allowance {
    /// `perf_event_mlock_kb`.
    for_each_cpu: usize,
    /// `RLIMIT_MEMLOCK`.
    besides: usize,
    cpus: usize,
}

impl Allowance {
    /// A run has rings for memory samples, and for mmap records.
    const RINGS_ON_A_CPU: usize = 2;

    /// `None` if there is no limit.
    fn read() -> Option<Self> {
        if capabilities(None).ok()?.effective.contains(CapabilitySet::IPC_LOCK) {
            return None;
        }
        let page = rustix::param::page_size();
        let kib = std::fs::read_to_string("/proc/sys/kernel/perf_event_mlock_kb").ok()?;
        Some(Self {
            for_each_cpu: kib.trim().parse::<usize>().ok()? * 1024 / page,
            besides: getrlimit(Resource::Memlock).current? as usize / page,
            cpus: online_cpus().ok()?.len().max(1),
        })
    }

    /// A power of two. Each ring has a control page besides.
    fn pages_for_a_ring(self) -> usize {
        let share = (self.for_each_cpu + self.besides / self.cpus) / Self::RINGS_ON_A_CPU;
        1 << share.saturating_sub(1).max(1).ilog2()
    }
}

fn is_memory_limit(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM))
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings as sys;

    use super::*;

    #[test]
    fn all_rings_fit_in_the_default_limits_and_use_a_good_part_of_them() {
        for (cpus, besides) in (1..=1024).flat_map(|cpus| [(cpus, 16), (cpus, 2048)]) {
            let pages = Allowance { for_each_cpu: 129, besides, cpus }.pages_for_a_ring();
            let (used, limit) = (cpus * 2 * (pages + 1), cpus * 129 + besides);
            assert!(pages.is_power_of_two() && (limit / 2..=limit).contains(&used), "{cpus}");
        }
    }

    /// Records of 24 bytes do not divide the ring, so some straddle its end.
    #[test]
    fn each_page_fault_is_read_once_or_counted_as_lost() {
        let mut attr = sys::perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_PAGE_FAULTS.into(),
            sample_type: (sys::PERF_SAMPLE_ADDR | sys::PERF_SAMPLE_CPU).into(),
            ..Default::default()
        };
        attr.__bindgen_anon_1.sample_period = 1;
        attr.set_exclude_kernel(1);
        let page = rustix::param::page_size();
        let (room, mut records) = (page / 24, Vec::with_capacity(8 * page));
        let mut memory = memmap2::MmapMut::map_anon(5 * room * page).unwrap();
        memory.advise(memmap2::Advice::NoHugePage).ok();
        let event = PerfEvent::open(&attr, PerfTarget::Thread { tid: 0, cpu: None }, None).unwrap();
        let mut ring = Ring::map(&event, 1).unwrap();
        for index in 0..5 * room {
            memory[index * page] = 1;
            // The ring is left to overflow once.
            if index % 20 == 0 && !(2 * room..4 * room).contains(&index) {
                ring.read(&mut records);
            }
        }
        event.disable().unwrap();
        ring.read(&mut records);

        let (mut rest, mut addresses, mut lost, mut faults) = (&records[..], Vec::new(), 0, [0]);
        while let Some(record) = RawRecord::take(&mut rest) {
            let [first, second] = bytemuck::pod_read_unaligned::<[u64; 2]>(record.body);
            match record.kind {
                sys::PERF_RECORD_LOST => lost += second,
                _ => addresses.push(first),
            }
        }
        event.read(&mut faults).unwrap();
        assert!(rest.is_empty() && lost > 0);
        // Faults before the ring was mapped are in the count alone.
        assert!((5 * room as u64..=faults[0]).contains(&(addresses.len() as u64 + lost)));
        let ours = addresses.iter().filter_map(|at| at.checked_sub(memory.as_ptr() as u64));
        let ours = ours.filter(|offset| *offset < memory.len() as u64).take(2 * room);
        assert!(ours.eq((0..2 * room).map(|index| (index * page) as u64)));
    }
}
