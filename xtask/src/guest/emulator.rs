//! Which QEMU runs the guests.

use std::path::{Path, PathBuf};

use xshell::{Shell, cmd};

use crate::build::Arch;
use crate::debian::{self, Archive};
use crate::paths;

const FIRST_SOUND_VERSION: [u32; 2] = [8, 1];

pub fn package(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "qemu-system-x86",
        Arch::Arm64 => "qemu-system-arm",
    }
}

/// Before 8.1, QEMU can run stale code and hang a guest. Debian 12 has 7.2, so there the program
/// comes from the backports, and the installed package only gives it libraries and firmware.
pub fn find(sh: &Shell, arch: Arch) -> PathBuf {
    let name = format!("qemu-system-{}", arch.gnu_name());
    if !sh.read_file("/etc/debian_version").is_ok_and(|version| version.starts_with("12.")) {
        return name.into();
    }
    let folder = paths::cached(&name, |folder| {
        Archive::backports(sh, &debian::architecture(sh)?)?.extract_program(
            package(arch),
            &name,
            folder,
        )
    });
    folder.map(|folder| folder.join(&name)).unwrap_or_else(|error| {
        eprintln!("The installed QEMU has to do, though it can hang a guest: {error:#}");
        name.into()
    })
}

/// Only then can a guest's lockup be the emulator's fault, and not a probe's.
pub fn can_run_stale_code(sh: &Shell, program: &Path) -> bool {
    cmd!(sh, "{program} --version").quiet().read().is_ok_and(|banner| is_faulty(&banner))
}

fn is_faulty(banner: &str) -> bool {
    let version = banner.split_whitespace().skip_while(|word| *word != "version").nth(1);
    let numbers: Vec<u32> = version.unwrap_or("").split('.').take(2).flat_map(str::parse).collect();
    numbers.len() == 2 && numbers[..] < FIRST_SOUND_VERSION[..]
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_known_old_version_is_at_fault() {
        let is_faulty =
            |version| super::is_faulty(&format!("QEMU emulator version {version} (Debian)"));
        assert_eq!(["7.2.15", "8.0.4"].map(is_faulty), [true; 2]);
        assert_eq!(["8.1.0", "10.0.2", "unknown"].map(is_faulty), [false; 3]);
    }
}
