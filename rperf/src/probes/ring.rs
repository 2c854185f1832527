//! A ring buffer that the probes write records to.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use tokio::io::unix::AsyncFd;

use crate::kernel;

pub struct Ring {
    ring: RingBuf<MapData>,
    wakeups: AsyncFd<OwnedFd>,
    bytes: usize,
}

impl Ring {
    pub fn take(ebpf: &mut Ebpf, name: &str) -> Result<Self> {
        let map = ebpf.take_map(name).with_context(|| format!("the eBPF object has no {name}"))?;
        let aya::maps::Map::RingBuf(data) = &map else { anyhow::bail!("{name} is no ring") };
        let bytes = data.info()?.max_entries() as usize;
        let ring = RingBuf::try_from(map)?;
        let wakeups = kernel::readable(ring.as_fd().try_clone_to_owned()?)?;
        Ok(Self { ring, wakeups, bytes })
    }

    /// Waits until a probe asks for the reader. Safe to cancel.
    pub async fn wanted(&self) {
        if let Ok(mut wakeup) = self.wakeups.readable().await {
            wakeup.clear_ready();
        }
    }

    /// Visits at most one ringful, so that a storm cannot keep the caller from its other work.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) {
        let mut seen = 0;
        while seen < self.bytes
            && let Some(record) = self.ring.next()
        {
            seen += record.len();
            visit(&record);
        }
    }
}
