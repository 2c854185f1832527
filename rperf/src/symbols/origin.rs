//! Whose code a frame is in.

use serde::{Deserialize, Serialize};

use crate::process::NamedFrame;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    #[default]
    Own,
    /// A runtime's, or a dependency's.
    Library,
    /// It has no symbol, and goes by its address.
    Unnamed,
}

/// Whether a function is called by its address, or by its offset in a file.
pub fn is_address(function: &str) -> bool {
    function.starts_with("0x") || function.contains("+0x")
}

impl NamedFrame {
    pub fn origin(&self) -> Origin {
        if is_address(&self.frame.function) {
            Origin::Unnamed
        } else if self.is_runtime || self.is_library {
            Origin::Library
        } else {
            Origin::Own
        }
    }
}
