//! What rperf saves of a command line. Other arguments than files may be passwords or keys.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A linker has thousands of arguments.
const MOST_FILES: usize = 16;
const MOST_WORDS_JUDGED: usize = 1024;
const MOST_BYTES_READ: u64 = 64 << 10;

/// Which arguments are saved with the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arguments {
    #[default]
    Files,
    All,
}

/// What may be saved of a command that runs in rperf's own working folder.
pub fn command_line(words: &[impl AsRef<OsStr>], arguments: Arguments) -> Vec<String> {
    let words = Vec::from_iter(words.iter().map(|word| word.as_ref().as_bytes()));
    saved(&words, arguments, Path::to_owned)
}

/// The same for a running process. It can block, on that process's memory or on its file systems.
pub fn command_line_of(pid: u32, arguments: Arguments) -> Option<Vec<String>> {
    let (process, mut bytes) = (PathBuf::from(format!("/proc/{pid}")), Vec::new());
    File::open(process.join("cmdline")).ok()?.take(MOST_BYTES_READ).read_to_end(&mut bytes).ok()?;
    // A process that has rewritten its title pads it with zeros.
    let length = bytes.iter().rposition(|byte| *byte != 0)? + 1;
    let words = Vec::from_iter(bytes[..length].split(|byte| *byte == 0));
    Some(saved(&words, arguments, |path| match path.strip_prefix("/") {
        Ok(below_root) => process.join("root").join(below_root),
        Err(_) => process.join("cwd").join(path),
    }))
}

/// `locate` gives the path by which rperf reaches one of the command's.
fn saved(words: &[&[u8]], arguments: Arguments, locate: impl Fn(&Path) -> PathBuf) -> Vec<String> {
    let text = |word: &[u8]| String::from_utf8_lossy(word).into_owned();
    let Some((first, rest)) = words.split_first().filter(|_| arguments == Arguments::Files) else {
        return words.iter().copied().map(text).collect();
    };
    let names_file = |word: &&[u8]| {
        let is_url = word.windows(3).any(|part| part == b"://");
        let file = || fs::metadata(locate(Path::new(OsStr::from_bytes(word))));
        !word.starts_with(b"-") && !is_url && file().is_ok_and(|file| !file.is_dir())
    };
    // A rewritten title, as of nginx or Node, has all the arguments in its first word.
    let is_title = first.contains(&b' ') && !names_file(first);
    let mut title = first.split(|byte| is_title && *byte == b' ');
    let program = title.next().unwrap_or_default();
    let program = program.strip_suffix(b":").filter(|_| is_title).unwrap_or(program);
    let files = title.chain(rest.iter().copied()).take(MOST_WORDS_JUDGED).filter(names_file);
    [program].into_iter().chain(files.take(MOST_FILES)).map(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(words: &[&str], arguments: Arguments) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("pg:/ann:secret@db")).unwrap();
        for file in ["in.txt", "my tool", "--password=x", "pg:/ann:secret@db/shop"] {
            fs::write(folder.path().join(file), "").unwrap();
        }
        let words = Vec::from_iter(words.iter().map(|word| word.as_bytes()));
        saved(&words, arguments, |path| folder.path().join(path))
    }

    #[test]
    fn only_the_program_and_its_files_are_kept() {
        let words =
            ["sort", "--password=x", "-p", "x", "", ".", "pg://ann:secret@db/shop", "in.txt"];
        assert_eq!(kept(&words, Arguments::Files), ["sort", "in.txt"]);
        assert_eq!(kept(&words, Arguments::All), words);
        assert!(kept(&[], Arguments::Files).is_empty());
    }

    #[test]
    fn a_rewritten_title_is_taken_apart() {
        assert_eq!(kept(&["web: --token abc in.txt"], Arguments::Files), ["web", "in.txt"]);
        assert_eq!(kept(&["my tool", "abc"], Arguments::Files), ["my tool"]);
    }
}
