//! Code that a JIT such as Node's describes in a perf map or a jitdump file.
//!
//! A JIT may write a function out long after it first ran. So while capturing, the files are only
//! opened. Their frames stay addresses, and get their names when the report is made.

mod dump;
mod files;
mod functions;
mod perf_map;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::files::Files;
use crate::process::{NamedFrame, SpaceId};
use crate::runtimes::native::frames::bare_frame;
use crate::runtimes::native::library::dependencies::is_in_package;
use crate::schema::Frame;
use crate::text::paths::file_name;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const MOST_PROCESSES: usize = 128;

pub const LOST_CODE: &str = "some frames are bare addresses: their code was unloaded, or its process \
    ended, before rperf could read what it was";

/// The processes that have run code from no file. A clone shares what is read of each.
#[derive(Clone, Default)]
pub struct Jits(FxHashMap<SpaceId, Jit>);

#[derive(Clone)]
struct Jit {
    pid: u32,
    looked_at: Instant,
    files: Arc<Mutex<Files>>,
}

impl Jit {
    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Jits {
    /// Opens the files of a process that has run such code, while it is still there.
    pub fn notice(&mut self, space: SpaceId, pid: u32) {
        if let Some(jit) = self.0.get_mut(&space) {
            // The naming thread may have them, and this one must not wait.
            if jit.looked_at.elapsed() > LOOK_EVERY
                && let Ok(mut files) = jit.files.try_lock()
            {
                files.look();
                jit.looked_at = Instant::now();
            }
        } else if self.0.len() < MOST_PROCESSES {
            let files = Arc::new(Mutex::new(Files::of(pid)));
            self.0.insert(space, Jit { pid, looked_at: Instant::now(), files });
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u32, SpaceId) -> bool) {
        self.0.retain(|space, jit| keep(jit.pid, *space));
    }

    /// Reads what has been added to the files.
    pub fn catch_up(&self) {
        self.0.values().for_each(|jit| jit.files().catch_up());
    }

    pub fn frame(&self, space: SpaceId, address: u64) -> Option<NamedFrame> {
        let mut files = self.0.get(&space)?.files();
        if files.is_in_vdso(address) {
            return Some(NamedFrame { is_runtime: true, ..bare_frame("[vdso]".into(), None) });
        }
        let (function, line) = files.function_at(address)?;
        let line = line.map(|line| format!("{}:{}", file_name(&line.file), line.number));
        Some(named(&function.name, line))
    }

    /// Sentences on the frames that [`Jits::frame`] could not name.
    pub fn blind_spots(&self) -> impl Iterator<Item = String> {
        let lost = self.0.values().any(|jit| jit.files().has_lost_code()).then(|| LOST_CODE.into());
        self.0.values().filter_map(|jit| jit.files().blind_spot()).chain(lost)
    }
}

/// V8 writes `JS:*name path:line:column`, where the mark tells which of its compilers made the code.
fn named(name: &str, line: Option<String>) -> NamedFrame {
    let script = ["JS:", "LazyCompile:", "Function:", "Script:", "Eval:"];
    let script = script.iter().find_map(|kind| name.strip_prefix(kind));
    let parts = script.and_then(|rest| {
        let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
        // Both the name and the path may have spaces.
        let space = [" node:", " file://", " /", " "].into_iter().find_map(|it| rest.rfind(it))?;
        Some((&rest[..space], &rest[space + 1..]))
    });
    let (function, place) = parts.unwrap_or((name, ""));
    let start = place.rsplit_once(':').map(|(start, _column)| file_name(start).into());
    let is_own =
        ["Builtin:", "BytecodeHandler:", "Stub:"].iter().any(|kind| name.starts_with(kind));
    let function = if function.is_empty() { "(anonymous)" } else { function }.into();
    NamedFrame {
        frame: Frame { function, source: line.or(start), dso: Some("[jit]".into()) },
        is_runtime: is_own || place.starts_with("node:"),
        is_library: is_in_package(place),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_function_has_one_name_in_each_of_v8s_tiers() {
        for (written, function, source, is_runtime) in [
            ("JS:*score /app/hot.js:5:15", "score", Some("hot.js:5"), false),
            ("LazyCompile:~get size /app/hot.js:9:3", "get size", Some("hot.js:9"), false),
            ("JS:*'score /app/hot.js:5:15", "score", Some("hot.js:5"), false),
            ("JS:+'score /my app/hot.js:5:15", "score", Some("hot.js:5"), false),
            ("JS:~GET /a file:///app/hot.mjs:2:1", "GET /a", Some("hot.mjs:2"), false),
            ("JS:^ node:fs:12:1", "(anonymous)", Some("node:fs:12"), true),
            ("void [App] Cart::Add(int)", "void [App] Cart::Add(int)", None, false),
        ] {
            let NamedFrame { frame, is_runtime: found, .. } = named(written, None);
            assert_eq!((&*frame.function, frame.source.as_deref()), (function, source));
            assert_eq!(found, is_runtime);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn any_name_gives_a_function(name in "(JS:)?([*' /:é]|node:|.){0,20}") {
            prop_assert!(!named(&name, None).frame.function.is_empty());
        }
    }
}
