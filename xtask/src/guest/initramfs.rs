//! The guest's only file system.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rperf_tests::GUEST_PROGRAMS;
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::build::Arch;
use crate::paths;
use crate::toolchain::Toolchain;

/// All that rperf and the workloads need of the cross compiler's libraries.
const ARM64_LIBRARIES: [&str; 5] =
    ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"];

pub struct Initramfs<'a> {
    sh: &'a Shell,
    arch: Arch,
    scratch: TempDir,
}

impl<'a> Initramfs<'a> {
    /// One that boots, and then runs the shell script `command`.
    pub fn new(sh: &'a Shell, arch: Arch, busybox: &Path, command: &str) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let this = Self { sh, arch, scratch };
        this.write("/init", include_bytes!("init.sh"))?;
        this.write("/command", command.as_bytes())?;
        this.write("/bin/busybox", &fs::read(busybox)?)?;
        this.write("/etc/passwd", b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")?;
        this.write("/etc/group", b"root:x:0:\nnogroup:x:65534:\n")?;
        this.write("/etc/hosts", b"127.0.0.1 localhost guest\n")?;
        if !arch.is_native() {
            for library in ARM64_LIBRARIES {
                let from = Path::new("/usr/aarch64-linux-gnu/lib").join(library);
                sh.copy_file(from, this.place(Path::new("/lib").join(library))?)?;
            }
        }
        Ok(this)
    }

    /// Where the guest's `path` is staged. Makes its folder.
    fn place(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let staged = self.scratch.path().join("root").join(path.as_ref().strip_prefix("/")?);
        fs::create_dir_all(staged.parent().context("a file has a folder")?)?;
        Ok(staged)
    }

    fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        let staged = self.place(path)?;
        fs::write(&staged, content)?;
        Ok(fs::set_permissions(staged, Permissions::from_mode(0o755))?)
    }

    /// Adds a file or a folder, at the path that it has on the host.
    pub fn mirror(&self, path: &Path) -> Result<()> {
        for file in paths::files(path)? {
            let staged = self.place(&file)?;
            if !staged.exists() {
                self.sh.copy_file(file, staged)?;
            }
        }
        Ok(())
    }

    /// Puts a program on the guest's `PATH`, with the libraries that it needs.
    pub fn add_program(&self, program: &Path) -> Result<()> {
        let name = paths::file_name(program);
        self.sh.copy_file(program, self.place(Path::new(GUEST_PROGRAMS).join(name))?)?;
        self.add_libraries(program)
    }

    /// Like `add_program`, less the debug information, which is slow to unpack under emulation.
    pub fn add_stripped(&self, program: &Path, name: &str) -> Result<()> {
        let staged = self.place(Path::new(GUEST_PROGRAMS).join(name))?;
        Toolchain::find(self.sh)?.strip_debug(self.sh, program, &staged)?;
        self.add_libraries(program)
    }

    pub fn add_script(&self, name: &str, body: &str) -> Result<()> {
        self.write(&format!("{GUEST_PROGRAMS}/{name}"), format!("#!/bin/sh\n{body}\n").as_bytes())
    }

    pub fn add_libraries(&self, program: &Path) -> Result<()> {
        if self.arch.is_native() {
            // ldd fails for a static program or a script, which need nothing.
            let ldd = cmd!(self.sh, "ldd {program}").ignore_status().ignore_stderr();
            for word in ldd.read()?.split_whitespace() {
                if word.starts_with('/') {
                    self.mirror(Path::new(word))?;
                }
            }
        }
        Ok(())
    }

    /// The archive, which lasts as long as `self`.
    pub fn pack(&self) -> Result<PathBuf> {
        let _inside = self.sh.push_dir(self.scratch.path().join("root"));
        let script =
            "chmod -R a+rX . && find . -print0 | cpio -0o --quiet -H newc -R 0:0 > ../initramfs";
        cmd!(self.sh, "sh -c {script}").quiet().run()?;
        Ok(self.scratch.path().join("initramfs"))
    }
}
