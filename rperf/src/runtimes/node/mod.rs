//! Node.js: JavaScript frames from V8's heap, its collector, and libuv's thread pool.

mod activity;
mod heap;
mod layout;
mod pool;
mod stacks;

use std::fs::File;

use rperf_common::user_stack::UserStack;

use self::layout::Layout;
use self::pool::Pool;
use self::stacks::Stacks;
use super::native::Native;
use super::native::waits::{Class, IdleKind, Use};
use super::runtime::{Activity, FutexWait, Runtime};
use super::tasks::TaskReader;
use crate::kernel::memory::guarded;
use crate::probes::Probes;
use crate::process::binary::Binary;
use crate::process::{BinaryId, Code, LATEST, NamedFrame, Processes};
use crate::text::paths::file_name;

struct Node {
    pid: u32,
    binary: BinaryId,
    stacks: Stacks,
}

/// A V8 that cannot be read is left to its perf map, and to the warning that asks for one.
pub fn detect(pid: u32, processes: &mut Processes, _: &mut Probes) -> Option<Box<dyn Runtime>> {
    let with_layout = |id| Some((id, layout_of(processes.binary(id))?));
    let (binary, layout) = processes.binaries_of(pid, LATEST).find_map(with_layout)?;
    let memory = guarded(pid, move || File::open(format!("/proc/{pid}/mem")).ok())?;
    Some(Box::new(Node { pid, binary, stacks: Stacks::new(pid, binary, layout, memory) }))
}

/// A program that was packed into a copy of Node has another name, but still Node's section `lpstub`.
fn layout_of(binary: &Binary) -> Option<Layout> {
    let has_name = ["node", "libnode"].iter().any(|it| file_name(&binary.name).starts_with(it));
    (has_name || binary.elf()?.section("lpstub").is_some()).then_some(())?;
    Layout::read(|name| binary.initial_value(&format!("v8dbg_{name}")))
}

impl Runtime for Node {
    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        self.stacks.unwind(stack, processes)
    }

    fn classify(&self, wait: &FutexWait) -> Use {
        match Native.classify(wait) {
            Use { class: Class::Idle(_), .. } if activity::is_idle_worker(wait.frames) => {
                Use { class: Class::Idle(IdleKind::Pool), ..Use::UNKNOWN }
            }
            native => native,
        }
    }

    fn activity(&self, frames: &[NamedFrame]) -> Activity {
        activity::of(frames)
    }

    fn tasks(&mut self, processes: &Processes) -> Option<Box<dyn TaskReader>> {
        let is_libuv = |id: &BinaryId| file_name(&processes.binary(*id).name).starts_with("libuv.");
        let libuv = processes.binaries_of(self.pid, LATEST).find(is_libuv).unwrap_or(self.binary);
        let binary = processes.binary(libuv);
        // V8 maps a part of Node's file a second time, so a mapping may not tell where that is loaded.
        let is_fixed = binary.elf()?.is_fixed;
        let address = |name: &str| match is_fixed {
            true => binary.symbols().variable_named(name),
            false => processes.variable_address(self.pid, libuv, name),
        };
        let queues = vec![address("slow_io_pending_wq")?, address("wq")?];
        Some(Box::new(Pool { queues, placeholder: address("run_slow_work_message") }))
    }

    fn blind_spots(&self) -> Vec<String> {
        let Stacks { calls, unnamed_calls, .. } = self.stacks;
        let unnamed = format!(
            "{unnamed_calls} of {calls} JavaScript frames of pid {} have no name: it had ended, or \
             had moved their functions, before they were read",
            self.pid
        );
        Vec::from_iter((unnamed_calls > calls / 5 + 100).then_some(unnamed))
    }
}
