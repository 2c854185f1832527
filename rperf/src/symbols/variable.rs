//! The name of a byte of data, in the words of the source code.

use super::fields::{Layer, Path};

/// A variable or another object, and the way into it to one byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// From the whole variable to the innermost field; never empty. A typedef, a base class or a
    /// library's wrapper is a step that keeps the path of the one before.
    pub steps: Vec<Step>,
    /// Of the byte, from the start of the variable.
    pub offset: u64,
    /// Whether the last step is a field of its own, not padding or a symbol of unknown type.
    pub is_exact: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// `registry.guard`, `slots[3]`, `Reader::epoch`.
    pub path: String,
    /// Without its namespace: `pthread_mutex_t`, `mutex`, `Mutex<u64>`.
    pub type_name: Option<String>,
    /// From the start of the variable.
    pub offset: u64,
    pub size: u64,
}

impl Variable {
    /// For a symbol without debug info.
    pub fn untyped(path: String, size: u64, offset: u64) -> Self {
        let steps = vec![Step { path, type_name: None, offset: 0, size }];
        Self { steps, offset, is_exact: false }
    }

    /// The object at `path.layers[root]`, called `name`. `separator` goes before its own members.
    pub(super) fn typed(mut name: String, mut separator: &str, path: &Path, root: usize) -> Self {
        let start = path.layers[root].offset;
        let step = |(index, layer): (usize, &Layer)| {
            if let Some(suffix) = layer.suffix(separator).filter(|_| index > 0) {
                name += &suffix;
                separator = ".";
            }
            let (type_name, size) = (layer.type_.name(), layer.size);
            Step { path: name.clone(), type_name, offset: layer.offset - start, size }
        };
        let steps = path.layers[root..].iter().enumerate().map(step).collect();
        Self { steps, offset: path.offset - start, is_exact: path.is_exact }
    }

    pub fn leaf(&self) -> &Step {
        &self.steps[self.steps.len() - 1]
    }

    /// `stats.hits`, or `stats+0x8` where no field is known.
    pub fn name(&self) -> String {
        match (self.leaf(), self.offset - self.leaf().offset) {
            (leaf, inside) if self.is_exact || inside == 0 => leaf.path.clone(),
            (leaf, inside) => format!("{}+{inside:#x}", leaf.path),
        }
    }
}
