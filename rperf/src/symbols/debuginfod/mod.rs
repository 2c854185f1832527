//! Downloads debug files by build id from the servers in `DEBUGINFOD_URLS`.

mod cache;
mod http;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use debuginfod::{BuildId, Client};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::termios::{LocalModes, tcgetattr};
use tempfile::NamedTempFile;

use self::http::Http;
use crate::process::debug_files::{hex, is_build_id};
use crate::process::elf::Elf;
use crate::process::files::{LARGEST_READ, RegularFile};
use crate::text::console;

/// A server that failed is left alone for this long, so that it delays one file and not each.
const RETRY_AFTER: Duration = Duration::from_secs(600);
const MOST_PROBLEMS: usize = 4;

#[derive(Default)]
pub struct Debuginfod {
    servers: Vec<Server>,
    limits: Limits,
    problems: RefCell<BTreeSet<String>>,
}

struct Server {
    url: String,
    /// Its files may be used only with a valid IMA signature, which rperf cannot check.
    needs_signature: bool,
    failed_at: Cell<Option<Instant>>,
}

/// From the variables that elfutils defines. Zero, which there means none, gives the default.
#[derive(Clone, Copy, Default)]
struct Limits {
    silence: Duration,
    download: Duration,
    bytes: u64,
}

impl Debuginfod {
    pub fn from_env() -> Self {
        let number = |name, default| {
            let value = std::env::var(name).ok().and_then(|text| text.trim().parse::<u32>().ok());
            value.filter(|value| *value > 0).map_or(default, u64::from)
        };
        let limits = Limits {
            silence: Duration::from_secs(number("DEBUGINFOD_TIMEOUT", 10)),
            download: Duration::from_secs(number("DEBUGINFOD_MAXTIME", 60)),
            bytes: number("DEBUGINFOD_MAXSIZE", LARGEST_READ),
        };
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let (mut servers, mut needs_signature) = (Vec::new(), false);
        for word in urls.split_whitespace() {
            // A policy for signatures holds for the servers after it. An unknown one may be strict.
            match word.to_lowercase().strip_prefix("ima:") {
                Some(policy) => needs_signature = policy != "ignore",
                None => {
                    let url = word.trim_end_matches('/').into();
                    servers.push(Server { url, needs_signature, failed_at: Cell::new(None) });
                }
            }
        }
        Self { servers, limits, problems: RefCell::default() }
    }

    /// The debug file of the binary called `name`.
    pub fn find(&self, name: &str, build_id: &[u8]) -> Option<Elf> {
        if self.servers.is_empty() {
            return None;
        }
        let cached = cache::path_of(&hex(build_id))
            .and_then(|path| checked(RegularFile::open(&path)?, build_id));
        let is_trusted =
            |server: &&Server| server.failed_at.get().is_none_or(|at| at.elapsed() > RETRY_AFTER);
        cached.or_else(|| {
            self.servers.iter().filter(is_trusted).find_map(|server| {
                let downloaded = self.download(server, name, build_id);
                downloaded
                    .map_err(|error| {
                        self.note(format!("{} for {name}: {error:#}", server.public_url()))
                    })
                    .ok()?
            })
        })
    }

    pub fn warnings(&self) -> Vec<String> {
        self.problems
            .borrow()
            .iter()
            .map(|problem| format!("debuginfod failed: {problem}"))
            .collect()
    }

    fn note(&self, problem: String) {
        let mut problems = self.problems.borrow_mut();
        if problems.len() < MOST_PROBLEMS {
            problems.insert(problem);
        }
    }

    fn download(&self, server: &Server, name: &str, build_id: &[u8]) -> Result<Option<Elf>> {
        ensure!(
            !server.needs_signature,
            "not asked, since rperf cannot check the signatures that ima:enforcing requires; \
             `debuginfod-find debuginfo {}` can, and puts the file in the cache",
            hex(build_id)
        );
        server.failed_at.set(Some(Instant::now()));
        let client = Client::builder()
            .http_client(Http::new(&server.url, self.limits.silence, self.limits.download))
            .build([&*server.url]);
        let client = client.ok().flatten().context("it is no URL; correct DEBUGINFOD_URLS")?;
        let response = client.fetch_debug_info(&BuildId::raw(build_id));
        let Some(response) = response.map_err(|error| anyhow!("{}", error.root_cause()))? else {
            server.failed_at.set(None);
            return Ok(None);
        };
        let mut file = NamedTempFile::new().context("cannot make a temporary file; set TMPDIR")?;
        let mut body = progress(name, &server.public_url())
            .wrap_read(response.data.take(self.limits.bytes + 1));
        let size = io::copy(&mut body, &mut file)
            .context("the download broke off; if it needs longer, raise DEBUGINFOD_MAXTIME")?;
        server.failed_at.set(None);
        ensure!(
            size <= self.limits.bytes,
            "the file has over {} bytes; raise DEBUGINFOD_MAXSIZE",
            self.limits.bytes
        );
        let elf = RegularFile::open(file.path()).and_then(|file| checked(file, build_id));
        let elf = elf.context("the file that it sent has another build id")?;
        if let Err(error) = cache::keep(&hex(build_id), file.reopen()?) {
            self.note(format!("{error:#}"));
        }
        Ok(Some(elf))
    }
}

impl Server {
    /// Without a password, since reports are passed on.
    fn public_url(&self) -> String {
        match (self.url.split_once("://"), self.url.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, host))) => format!("{scheme}://{host}"),
            _ => self.url.clone(),
        }
    }
}

fn checked(file: RegularFile, build_id: &[u8]) -> Option<Elf> {
    Elf::parse(file.into()).filter(|elf| is_build_id(elf, build_id))
}

fn progress(name: &str, url: &str) -> ProgressBar {
    // A terminal without line editing is the screen of `top`.
    if tcgetattr(io::stderr())
        .is_ok_and(|terminal| !terminal.local_modes.contains(LocalModes::ICANON))
    {
        return ProgressBar::hidden();
    }
    console::note(&format!("downloading debug info for {name} from {url}"));
    let style =
        ProgressStyle::with_template("  {bytes}, {bytes_per_sec}").expect("the template is valid");
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}
