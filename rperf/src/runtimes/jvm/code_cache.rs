//! Finds the piece of generated code, the blob, that an address is in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::compiled::Compiled;
use super::methods::Methods;
use super::vm::{Vm, element};

/// After this long a blob is checked again, since the JVM reuses the room of old code.
const TRUSTED_FOR: Duration = Duration::from_millis(100);
const MOST_REMEMBERED: usize = 8192;
const MOST_HEAPS: u64 = 8;
/// A free segment's mark in a heap's map. Any other is the number of segments to go back.
const FREE: u8 = 0xff;
const MOST_HOPS: usize = 1024;

pub struct Blob {
    end: u64,
    /// In bytes, with the return address. Zero for a stub that builds no frame, or one of its own.
    pub frame_size: u64,
    pub content: Content,
}

pub enum Content {
    Compiled(Compiled),
    /// The JVM's own code, with its name.
    Stub(String),
}

struct Heap {
    memory: Range<u64>,
    segment_map: u64,
    segment_shift: u64,
}

pub struct CodeCache {
    heaps: Vec<Heap>,
    pub interpreter: Range<u64>,
    /// Where Java code returns to when native code has called it.
    pub entry_return: u64,
    blobs: BTreeMap<u64, (Rc<Blob>, Instant)>,
}

impl CodeCache {
    /// `None` until the JVM has made its interpreter.
    pub fn read(vm: &Vm) -> Option<Self> {
        let queue = vm.pointer(0, "AbstractInterpreter::_code")?;
        let interpreter = vm.pointer(queue, "StubQueue::_stub_buffer")?;
        let length = vm.get(queue, "StubQueue::_buffer_limit")?;
        let list = vm.pointer(0, "CodeCache::_heaps")?;
        let heaps = vm.pointer(list, "GrowableArray<int>::_data")?;
        let heaps = (0..vm.get(list, "GrowableArrayBase::_len")?.min(MOST_HEAPS))
            .map(|index| Heap::read(vm, vm.word(element(heaps, index, 8))?));
        Some(Self {
            heaps: heaps.collect::<Option<_>>()?,
            interpreter: interpreter..interpreter.checked_add(length)?,
            entry_return: vm.pointer(0, "StubRoutines::_call_stub_return_address")?,
            blobs: BTreeMap::new(),
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.memory.contains(&address))
    }

    pub fn blob_at(&mut self, vm: &Vm, methods: &mut Methods, address: u64) -> Option<Rc<Blob>> {
        let known = self.blobs.range_mut(..=address).next_back();
        if let Some((_, (blob, checked))) = known.filter(|(_, (blob, _))| address < blob.end) {
            if checked.elapsed() < TRUSTED_FOR {
                return Some(blob.clone());
            }
            *checked = Instant::now();
            if !blob.is_replaced(vm, address, &self.heaps) {
                return Some(blob.clone());
            }
        }
        let start = blob_start(vm, &self.heaps, address)?;
        let blob = Rc::new(Blob::read(vm, methods, start).filter(|blob| address < blob.end)?);
        if self.blobs.len() >= MOST_REMEMBERED {
            self.blobs.clear();
        }
        while let Some((&old, _)) =
            self.blobs.range(..blob.end).next_back().filter(|(_, (old, _))| old.end > start)
        {
            self.blobs.remove(&old);
        }
        self.blobs.insert(start, (blob.clone(), Instant::now()));
        Some(blob)
    }
}

fn blob_start(vm: &Vm, heaps: &[Heap], address: u64) -> Option<u64> {
    let heap = heaps.iter().find(|heap| heap.memory.contains(&address))?;
    let mut segment = (address - heap.memory.start) >> heap.segment_shift;
    for _ in 0..MOST_HOPS {
        match vm.integer(heap.segment_map.wrapping_add(segment), 1)? as u8 {
            FREE => return None,
            0 => {
                let block = heap.memory.start + (segment << heap.segment_shift);
                (vm.get(block, "HeapBlock::Header::_used")? != 0).then_some(())?;
                return block.checked_add(vm.size_of("HeapBlock")?);
            }
            back => segment = segment.checked_sub(back.into())?,
        }
    }
    None
}

impl Heap {
    fn read(vm: &Vm, heap: u64) -> Option<Self> {
        let (memory, map) =
            (vm.address(heap, "CodeHeap::_memory")?, vm.address(heap, "CodeHeap::_segmap")?);
        Some(Self {
            memory: vm.pointer(memory, "VirtualSpace::_low_boundary")?
                ..vm.pointer(memory, "VirtualSpace::_high_boundary")?,
            segment_map: vm.pointer(map, "VirtualSpace::_low_boundary")?,
            segment_shift: vm.get(heap, "CodeHeap::_log2_segment_size").filter(|n| *n < 32)?,
        })
    }
}

impl Blob {
    fn read(vm: &Vm, methods: &mut Methods, start: u64) -> Option<Self> {
        let name = vm.c_string(vm.pointer(start, "CodeBlob::_name")?)?;
        let content = match name.ends_with("nmethod") {
            true => Content::Compiled(Compiled::read(vm, methods, start)?),
            false => Content::Stub(name),
        };
        let words = vm.get(start, "CodeBlob::_frame_size")? as i32;
        Some(Self {
            end: start.checked_add(vm.get(start, "CodeBlob::_size")?)?,
            frame_size: 8 * u64::try_from(words).unwrap_or(0),
            content,
        })
    }

    /// Not if the room is free or the JVM has gone: a sample from before is still of this blob.
    fn is_replaced(&self, vm: &Vm, address: u64, heaps: &[Heap]) -> bool {
        blob_start(vm, heaps, address).is_some_and(|start| match &self.content {
            Content::Compiled(compiled) => !compiled.is_at(vm, start),
            Content::Stub(_) => {
                vm.get(start, "CodeBlob::_size").map(|size| start.wrapping_add(size))
                    != Some(self.end)
            }
        })
    }
}
