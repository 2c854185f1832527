//! What a sampled wait was for, once its frames have names.

use std::hash::BuildHasher;

use rperf_common::key::key_of;
use rustc_hash::FxBuildHasher;

use super::sampler::Awaited;
use crate::process::{Data, NamedFrame};
use crate::reports::lock::name::after_variable;
use crate::runtimes::tasks::{Interpreter, WaitKind};
use crate::schema::Site;
use crate::symbols::Symbols;
use crate::tracer::naming::resources::word_of;

impl Awaited {
    pub fn interpret(
        &self,
        interpreter: Interpreter,
        symbols: &mut Symbols,
    ) -> (Vec<NamedFrame>, WaitKind) {
        let mut frames = symbols.stack_frames(&self.stack);
        let kind = interpreter(&mut frames, self.kind);
        (frames, kind)
    }

    /// Equal for the waits for one object.
    pub fn queue(&self, pid: u32, kind: WaitKind) -> u64 {
        let own = match (self.object(kind), kind.object_offset) {
            (Some(object), _) => return word_of(&object),
            (None, Some(_)) if self.name.is_some() => FxBuildHasher.hash_one(&self.name),
            (None, Some(_)) => FxBuildHasher.hash_one(&*self.stack),
            (None, None) => FxBuildHasher.hash_one(kind.type_name),
        };
        key_of(pid.into(), own)
    }

    /// After the global that holds the lock, or else after the code that waits for it.
    pub fn lock_name(&self, kind: WaitKind, site: &Site, symbols: &Symbols) -> String {
        let variable = self.object(kind).and_then(|object| symbols.variable(&object));
        // A site in square brackets is no function, but the thing itself.
        let function = function_of(site);
        let thing = function.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let name = variable.map(|it| after_variable(&it)).or(self
            .name
            .as_deref()
            .or(thing)
            .map(String::from));
        let by_line = site.source.as_ref().filter(|_| function.starts_with('{'));
        name.or(by_line.cloned()).unwrap_or_else(|| format!("{function}()"))
    }

    /// The lock, channel or the like, where it is known and `kind` has one.
    pub fn object(&self, kind: WaitKind) -> Option<Data> {
        Some(self.object.as_ref()?.offset_by(-i64::from(kind.object_offset?)))
    }
}

/// The body of an `async fn` is a closure to the compiler.
pub fn function_of(site: &Site) -> &str {
    site.function.as_deref().unwrap_or("unknown code").trim_end_matches("::{{closure}}")
}
