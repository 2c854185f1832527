//! Finds the debug info that was moved out of a binary, where GDB would look for it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::elf::Elf;
use super::files::{LARGEST_READ, RegularFile, Root, candidates};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// The debug file of `elf`, which lies at `path`, and where it was found.
pub fn separate(elf: &Elf, path: &Path, root: Option<&Root>) -> Option<(Elf, PathBuf)> {
    let mut paths = Vec::from_iter(elf.build_id.as_deref().and_then(by_build_id));
    let link = elf.link(".gnu_debuglink");
    if let (Some((name, _)), Some(folder)) = (&link, path.parent()) {
        let mirrored = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.into(), folder.join(".debug"), mirrored];
        paths.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    let wanted_sum = link.and_then(|(_, rest)| rest.last_chunk().copied().map(u32::from_le_bytes));
    first_match(paths, root, |debug| match &elf.build_id {
        _ if debug.file.stamp == elf.file.stamp => false,
        Some(build_id) => is_build_id(debug, build_id),
        None => wanted_sum.is_some() && checksum(&debug.file) == wanted_sum,
    })
}

/// The file into which `dwz` moved what several debug files had in common.
pub fn shared(elf: &Elf, path: &Path, root: Option<&Root>) -> Option<Elf> {
    let (name, build_id) = elf.link(".gnu_debugaltlink")?;
    let named = path.parent().map(|folder| folder.join(OsStr::from_bytes(&name)));
    let paths = named.into_iter().chain(by_build_id(&build_id)).collect();
    first_match(paths, root, |shared| is_build_id(shared, &build_id)).map(|(elf, _)| elf)
}

/// Where `perf record` keeps a copy of each binary that it sampled.
pub fn in_perf_cache(build_id: &[u8], file: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".debug").join(build_id_path(build_id)?).join(file))
}

/// Older versions of perf pad a short id with zeros.
pub fn is_build_id(elf: &Elf, wanted: &[u8]) -> bool {
    let padding = elf.build_id.as_deref().and_then(|build_id| wanted.strip_prefix(build_id));
    padding.is_some_and(|padding| padding.len() < wanted.len() && padding.iter().all(|b| *b == 0))
}

fn by_build_id(build_id: &[u8]) -> Option<PathBuf> {
    Some(Path::new(DEBUG_FOLDER).join(build_id_path(build_id)? + ".debug"))
}

fn build_id_path(build_id: &[u8]) -> Option<String> {
    let (first, rest) = build_id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}", hex(rest)))
}

pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().take(64).map(|byte| format!("{byte:02x}")).collect()
}

fn first_match(
    paths: Vec<PathBuf>,
    root: Option<&Root>,
    matches: impl Fn(&Elf) -> bool,
) -> Option<(Elf, PathBuf)> {
    paths.into_iter().find_map(|path| {
        let elf = candidates(root, &path).filter_map(|file| Elf::parse(file.into())).find(&matches);
        Some((elf?, path))
    })
}

fn checksum(file: &RegularFile) -> Option<u32> {
    const PIECE: u64 = 1 << 20;
    let size = Some(file.size()).filter(|size| *size <= 2 * LARGEST_READ)?;
    let mut sum = crc32fast::Hasher::new();
    for offset in (0..size).step_by(PIECE as usize) {
        sum.update(&file.read(offset, PIECE.min(size - offset))?);
    }
    Some(sum.finalize())
}
