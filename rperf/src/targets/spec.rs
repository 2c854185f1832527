//! What the user asked to watch.

use std::ffi::OsString;
use std::time::Duration;

use super::command_line::Arguments;
use super::family::Children;
use crate::kernel::child::Launch;
use crate::kernel::id_list::IdList;

#[derive(Clone, Debug, Default)]
pub struct TargetSpec {
    pub command: Vec<OsString>,
    pub saved_arguments: Arguments,
    pub launch: Launch,
    pub all: bool,
    pub pids: Vec<u32>,
    pub children: Children,
    pub tids: Vec<u32>,
    pub cgroups: Vec<String>,
    pub cpus: Option<IdList>,
    pub duration: Option<Duration>,
    pub as_user: bool,
}
