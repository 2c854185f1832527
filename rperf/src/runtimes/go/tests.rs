//! A small table, whole and damaged.

use proptest::prelude::*;

use super::image::Image;
use super::module;
use super::pclntab::{Call, Pclntab};
use super::{Tables, probe_sites};
use crate::symbols::tests::{Workshop, hostile};

const BASE: u64 = 0x40_0000;
const TEXT: u64 = BASE + 0x400;
const MODULE: usize = 0x500;

/// `main.put` takes 32 bytes, with `main.encode` inlined from 16 on. It is called at 4.
fn binary() -> Vec<u8> {
    let mut file = vec![0; 0x700];
    let mut put = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
    let words = |words: &[u32]| bytemuck::cast_slice::<_, u8>(words).to_vec();
    put(0, &words(&[0xffff_fff1, 0x0801_0000, 1, 0]));
    put(0x48, b"\0main.put\0main.encode\0");
    put(0x80, &words(&[1, 14]));
    put(0x90, b"\0/src/shop.go\0/src/codec.go\0");
    // Frame sizes, files, lines and inlining, as changes of the value and of the address.
    put(0x101, &[2, 4, 48, 28, 0]);
    put(0x110, &[2, 16, 2, 16, 0]);
    put(0x120, &[22, 4, 2, 12, 0x90, 0x03, 16, 0]);
    put(0x130, &[0, 16, 2, 16, 0]);
    put(0x200, &words(&[0, 16, 32, 0]));
    put(0x210, &words(&[0, 1, 0, 0, 1, 0x10, 0x20, 3, 0, 10, 4 << 24]));
    put(0x23c, &words(&[0, 0, 0x30, u32::MAX, u32::MAX, u32::MAX, 0]));
    put(0x300, &words(&[0, 10, 4, 200]));
    let pointers = [(0, 0), (1, 0x48), (4, 0x80), (7, 0x90), (10, 0x100), (13, 0x200)];
    for (word, offset) in pointers.into_iter().chain([(22, 0x400), (40, 0x300)]) {
        put(MODULE + 8 * word, &(BASE + offset).to_le_bytes());
    }
    file
}

fn image_and_words(file: Vec<u8>) -> (Image, Vec<u64>) {
    let words: Vec<u64> = file.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
    let size = file.len() as u64;
    let read = move |offset: u64, length: u64| {
        Some(file.get(offset as usize..offset.checked_add(length)? as usize)?.to_vec())
    };
    (Image::new(vec![(BASE..BASE + size, 0)], size, Box::new(read)), words)
}

fn tables(file: Vec<u8>) -> Option<Pclntab> {
    let (image, words) = image_and_words(file);
    let module = module::find(&image, &words, None)?;
    Pclntab::new(image, module)
}

#[test]
fn an_address_has_its_inlined_calls_and_its_frame_size() {
    let tables = tables(binary()).unwrap();
    let call = |function: &str, file: &str, line| Call {
        function: function.into(),
        file: Some(file.into()),
        line: Some(line),
        is_wrapper: false,
    };
    let put = tables.function_at(TEXT + 31).unwrap();
    assert_eq!(tables.calls(&put, TEXT), [call("main.put", "/src/shop.go", 10)]);
    assert_eq!(
        tables.calls(&put, TEXT + 16),
        [call("main.encode", "/src/codec.go", 211), call("main.put", "/src/shop.go", 11)]
    );
    assert_eq!([3, 4].map(|at| tables.frame_size(&put, TEXT + at)), [Some(0), Some(24)]);
    assert!(tables.function_at(TEXT + 32).is_none() && tables.function_at(TEXT - 1).is_none());
}

#[test]
fn the_end_of_the_types_is_not_taken_for_the_functions_data() {
    // Their words in Go 1.26, and in 1.27.
    for (end_of_types, function_data) in [(38, 40), (39, 43)] {
        let (image, mut words) = image_and_words(binary());
        let fields = &mut words[MODULE / 8..];
        fields[40] = 0;
        (fields[end_of_types], fields[function_data]) = (BASE, BASE + 0x300);
        let found = module::find(&image, &words, Some(&(BASE..TEXT))).unwrap();
        assert_eq!(found.function_data, BASE + 0x300);
    }
}

#[test]
fn a_function_keeps_its_package_and_loses_its_host() {
    assert_eq!(
        super::without_host("a.io/db/tsdb.(*Map[a.io/b.T]).Get"),
        "tsdb.(*Map[a.io/b.T]).Get"
    );
    for whole in ["net/http.Get", "main.F[a.io/b.T]", "k8s.io/pkg/runtime.Decode"] {
        assert_eq!(super::without_host(whole), whole);
    }
}

/// The same tables in a library whose pointers are left for the loader to fill in.
fn library() -> Workshop {
    let workshop = Workshop::new("");
    std::fs::write(workshop.path("tables"), &binary()[..MODULE]).unwrap();
    let (_, words) = image_and_words(binary());
    let pointer =
        |word: &u64| word.checked_sub(BASE).map_or("0".into(), |it| format!("tables+{it}"));
    let module = Vec::from_iter(words[MODULE / 8..].iter().map(pointer)).join(",");
    let source = format!(
        r#".section .gopclntab,"a"; tables: .incbin "tables"; .section .noptrdata,"aw"; .quad {module}"#
    );
    workshop.shell(&format!("echo '{source}' | cc -shared -nostdlib -xassembler - -o library"));
    let mut file = std::fs::read(workshop.path("library")).unwrap();
    let (start, size) = section(&workshop, ".noptrdata");
    file[start as usize..][..size as usize].fill(0);
    std::fs::write(workshop.path("library"), file).unwrap();
    workshop
}

/// Its offset in the library, and its size.
fn section(workshop: &Workshop, name: &str) -> (u64, u64) {
    let library = hostile::binary(&workshop.path("library"));
    let section = library.elf().unwrap().section(name).unwrap();
    (section.sh_offset.get(object::LittleEndian), section.sh_size.get(object::LittleEndian))
}

#[test]
fn a_library_is_relocated_and_its_damage_costs_only_names() {
    let workshop = library();
    let offset = section(&workshop, ".gopclntab").0 + TEXT - BASE + 16;
    let functions = || {
        let library = hostile::binary(&workshop.path("library"));
        let frames = Tables::read(&library)?.frames(&library, offset)?;
        Some(Vec::from_iter(frames.into_iter().map(|named| named.frame.function)))
    };
    assert_eq!(functions().unwrap(), ["main.encode", "main.put"]);
    hostile::fuzz(&workshop, "library", &[".gopclntab", ".noptrdata", ".rela.dyn"], 300, || {
        assert!(functions().is_none_or(|names| (1..=33).contains(&names.len())));
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(16),
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_table_costs_only_names(
        damage in prop::collection::vec((0..0x700usize, prop_oneof![Just(0xff), any::<u8>()], 1..9usize), 1..40),
    ) {
        let mut file = binary();
        for (at, byte, length) in damage {
            file.iter_mut().skip(at).take(length).for_each(|old| *old = byte);
        }
        let Some(tables) = tables(file) else { return Ok(()) };
        prop_assert!(probe_sites::find(&tables).is_none());
        for address in (TEXT..TEXT + 40).step_by(4) {
            let Some(function) = tables.function_at(address) else { continue };
            prop_assert!(function.addresses.contains(&address));
            prop_assert!(tables.calls(&function, address).len() <= 33);
            tables.frame_size(&function, address);
        }
    }
}
