//! What has been decoded of the code that threads were sampled in.

use rperf_common::clock::RegisterSample;

use super::{Code, Processes};
use crate::cache::Cache;
use crate::decode::plan::REACH;
use crate::decode::{self, Architecture};
use crate::kernel::memory;

/// A JIT may put new code where old code was.
const JIT_CODE_LIFE_NS: u64 = 500_000_000;
const SMALLEST_PAGE: u64 = 4096;

/// Takes an instruction's address, and the code around it.
type Analysis<T> = fn(u64, decode::Code, Architecture) -> T;

pub struct CodeCache<T> {
    kernel: Architecture,
    analysis: Analysis<T>,
    least_samples: u32,
    /// By address too, since an instruction may use one that is relative to its own.
    known: Cache<(Code, u64), Entry<T>, { 1 << 15 }>,
}

enum Entry<T> {
    /// It has had this many samples.
    Cold(u32),
    /// The result is `None` where the code could not be read.
    Analysed { result: Option<T>, valid_until: u64 },
}

impl<T> CodeCache<T> {
    /// A dear analysis waits until an instruction has had `least_samples`.
    pub fn new(kernel: Architecture, least_samples: u32, analysis: Analysis<T>) -> Self {
        Self { kernel, analysis, least_samples, known: Cache::default() }
    }

    pub fn at(&mut self, sample: &RegisterSample, processes: &mut Processes) -> Option<&T> {
        let ip = self.kernel.instruction_pointer(&sample.registers);
        let code = processes.code_at(sample.pid, sample.time, ip);
        let entry = self.known.get_or_insert_mut((code, ip), || Entry::Cold(0));
        if matches!(entry, Entry::Analysed { valid_until, .. } if *valid_until <= sample.time) {
            *entry = Entry::Cold(0);
        }
        match entry {
            Entry::Cold(samples) if *samples + 1 < self.least_samples => *samples += 1,
            Entry::Cold(_) => {
                let from_file = processes.code_around(code, REACH);
                let life_ns = if from_file.is_some() { u64::MAX } else { JIT_CODE_LIFE_NS };
                let around = from_file.or_else(|| code_in_memory(sample.pid, ip));
                let result = around.and_then(|(before, bytes)| {
                    let code = decode::Code { start: ip.checked_sub(before)?, bytes: &bytes };
                    Some((self.analysis)(ip, code, self.kernel.of_thread(&sample.registers)?))
                });
                *entry =
                    Entry::Analysed { result, valid_until: sample.time.saturating_add(life_ns) };
            }
            Entry::Analysed { .. } => {}
        }
        let Entry::Analysed { result, .. } = entry else { return None };
        result.as_ref()
    }
}

/// As `Processes::code_around`, for a JIT's code, the vDSO's or a 32-bit program's, while the process lives.
fn code_in_memory(pid: u32, ip: u64) -> Option<(u64, Vec<u8>)> {
    // The page before may not be mapped.
    [REACH, (ip % SMALLEST_PAGE).min(REACH)].into_iter().find_map(|before| {
        let bytes = memory::read(pid, pid, ip.checked_sub(before)?, (before + REACH) as usize)?;
        (bytes.len() as u64 > before).then_some((before, bytes))
    })
}
