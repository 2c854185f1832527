//! Reads a JVM whose every structure is made up, and damaged at random.

use proptest::collection::vec;
use proptest::prelude::*;
use rperf_common::key::key_of;
use rperf_common::lock::{FutexCall, kind};
use rperf_common::user_stack::UserRegisters;

use super::classes::Class;
use super::code_cache::{CodeCache, Content};
use super::compiled::Compiled;
use super::heap::Heap;
use super::lock_names::LockNames;
use super::memory::Memory;
use super::methods::{JavaFrame, Methods, Position};
use super::registration;
use super::threads::{self, ThreadFields};
use super::vm::Vm;
use super::walk::{Doing, Walk};
use crate::process::Code;

/// Each page is any kind of structure, since each field has an offset of its own in it.
const PAGE: u64 = 4096;
const SOURCES: [&str; 8] = [
    include_str!("classes.rs"),
    include_str!("code_cache.rs"),
    include_str!("compiled.rs"),
    include_str!("heap.rs"),
    include_str!("methods.rs"),
    include_str!("registration.rs"),
    include_str!("threads.rs"),
    include_str!("vm.rs"),
];
/// A field with one of these in its name holds a number, and any other a pointer.
const NUMBERS: [&str; 9] =
    ["_len", "_size", "_offset", "_index", "_count", "_flags", "_limit", "_version", "_id"];

/// Every quoted word of the readers. Some are left out, as in another version.
fn names(seed: u64) -> Vec<&'static str> {
    let quoted = SOURCES.iter().flat_map(|source| source.split('"').skip(1).step_by(2));
    let mut names: Vec<_> = quoted.filter(|name| name.is_ascii() && !name.contains(' ')).collect();
    names.sort_unstable();
    names.dedup();
    let is_kept = |(at, _): &(u64, _)| !(key_of(seed, *at) >> 8).is_multiple_of(40);
    (0..).zip(names).filter(is_kept).map(|(_, name)| name).collect()
}

/// `damage` in 256 words are wild.
fn word(names: &[&str], (seed, damage): (u64, u8), address: u64) -> u64 {
    let random = key_of(seed, address) >> 2;
    let name = names.get((address % PAGE / 8) as usize).copied().unwrap_or_default();
    match random >> 8 {
        wild if (random as u8) < damage => [0, u64::MAX, 1 << 63, wild][wild as usize % 4],
        _ if name == "Symbol::_body" => u64::from_le_bytes(*b"nmethod\0"),
        plain if NUMBERS.iter().any(|part| name.contains(part)) => 1 + plain % 7,
        plain if name.is_empty() && plain % 2 == 0 => plain & 0x0303_0303_0303_0303,
        plain => (1 + plain % 16) * PAGE,
    }
}

/// How many methods could be named.
fn read_everything(seed: u64, damage: u8) -> usize {
    let (names, all) = (names(seed), names(seed));
    let page = move |start: u64| {
        let word = |at| word(&all, (seed, damage), start + 8 * at).to_le_bytes();
        (start != 0 && start < 64 * PAGE).then(|| (0..PAGE / 8).flat_map(word).collect())
    };
    let vm = &Vm::made_up(Memory::new(page), &names, PAGE);
    let (mut methods, heap) = (Methods::default(), Heap(Default::default()));
    let mut named = 0;
    Heap::read(vm);
    for at in (1..4).map(|page| page * PAGE) {
        named += usize::from(methods.get(vm, at).is_some_and(|method| {
            method.pool.field(vm, 1);
            method.read_bytecode(vm).is_some()
        }));
        Class(at).field_offset(vm, "nmethod");
        let all = threads::all(vm).unwrap_or_default();
        threads::monitor_owner(vm, &heap, &all[..all.len().min(8)], at);
        ThreadFields::read(vm).and_then(|fields| fields.lock_owner(vm, &heap, at));
        threads::own_pointer_offset(vm, &all);
        let fields = ThreadFields::read(vm);
        if let Some(layout) = fields.and_then(|it| registration::layout(vm, &heap, &it, 0)) {
            layout.awaited(at, |address| vm.word(address).unwrap_or(0));
        }
        if let Some(method) = methods.get(vm, at) {
            let (mut locks, code) = (LockNames::default(), Code::Kernel(at));
            let frame = JavaFrame { method, position: Position::At(seed as u16 % 8) };
            locks.note(vec![(code, frame)], None);
            let call = FutexCall { address: at, kind: kind::JAVA_MONITOR, value: at as u32 };
            locks.get(vm, &heap, &call, true, &[code]);
        }
        if let Some(compiled) = Compiled::read(vm, &mut methods, at) {
            assert!(compiled.frames_near(vm, &mut methods, at).len() <= 64);
            compiled.frames_in_monitor(vm, &mut methods, &[]);
        }
        let Some(mut code) = CodeCache::read(vm) else { continue };
        let blob = code.blob_at(vm, &mut methods, 8 * at);
        named += usize::from(blob.is_some_and(|blob| matches!(blob.content, Content::Compiled(_))));
        let (ip, stack) = (code.interpreter.start, &|address| vm.word(address));
        let (code, methods) = (&mut code, &mut methods);
        let mut walk = Walk {
            vm,
            code,
            methods,
            stack,
            awaited_at: &[],
            is_frozen: seed.is_multiple_of(2),
            frames: Vec::new(),
        };
        walk.run(UserRegisters { ip, sp: at, fp: at + PAGE, lr: 0 }, Doing::CallingNative);
        assert!(walk.frames.len() <= 128 + 64);
    }
    named
}

/// Opens tables with one type and one field, and reads that field. `damage` replaces words.
fn read_by_tables(damage: &[(usize, u64)]) -> Option<u64> {
    let at = |word: u64| PAGE + 8 * word;
    let exports = [
        ("Types", at(12)),
        ("TypeEntryArrayStride", 16),
        ("TypeEntryTypeNameOffset", 0),
        ("TypeEntrySizeOffset", 8),
        ("Structs", at(16)),
        ("StructEntryArrayStride", 48),
        ("StructEntryTypeNameOffset", 0),
        ("StructEntryFieldNameOffset", 8),
        ("StructEntryTypeStringOffset", 16),
        ("StructEntryIsStaticOffset", 24),
        ("StructEntryOffsetOffset", 32),
        ("StructEntryAddressOffset", 40),
    ];
    let mut words = Vec::from_iter(exports.map(|(_, value)| value));
    words.extend([at(28), 2, 0, 0]);
    words.extend([at(29), at(30), at(28), 0, 4, 0, 0, 0, 0, 0, 0, 0]);
    words.extend([*b"u2\0\0\0\0\0\0", *b"Symbol\0\0", *b"_length\0"].map(u64::from_le_bytes));
    words.resize(PAGE as usize / 8, 0);
    for &(index, value) in damage {
        words[index] = value;
    }
    let bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes));
    let memory = Memory::new(move |start| (start == PAGE).then(|| bytes.clone()));
    let symbol = |name: &str| {
        let name = name.strip_prefix("gHotSpotVM")?;
        exports.iter().position(|(export, _)| *export == name).map(|index| at(index as u64))
    };
    Vm::open(memory, &symbol)?.get(at(29), "Symbol::_length")
}

#[test]
fn a_field_is_read_at_its_offset_and_width() {
    assert_eq!(read_by_tables(&[]), Some(u64::from(u16::from_le_bytes(*b"ol"))));
}

#[test]
fn the_made_up_structures_get_as_far_as_names() {
    assert!((0..16).any(|seed| read_everything(seed, 0) > 0));
}

proptest! {
    #![proptest_config(crate::seeded_cases(128))]
    #[test]
    fn damage_costs_only_names(seed: u64, damage in 0..64u8) {
        read_everything(seed, damage);
    }

    #[test]
    fn damaged_tables_cost_only_fields(
        damage in vec((0..31usize, prop_oneof![0..64u64, PAGE..2 * PAGE, any::<u64>()]), 1..4),
    ) {
        read_by_tables(&damage);
    }
}
