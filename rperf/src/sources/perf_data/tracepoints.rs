//! The formats of the tracepoints in a recording, which perf copies from tracefs.

use rustc_hash::FxHashMap;

use crate::kernel::record::{Fields, until_nul};

/// By the id that each sample's raw data starts with.
#[derive(Default)]
pub struct Tracepoints(FxHashMap<u16, Tracepoint>);

pub struct Tracepoint {
    /// `lock:contention_begin`.
    pub name: String,
    fields: Vec<Field>,
}

struct Field {
    name: String,
    offset: usize,
    size: usize,
}

impl Tracepoints {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let fields = &mut Fields::new(bytes.strip_prefix(b"\x17\x08\x44tracing")?);
        let _version = word(fields)?;
        let _byte_order_and_sizes = fields.bytes(6)?;
        for _page_and_event_header in 0..2 {
            word(fields).and_then(|_| file(fields))?;
        }
        for _ftrace_event in 0..fields.u32()? {
            file(fields)?;
        }
        let mut all = FxHashMap::default();
        for _ in 0..fields.u32()? {
            let system = String::from_utf8_lossy(word(fields).filter(|name| name.len() < 256)?);
            for _ in 0..fields.u32()? {
                all.extend(Tracepoint::parse(&system, &String::from_utf8_lossy(file(fields)?)));
            }
        }
        Some(Self(all))
    }

    pub fn of(&self, raw: &[u8]) -> Option<&Tracepoint> {
        self.0.get(&Fields::new(raw).u16()?)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.values().any(|tracepoint| tracepoint.name == name)
    }
}

fn word<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let word = until_nul(fields.rest());
    fields.bytes(word.len() + 1).map(|_| word)
}

fn file<'a>(fields: &mut Fields<'a>) -> Option<&'a [u8]> {
    let size = fields.u64()?;
    fields.bytes(size as usize)
}

impl Tracepoint {
    fn parse(system: &str, format: &str) -> Option<(u16, Self)> {
        let value = |key| format.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let fields = format.lines().filter_map(Field::parse).take(256).collect();
        let name = format!("{system}:{}", value("name:")?);
        Some((value("ID:")?.parse().ok()?, Self { name, fields }))
    }

    /// An unsigned field of a sample's raw data.
    pub fn number(&self, raw: &[u8], name: &str) -> Option<u64> {
        let field = self.fields.iter().find(|field| field.name == name)?;
        let mut word = [0; 8];
        word.get_mut(..field.size)?.copy_from_slice(raw.get(field.offset..)?.get(..field.size)?);
        Some(u64::from_le_bytes(word))
    }

    /// A `__data_loc` field, which holds the length and the place of its text.
    pub fn text<'a>(&self, raw: &'a [u8], name: &str) -> Option<&'a [u8]> {
        let place = self.number(raw, name)? as usize;
        raw.get(place & 0xffff..)?.get(..place >> 16).map(until_nul)
    }
}

impl Field {
    /// From a line such as `field:void * lock_addr; offset:8; size:8; signed:0;`.
    fn parse(line: &str) -> Option<Self> {
        let value = |key| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        Some(Self {
            name: value("field:")?.rsplit([' ', '*']).next()?.into(),
            offset: value("offset:")?.parse().ok()?,
            size: value("size:")?.parse().ok()?,
        })
    }
}
