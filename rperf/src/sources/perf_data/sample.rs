//! The fields of a sample, in the order that the kernel writes them.

use std::mem::offset_of;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use crate::kernel::record::{Fields, RawRecord};

/// What rperf uses of a sample. A field that was not recorded is zero, empty or `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample<'a> {
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub address: u64,
    pub cpu: Option<u32>,
    /// A tracepoint's fields.
    pub raw: &'a [u8],
    /// In cycles, for a memory sample.
    pub weight: Option<u64>,
    pub data_source: Option<u64>,
    pub physical: Option<u64>,
    callchain: &'a [u8],
}

impl Sample<'_> {
    /// Leaf first, without the markers between kernel and user frames.
    pub fn stack(&self) -> impl Iterator<Item = u64> {
        let addresses = self.callchain.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        addresses.filter(|address| *address < sys::PERF_CONTEXT_MAX)
    }
}

/// The attributes of an event that shape its records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    fields: u64,
    read_format: u64,
    branch_format: u64,
    user_registers: u64,
    interrupt_registers: u64,
    /// Whether records other than samples end with some of a sample's fields.
    has_trailer: bool,
    /// Set for an event that samples only one kind of access, whatever its samples say.
    pub direction: Option<Direction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Load,
    Store,
}

impl Direction {
    /// `source` is a `perf_mem_data_src`, whose lowest five bits give the operation.
    fn impose(self, source: u64) -> u64 {
        let operation = match self {
            Self::Load => sys::PERF_MEM_OP_LOAD,
            Self::Store => sys::PERF_MEM_OP_STORE,
        };
        source & !0x1f | u64::from(operation)
    }
}

impl Layout {
    /// For an event that samples no counters, branches or registers.
    pub fn plain(fields: u64) -> Self {
        Self { fields, ..Self::default() }
    }

    /// From a `perf_event_attr` of any age.
    pub(super) fn read(attributes: &[u8]) -> Option<Self> {
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        const PRECISE: u64 = 0b11 << 15;
        // `mem-stores` on Intel's E-cores, whose samples all but the newest kernels mark as loads.
        const E_CORE_STORES: u16 = 0x6d0;
        let word = |offset| Fields::new(attributes.get(offset..)?).u64();
        let read_format = offset_of!(perf_event_attr, read_format);
        let flags = word(read_format + 8)?;
        let is_e_core_store = word(0)? as u32 >= sys::PERF_TYPE_RAW
            && word(offset_of!(perf_event_attr, config))? as u16 == E_CORE_STORES
            && flags & PRECISE != 0;
        Some(Self {
            direction: is_e_core_store.then_some(Direction::Store),
            fields: word(offset_of!(perf_event_attr, sample_type))?,
            read_format: word(read_format)?,
            has_trailer: flags & SAMPLE_ID_ALL != 0,
            branch_format: word(offset_of!(perf_event_attr, branch_sample_type)).unwrap_or(0),
            user_registers: word(offset_of!(perf_event_attr, sample_regs_user)).unwrap_or(0),
            interrupt_registers: word(offset_of!(perf_event_attr, sample_regs_intr)).unwrap_or(0),
        })
    }

    pub fn has(&self, fields: u32) -> bool {
        self.fields & u64::from(fields) != 0
    }

    /// The word of `field`, which in a sample follows the one-word fields `before`, and in a
    /// trailer precedes those `after`.
    fn word(&self, record: RawRecord, field: u32, before: u32, after: u32) -> Option<u64> {
        let size = |fields: u32| 8 * (self.fields & u64::from(fields)).count_ones() as usize;
        let offset = match record.kind {
            _ if !self.has(field) => return None,
            sys::PERF_RECORD_SAMPLE => size(before),
            _ => record.body.len().checked_sub(8 + size(after)).filter(|_| self.has_trailer)?,
        };
        Fields::new(record.body.get(offset..)?).u64()
    }

    pub fn id_of(&self, record: RawRecord) -> Option<u64> {
        use sys::*;
        let before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
        let after = PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
        self.word(record, PERF_SAMPLE_IDENTIFIER, 0, 0)
            .or_else(|| self.word(record, PERF_SAMPLE_ID, before, after))
    }

    pub(super) fn time_of(&self, record: RawRecord) -> Option<u64> {
        use sys::*;
        let before = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID;
        let after = PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
        self.word(record, PERF_SAMPLE_TIME, before, after | PERF_SAMPLE_IDENTIFIER)
    }

    /// `None` if the body is too short.
    #[inline(always)]
    pub fn parse<'a>(&self, body: &'a [u8]) -> Option<Sample<'a>> {
        use sys::*;
        let fields = &mut Fields::new(body);
        let word = |fields: &mut Fields, field| match self.has(field) {
            true => fields.u64().map(Some),
            false => Some(None),
        };
        let mut sample = Sample::default();
        word(fields, PERF_SAMPLE_IDENTIFIER)?;
        sample.ip = word(fields, PERF_SAMPLE_IP)?.unwrap_or(0);
        if self.has(PERF_SAMPLE_TID) {
            (sample.pid, sample.tid) = (fields.u32()?, fields.u32()?);
        }
        sample.time = word(fields, PERF_SAMPLE_TIME)?.unwrap_or(0);
        sample.address = word(fields, PERF_SAMPLE_ADDR)?.unwrap_or(0);
        word(fields, PERF_SAMPLE_ID)?;
        word(fields, PERF_SAMPLE_STREAM_ID)?;
        sample.cpu = word(fields, PERF_SAMPLE_CPU)?.map(|cpu| cpu as u32);
        word(fields, PERF_SAMPLE_PERIOD)?;
        if self.has(PERF_SAMPLE_READ) {
            self.skip_counters(fields)?;
        }
        if let Some(depth) = word(fields, PERF_SAMPLE_CALLCHAIN)? {
            sample.callchain = words(fields, depth)?;
        }
        if self.has(PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            sample.raw = fields.bytes(size as usize)?;
        }
        if let Some(branches) = word(fields, PERF_SAMPLE_BRANCH_STACK)? {
            let has = |flag: u32| u64::from(self.branch_format & u64::from(flag) != 0);
            words(fields, has(PERF_SAMPLE_BRANCH_HW_INDEX))?;
            words(fields, branches.checked_mul(3 + has(PERF_SAMPLE_BRANCH_COUNTERS))?)?;
        }
        if let Some(1..) = word(fields, PERF_SAMPLE_REGS_USER)? {
            words(fields, self.user_registers.count_ones().into())?;
        }
        if let Some(size @ 1..) = word(fields, PERF_SAMPLE_STACK_USER)? {
            fields.bytes((size as usize).checked_add(8)?)?;
        }
        // The struct's other half holds latencies of the whole instruction.
        let mask = if self.has(PERF_SAMPLE_WEIGHT) { u64::MAX } else { u32::MAX.into() };
        let weight = word(fields, PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT)?;
        sample.weight = weight.map(|weight| weight & mask);
        let source = word(fields, PERF_SAMPLE_DATA_SRC)?;
        sample.data_source = source.map(|it| self.direction.map_or(it, |known| known.impose(it)));
        word(fields, PERF_SAMPLE_TRANSACTION)?;
        if let Some(1..) = word(fields, PERF_SAMPLE_REGS_INTR)? {
            words(fields, self.interrupt_registers.count_ones().into())?;
        }
        sample.physical = word(fields, PERF_SAMPLE_PHYS_ADDR)?.filter(|address| *address != 0);
        Some(sample)
    }

    fn skip_counters(&self, fields: &mut Fields) -> Option<()> {
        use sys::*;
        let count = |flags: u32| u64::from((self.read_format & u64::from(flags)).count_ones());
        let counters = if count(PERF_FORMAT_GROUP) == 1 { fields.u64()? } else { 1 };
        words(fields, count(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING))?;
        words(fields, counters.checked_mul(1 + count(PERF_FORMAT_ID | PERF_FORMAT_LOST))?).map(drop)
    }
}

fn words<'a>(fields: &mut Fields<'a>, count: u64) -> Option<&'a [u8]> {
    fields.bytes((count as usize).checked_mul(8)?)
}
