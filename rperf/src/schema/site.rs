//! A place in the code.

use serde::{Deserialize, Serialize};

/// One function of a stack. An inlined call is a frame of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Demangled, or `file+0xoffset` where there is no symbol.
    pub function: String,
    /// `file:line`.
    pub source: Option<String>,
    /// The path of the binary, or `[kernel]`.
    pub dso: Option<String>,
}

/// The first frame outside the locking code and the language's runtime library, with its stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Site {
    pub function: Option<String>,
    pub source: Option<String>,
    pub dso: Option<String>,
    /// The thread's name.
    pub comm: Option<String>,
    /// Functions, leaf first.
    pub stack: Vec<String>,
    /// The `file:line` of each function in `stack`; empty when none is known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack_sources: Vec<Option<String>>,
}

impl Site {
    /// The site at `frames[index]`, of a stack given leaf first.
    pub fn at(frames: &[Frame], index: usize, comm: Option<String>) -> Self {
        let frame = frames.get(index);
        let has_sources = frames.iter().any(|frame| frame.source.is_some());
        let sources = frames.iter().filter(|_| has_sources).map(|frame| frame.source.clone());
        Self {
            function: frame.map(|frame| frame.function.clone()),
            source: frame.and_then(|frame| frame.source.clone()),
            dso: frame.and_then(|frame| frame.dso.clone()),
            comm,
            stack: frames.iter().map(|frame| frame.function.clone()).collect(),
            stack_sources: sources.collect(),
        }
    }
}
