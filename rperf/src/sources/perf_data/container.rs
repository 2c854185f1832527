//! The header of a `perf.data`, and the sections that it points to.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};

use super::events::Events;
use super::features::{self, Features};
use super::format::{cut_short, damaged};
use crate::kernel::record::Fields;

/// Today's, a big-endian machine's, and that of perf before Linux 3.4.
const MAGICS: [&[u8; 8]; 3] = [b"PERFILE2", b"2ELIFREP", b"PERFFILE"];
const PIPED_HEADER: u64 = 16;
const HEADER: u64 = 104;
/// An offset and a size.
const SECTION: usize = 16;
/// For every section but the records.
pub const LARGEST_SECTION: u64 = 64 << 20;

pub struct Container {
    /// The records.
    pub data: Box<dyn Read + Send>,
    pub data_offset: u64,
    /// No later than this.
    pub written: SystemTime,
}

/// An input of which only the start has been read, to tell its kind. A pipe cannot be opened twice.
pub struct InputFile {
    pub file: File,
    pub start: Vec<u8>,
    /// For messages.
    pub name: String,
}

impl InputFile {
    /// `-` is the standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let name =
            if path == "-" { "the standard input".into() } else { path.display().to_string() };
        let open = || {
            let file = match path == "-" {
                true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
                false => File::open(path)?,
            };
            ensure!(!file.metadata()?.is_dir(), FOLDER);
            let mut start = Vec::new();
            (&file).take(4096).read_to_end(&mut start)?;
            Ok((file, start))
        };
        let (file, start) = open().with_context(|| format!("cannot read {name}"))?;
        Ok(Self { file, start, name })
    }

    pub fn is_perf_data(&self) -> bool {
        MAGICS.iter().any(|magic| self.start.starts_with(*magic))
    }
}

impl Container {
    pub fn open(source: InputFile, events: &mut Events, features: &mut Features) -> Result<Self> {
        let InputFile { mut file, mut start, .. } = source;
        let metadata = file.metadata()?;
        let written = if metadata.is_file() { metadata.modified()? } else { SystemTime::now() };
        if header_size(&start)? == PIPED_HEADER {
            let data = io::Cursor::new(start.split_off(PIPED_HEADER as usize)).chain(file);
            return Ok(Self { data: Box::new(data), data_offset: PIPED_HEADER, written });
        }
        if !metadata.is_file() {
            // The records cannot be understood without the sections that follow them.
            let mut copy = tempfile::tempfile()?;
            copy.write_all(&start)?;
            io::copy(&mut file, &mut copy)?;
            file = copy;
        }
        let (data_offset, size) = Sections::new(&file)?.read_header(events, features)?;
        file.seek(SeekFrom::Start(data_offset))?;
        Ok(Self { data: Box::new(file.take(size)), data_offset, written })
    }
}

const FOLDER: &str = "it is a folder, or part of one; rperf reads single files, so record \
    without perf's --threads and --kcore";

fn header_size(start: &[u8]) -> Result<u64> {
    let mut fields = Fields::new(start);
    let magic = fields.bytes(8).and_then(|magic| MAGICS.iter().position(|known| magic == *known));
    match (magic, fields.u64()) {
        (Some(0), Some(size @ (PIPED_HEADER | HEADER))) => Ok(size),
        (Some(0), Some(size)) => Err(damaged(format!("its header claims to be {size} bytes"))),
        (Some(1), _) => bail!("it was recorded on a big-endian machine; read it there with perf"),
        (Some(2), _) => bail!("it was recorded by perf before Linux 3.4; record it again"),
        (None, _) => bail!("it is not a perf.data file"),
        _ => Err(cut_short("it ends in its header")),
    }
}

struct Sections<'a> {
    file: &'a File,
    length: u64,
}

impl<'a> Sections<'a> {
    fn new(file: &'a File) -> io::Result<Self> {
        Ok(Self { file, length: file.metadata()?.len() })
    }

    fn end_of(&self, what: &str, (offset, size): (u64, u64)) -> Result<u64> {
        match offset.checked_add(size) {
            Some(end) if end <= self.length => Ok(end),
            Some(end @ ..0x1_0000_0000_0000) => Err(cut_short(format!(
                "its {what} should end at byte {end}, but it has {} bytes",
                self.length
            ))),
            _ => Err(damaged(format!("its {what} lies at an impossible place"))),
        }
    }

    fn read(&self, what: &str, (offset, size): (u64, u64)) -> Result<Vec<u8>> {
        self.end_of(what, (offset, size))?;
        if size > LARGEST_SECTION {
            return Err(damaged(format!("its {what} is over {} MiB", LARGEST_SECTION >> 20)));
        }
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Returns where the records are.
    fn read_header(&self, events: &mut Events, features: &mut Features) -> Result<(u64, u64)> {
        let header = self.read("header", (0, HEADER))?;
        let words: [u64; 13] = bytemuck::pod_read_unaligned(&header);
        let [_, _, event_size, events_at, events_size, data_at, data_size, _, _, bits, ..] = words;
        if data_size == 0 {
            bail!("perf did not finish writing it; record again, and let `perf record` exit");
        }
        let data_end = self.end_of("sample data", (data_at, data_size))?;
        let list = self.read("list of events", (events_at, events_size))?;
        if event_size <= SECTION as u64 || list.is_empty() || events_size % event_size != 0 {
            return Err(damaged("its list of events has an impossible size"));
        }
        for event in list.chunks(event_size as usize) {
            let (attributes, ids) = event.split_at(event.len() - SECTION);
            events.add(attributes, &self.read("list of event ids", section(ids))?)?;
        }
        // Their table follows the records, with an entry for each bit that is set.
        let present = (0..u64::BITS.into()).filter(|feature| bits >> feature & 1 == 1);
        let size = u64::from(bits.count_ones()) * SECTION as u64;
        let table = self.read("table of sections", (data_end, size))?;
        for (feature, place) in present.zip(table.chunks(SECTION).map(section)) {
            self.end_of("description of the machine", place)?;
            if feature == features::FOLDER_FORMAT {
                bail!(FOLDER);
            } else if features::USED.contains(&feature) {
                features.add(feature, &self.read("description of the machine", place)?);
            }
        }
        Ok((data_at, data_size))
    }
}

fn section(bytes: &[u8]) -> (u64, u64) {
    bytemuck::pod_read_unaligned::<[u64; 2]>(bytes).into()
}
