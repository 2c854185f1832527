//! Tells the standard library and installed packages from the program, by a code object's file.

use crate::runtimes::native::library::dependencies::is_in_package;
use crate::text::paths::file_name;

/// The standard library's top-level modules that are written in Python, and may run for long.
const STANDARD_MODULES: &str = "_collections_abc _compression _pydatetime _pydecimal _pyio \
    _strptime _threading_local _weakrefset abc argparse ast asyncio base64 bisect bz2 calendar \
    codecs collections compression concurrent configparser contextlib contextvars copy copyreg csv \
    ctypes dataclasses datetime dbm decimal difflib dis email encodings enum filecmp fileinput \
    fnmatch fractions ftplib functools genericpath getpass gettext glob graphlib gzip hashlib heapq \
    hmac html http imaplib importlib inspect io ipaddress json linecache locale logging lzma \
    mailbox mimetypes multiprocessing numbers operator os pathlib pickle pkgutil platform \
    posixpath pprint queue random re reprlib runpy sched secrets selectors shelve shlex shutil \
    signal smtplib socket socketserver sqlite3 ssl statistics string struct subprocess tarfile \
    tempfile textwrap threading timeit tkinter tokenize tomllib traceback types typing unittest \
    urllib uuid warnings wave weakref wsgiref xml xmlrpc zipfile zipimport zoneinfo";

pub fn is_threading(file: &str) -> bool {
    file_name(file) == "threading.py" && is_standard_library(file)
}

pub fn is_greenlet_hub(file: &str) -> bool {
    ["gevent/hub.py", "eventlet/hubs/"].iter().any(|hub| file.contains(hub))
}

/// A program that PyInstaller froze has paths from the top of the module's package.
pub fn is_standard_library(file: &str) -> bool {
    let is_installed = ["/lib/python3", "/lib64/python3"].iter().any(|it| file.contains(it));
    let top = file.split('/').next().unwrap_or_default().trim_end_matches(".py");
    file.starts_with("<frozen ")
        || (is_installed && !is_in_package(file))
        || STANDARD_MODULES.split_ascii_whitespace().any(|module| module == top)
}

/// With the script that an installer writes to start a package, such as `bin/uvicorn`.
pub fn is_library(file: &str, function: &str) -> bool {
    let is_launcher = function == "<module>"
        && !file.ends_with(".py")
        && file.strip_suffix(file_name(file)).is_some_and(|folder| folder.ends_with("/bin/"));
    is_standard_library(file) || is_in_package(file) || is_launcher
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_tells_whose_code_it_is() {
        for (file, expected) in [
            ("/usr/lib/python3.11/queue.py", (true, true)),
            ("concurrent/futures/_base.py", (true, true)),
            ("threading.py", (true, true)),
            ("/srv/venv/lib/python3.13/site-packages/h11/_events.py", (false, true)),
            ("/usr/lib/python3/dist-packages/yaml/parser.py", (false, true)),
            ("/srv/venv/bin/uvicorn", (false, true)),
            ("/srv/bin/report.py", (false, false)),
            ("/srv/shop/queue.py", (false, false)),
            ("shop/queue.py", (false, false)),
        ] {
            assert_eq!(
                (is_standard_library(file), is_library(file, "<module>")),
                expected,
                "{file}"
            );
        }
    }
}
