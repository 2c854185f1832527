//! Writes `perf.data` files of memory samples, as a machine with two nodes of two CPUs would.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;

use anyhow::Result;

/// Values of the kernel's `perf_mem_data_src`.
pub mod source {
    const LOAD_HIT: u64 = 0x2 | 0x2 << 5;
    const MODIFIED: u64 = 0x10 << 19;
    const PEER: u64 = 0x2 << 38;
    const REMOTE: u64 = 1 << 37;
    pub const L1: u64 = LOAD_HIT | 0x8 << 5;
    pub const L2: u64 = LOAD_HIT | 0x20 << 5;
    pub const L2_HITM: u64 = L2 | MODIFIED;
    pub const L3: u64 = LOAD_HIT | 0x40 << 5;
    pub const LCL_HITM: u64 = L3 | MODIFIED;
    pub const RMT_HITM: u64 = LOAD_HIT | 0x400 << 5 | MODIFIED;
    /// As Skylake and later report it.
    pub const RMT_HITM_BY_FLAG: u64 = LOAD_HIT | REMOTE | MODIFIED;
    pub const LCL_PEER: u64 = L3 | PEER;
    pub const RMT_PEER: u64 = LOAD_HIT | 0x400 << 5 | PEER;
    pub const STORE: u64 = 0x4 | (0x2 | 0x8) << 5;
    pub const INTEL: &[u64] = &[L1, L3, LCL_HITM, LCL_HITM, RMT_HITM, RMT_HITM_BY_FLAG, STORE];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Plain,
    Piped,
    Compressed,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub ip: u64,
    pub address: u64,
    pub source: u64,
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping<'a> {
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    /// As in `/proc/PID/maps`: `r-xp`, `rw-s`.
    pub permissions: &'a str,
    pub inode: u64,
    pub path: &'a str,
}

const HEADER: u64 = 104;
const ATTRIBUTES: u64 = 128;
const DATA_START: u64 = HEADER + 8 + ATTRIBUTES + 16;
/// Where a plain file has its event's `config`.
pub const EVENT_CONFIG: usize = HEADER as usize + 16;
const USER_MODE: u16 = 2;
const COMPRESSED_PIECE: usize = 1000;

pub struct Writer {
    file: BufWriter<File>,
    format: Format,
    /// Records that wait to be compressed.
    pending: Vec<u8>,
    has_frame: bool,
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn string(text: &str) -> Vec<u8> {
    [&(padded(text).len() as u32).to_le_bytes()[..], &padded(text)].concat()
}

fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    let size = (8 + body.len()) as u16;
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes(), body].concat()
}

fn attributes() -> Vec<u8> {
    // ip, tid, time, addr, cpu, period, data_src, phys_addr and weight_struct.
    let fields = 0b1_1000_1111 | 1 << 15 | 1 << 19 | 1 << 24;
    // mmap, comm, task, precise_ip 2, mmap_data, sample_id_all and mmap2.
    let flags = 1 << 8 | 1 << 9 | 1 << 13 | 2 << 15 | 1 << 17 | 1 << 18 | 1 << 23;
    let mut bytes = words(&[pair(4, ATTRIBUTES as u32), 0x1cd, 1, fields, 0, flags]);
    bytes.resize(ATTRIBUTES as usize, 0);
    bytes
}

fn features(format: Format) -> Vec<(u64, Vec<u8>)> {
    let node =
        |id: u32, cpus| [&id.to_le_bytes()[..], &words(&[1 << 20, 1]), &string(cpus)].concat();
    let mut features = vec![
        (3, string("bench")),
        (4, string("6.12.0")),
        (6, string("x86_64")),
        (7, words(&[pair(4, 4)])),
        (14, [2u32.to_le_bytes().to_vec(), node(0, "0-1"), node(1, "2-3")].concat()),
        // Two blocks of physical memory, one on each node.
        (22, words(&[1, 1 << 31, 2, 0, 2, 2, 0b01, 1, 2, 2, 0b10])),
    ];
    if format == Format::Compressed {
        features.push((27, [0u32, 1, 1, 1, 1 << 19].map(u32::to_le_bytes).concat()));
    }
    features
}

impl Writer {
    pub fn create(path: &Path, format: Format) -> Result<Self> {
        let mut file = BufWriter::with_capacity(1 << 20, File::create(path)?);
        if format == Format::Piped {
            file.write_all(&[&b"PERFILE2"[..], &words(&[16])].concat())?;
            file.write_all(&record(64, 0, &[attributes(), words(&[1])].concat()))?;
            for (feature, bytes) in features(format) {
                file.write_all(&record(80, 0, &[words(&[feature]), bytes].concat()))?;
            }
        } else {
            file.write_all(&[0; DATA_START as usize])?;
        }
        Ok(Self { file, format, pending: Vec::new(), has_frame: false })
    }

    fn add(&mut self, kind: u32, misc: u16, body: &[u8]) -> Result<()> {
        match self.format {
            Format::Compressed => self.pending.extend(record(kind, misc, body)),
            _ => self.file.write_all(&record(kind, misc, body))?,
        }
        Ok(())
    }

    fn sideband(&mut self, kind: u32, misc: u16, pid: u32, time: u64, body: &[u8]) -> Result<()> {
        self.add(kind, misc, &[body, &words(&[pair(pid, pid), time, 0])].concat())
    }

    pub fn exec(&mut self, pid: u32, time: u64, name: &str) -> Result<()> {
        self.sideband(3, 1 << 13, pid, time, &[words(&[pair(pid, pid)]), padded(name)].concat())
    }

    pub fn thread(&mut self, pid: u32, tid: u32, time: u64) -> Result<()> {
        self.sideband(7, 0, pid, time, &words(&[pair(pid, pid), pair(tid, pid), time]))
    }

    pub fn map(&mut self, pid: u32, time: u64, mapping: Mapping) -> Result<()> {
        let Mapping { start, length, offset, permissions, inode, path } = mapping;
        let has = |letter| u32::from(permissions.contains(letter));
        let rights = pair(has('r') | has('w') << 1 | has('x') << 2, has('s') | has('p') << 1);
        let fields = words(&[pair(pid, pid), start, length, offset, pair(8, 1), inode, 0, rights]);
        let misc = USER_MODE | u16::from(!permissions.contains('x')) << 13;
        self.sideband(10, misc, pid, time, &[fields, padded(path)].concat())
    }

    pub fn lost(&mut self, time: u64, count: u64) -> Result<()> {
        self.sideband(2, 0, 0, time, &words(&[1, count]))
    }

    pub fn sample(&mut self, sample: Sample) -> Result<()> {
        let Sample { time, pid, tid, cpu, ip, address, source, weight } = sample;
        // The weight's upper half is the instruction's latency, which readers must leave out.
        let (weight, physical) = (pair(weight, 7), address & 0xffff_ffff);
        let fields = [ip, pair(pid, tid), time, address, cpu.into(), 1, weight, source, physical];
        self.add(9, USER_MODE, fields.map(u64::to_le_bytes).as_flattened())
    }

    /// Marks that every CPU's ring has been copied once more.
    pub fn end_round(&mut self) -> Result<()> {
        // One zstd frame of stored blocks, which end in the middle of records.
        for piece in std::mem::take(&mut self.pending).chunks(COMPRESSED_PIECE) {
            let frame: &[u8] = if self.has_frame { &[] } else { b"\x28\xb5\x2f\xfd\x00\x38" };
            let block = &((piece.len() as u32) << 3).to_le_bytes()[..3];
            self.file.write_all(&record(81, 0, &[frame, block, piece].concat()))?;
            self.has_frame = true;
        }
        Ok(self.file.write_all(&record(68, 0, &[]))?)
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_round()?;
        if self.format != Format::Piped {
            let (end, features) = (self.file.stream_position()?, features(self.format));
            let mut place = end + 16 * features.len() as u64;
            for (_, bytes) in &features {
                self.file.write_all(&words(&[place, bytes.len() as u64]))?;
                place += bytes.len() as u64;
            }
            features.iter().try_for_each(|(_, bytes)| self.file.write_all(bytes))?;
            let bits = features.iter().map(|(feature, _)| 1 << feature).sum();
            let (event, data) = (ATTRIBUTES + 16, end - DATA_START);
            let header = [HEADER, event, HEADER + 8, event, DATA_START, data, 0, 0, bits, 0, 0, 0];
            let events = [words(&[1]), attributes(), words(&[HEADER, 8])].concat();
            self.file.rewind()?;
            self.file.write_all(&[&b"PERFILE2"[..], &words(&header), &events].concat())?;
        }
        Ok(self.file.flush()?)
    }
}

/// A small generator whose numbers are the same on every run.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

pub const HEAP: u64 = 0x5600_0000_0000;
pub const CODE: u64 = 0x40_0000;

/// Four threads that each load and store their own word of `lines` cache lines.
pub fn write_contended(
    path: &Path,
    format: Format,
    samples: u64,
    lines: u64,
    sources: &[u64],
) -> Result<()> {
    use source::STORE;
    const PER_RING: u64 = 2000;
    let (mut writer, mut random, pid) = (Writer::create(path, format)?, Random(1), 100);
    writer.exec(pid, 1, "shop")?;
    (1..4).try_for_each(|thread| writer.thread(pid, pid + thread, 2))?;
    for (start, permissions, path) in [(CODE, "r-xp", "//anon"), (HEAP, "rw-p", "[heap]")] {
        writer.map(
            pid,
            3,
            Mapping { start, length: 1 << 30, offset: 0, permissions, inode: 1, path },
        )?;
    }
    for index in 0..samples {
        let (round, cpu) = (index / (4 * PER_RING), index / PER_RING % 4);
        let source = sources[random.below(sources.len() as u64) as usize];
        writer.sample(Sample {
            time: 10 + (round * PER_RING + index % PER_RING) * 250_000 + cpu,
            pid,
            tid: pid + cpu as u32,
            cpu: cpu as u32,
            ip: CODE + cpu * 64 + u64::from(source == STORE) * 8,
            address: HEAP + random.below(lines) * 64 + cpu * 8,
            source,
            weight: if source == STORE {
                0
            } else {
                30 + (source % 251 + random.below(300)) as u32
            },
        })?;
        if (index + 1) % (4 * PER_RING) == 0 {
            writer.end_round()?;
        }
    }
    writer.finish()
}
