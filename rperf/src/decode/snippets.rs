//! The loops of `tests/fixtures/decode/loops.c`, compiled for each architecture.

use std::process::Command;
use std::sync::LazyLock;

use object::{Object, ObjectSection, ObjectSymbol};

use super::{Architecture, Code};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/decode/loops.c");

pub struct Build {
    pub architecture: Architecture,
    pub command: &'static str,
    elf: Vec<u8>,
}

pub fn builds() -> &'static [Build] {
    static BUILDS: LazyLock<[Build; 5]> = LazyLock::new(|| {
        use Architecture::{Arm64, X86_64};
        [
            Build::new(X86_64, "x86_64-linux-gnu-gcc -O0"),
            Build::new(X86_64, "x86_64-linux-gnu-gcc -O2"),
            Build::new(Arm64, "aarch64-linux-gnu-gcc -O0 -march=armv8.1-a"),
            Build::new(Arm64, "aarch64-linux-gnu-gcc -O2 -march=armv8.1-a"),
            Build::new(Arm64, "aarch64-linux-gnu-gcc -O2 -mno-outline-atomics"),
        ]
    });
    &*BUILDS
}

impl Build {
    fn new(architecture: Architecture, command: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let line = format!("{command} -Wall -Wextra -Werror -fno-stack-protector -c \"$0\"");
        let status = Command::new("sh").args(["-c", &line, SOURCE]).current_dir(&folder).status();
        assert!(status.unwrap().success(), "{command}; `cargo xtask test` installs the compilers");
        Self { architecture, command, elf: std::fs::read(folder.path().join("loops.o")).unwrap() }
    }

    pub fn code(&self, function: &str) -> Code<'_> {
        let elf = object::File::parse(&*self.elf).unwrap();
        let symbol = elf.symbol_by_name(function).expect(function);
        let section = elf.section_by_index(symbol.section_index().unwrap()).unwrap();
        let bytes = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
        Code { start: 0x1000, bytes }
    }

    pub fn instructions(&self, function: &str) -> Vec<u64> {
        let outline = self.architecture.outline(self.code(function));
        outline.into_iter().map(|(address, _)| address).collect()
    }
}
