//! Code and data to functions, lines, variables and fields.
//!
//! This reads DWARF, which is dear. A live capture therefore runs it on a thread of its own.

mod debuginfod;
mod dwarf;
mod fields;
pub mod gaps;
mod naming;
mod objects;
mod origin;
#[cfg(test)]
pub(crate) mod tests;
mod variable;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::debuginfod::Debuginfod;
use self::dwarf::{DebugInfo, SplitFiles};
pub use self::origin::{Origin, is_address};
pub use self::variable::{Step, Variable};
use crate::kernel::kallsyms::Kallsyms;
use crate::process::{BinaryId, Code, NamedFrame, Snapshot, contained};
use crate::runtimes::go;
use crate::runtimes::jit::Jits;
use crate::text::paths::file_name;

#[derive(Default)]
pub struct Symbols {
    snapshot: Snapshot,
    jits: Jits,
    /// Whether kernel addresses are those of the running kernel.
    is_live: bool,
    kernel: OnceCell<Kallsyms>,
    debug_info: RefCell<FxHashMap<BinaryId, Option<Rc<DebugInfo>>>>,
    go_tables: RefCell<FxHashMap<BinaryId, Option<go::Tables>>>,
    frames: FxHashMap<Code, Rc<[NamedFrame]>>,
    objects: objects::Cache,
    debuginfod: Debuginfod,
}

impl Symbols {
    /// It knows no process before [`Symbols::update`].
    pub fn for_this_machine() -> Self {
        Self { is_live: true, debuginfod: Debuginfod::from_env(), ..Self::default() }
    }

    pub fn for_recording(snapshot: Snapshot, kernel: Kallsyms) -> Self {
        Self {
            snapshot,
            kernel: kernel.into(),
            debuginfod: Debuginfod::from_env(),
            ..Self::default()
        }
    }

    /// Moves on to a later snapshot, and forgets the binaries that were released in between.
    pub fn update(&mut self, snapshot: Snapshot) {
        let old = std::mem::replace(&mut self.snapshot, snapshot);
        let is_kept = |id: BinaryId| Arc::ptr_eq(old.binary(id), self.snapshot.binary(id));
        if self.debug_info.get_mut().extract_if(|id, _| !is_kept(*id)).count() > 0 {
            self.objects = Default::default();
        }
        self.go_tables.get_mut().retain(|id, _| is_kept(*id));
        self.frames
            .retain(|code, _| !matches!(code, Code::File { binary, .. } if !is_kept(*binary)));
    }

    pub fn update_jits(&mut self, jits: Jits) {
        jits.catch_up();
        self.jits = jits;
    }

    pub fn thread_name(&self, tid: u32) -> Option<String> {
        self.snapshot.thread_names.get(&tid).map(|name| name.to_string())
    }

    pub fn kernel(&self) -> &Kallsyms {
        let running = || self.is_live.then(Kallsyms::read)?.ok();
        self.kernel.get_or_init(|| running().unwrap_or_default())
    }

    /// Go's own tables have all that its debug info has on code, and stripping leaves them.
    fn go_frames(&self, id: BinaryId, offset: u64) -> Option<Vec<NamedFrame>> {
        let (binary, mut tables) = (self.snapshot.binary(id), self.go_tables.borrow_mut());
        tables
            .entry(id)
            .or_insert_with(|| go::Tables::read(binary))
            .as_ref()?
            .frames(binary, offset)
    }

    fn debug_info(&self, binary: BinaryId) -> Option<Rc<DebugInfo>> {
        let read = || {
            let binary = self.snapshot.binary(binary);
            let download =
                |build_id: &[u8]| self.debuginfod.find(file_name(&binary.name), build_id);
            let ((elf, shared), (paths, root)) = (binary.debug_files(download)?, binary.places());
            DebugInfo::read(elf, shared.as_ref(), SplitFiles::beside(paths, root)).map(Rc::new)
        };
        self.debug_info.borrow_mut().entry(binary).or_insert_with(|| contained(read)).clone()
    }
}
