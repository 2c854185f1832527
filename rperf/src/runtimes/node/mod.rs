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
use super::native::frames::symbol_frame;
use super::native::waits::{Class, IdleKind, Use};
use super::runtime::{Activity, FutexWait, Runtime};
use super::tasks::TaskReader;
use crate::kernel::memory::guarded;
use crate::probes::Probes;
use crate::process::binary::Binary;
use crate::process::{BinaryId, Code, LATEST, NamedFrame, Processes};
use crate::text::paths::file_name;

/// With fewer stacks, the pool only loads the program's files.
const BUSY_POOL: u64 = 100;

struct Node {
    pid: u32,
    binary: BinaryId,
    stacks: Stacks,
    /// The binary that has libuv, if that lacks the symbols of its queues.
    stripped_libuv: Option<BinaryId>,
    /// The stacks at which a thread of that pool was at work.
    pool_stacks: u64,
}

/// A V8 that cannot be read is left to its perf map, and to the warning that asks for one.
pub fn detect(pid: u32, processes: &mut Processes, _: &mut Probes) -> Option<Box<dyn Runtime>> {
    let with_layout = |id| Some((id, layout_of(processes.binary(id))?));
    let (binary, layout) = processes.binaries_of(pid, LATEST).find_map(with_layout)?;
    let memory = guarded(pid, move || File::open(format!("/proc/{pid}/mem")).ok())?;
    let stacks = Stacks::new(pid, binary, layout, memory);
    Some(Box::new(Node { pid, binary, stacks, stripped_libuv: None, pool_stacks: 0 }))
}

/// A program that was packed into a copy of Node has another name, but still Node's section `lpstub`.
fn layout_of(binary: &Binary) -> Option<Layout> {
    let has_name = ["node", "libnode"].iter().any(|it| file_name(&binary.name).starts_with(it));
    (has_name || binary.elf()?.section("lpstub").is_some()).then_some(())?;
    Layout::read(|name| binary.initial_value(&format!("v8dbg_{name}")))
}

fn is_libuv(binary: &Binary) -> bool {
    file_name(&binary.name).starts_with("libuv.")
}

impl Runtime for Node {
    fn unwind(&mut self, stack: &UserStack, processes: &mut Processes) -> Vec<Code> {
        let frames = self.stacks.unwind(stack, processes);
        if let Some(libuv) = self.stripped_libuv.filter(|_| stack.tid != stack.pid) {
            let file_of = |code: &Code| symbol_frame(processes, *code).frame.dso;
            let is_in =
                |code: &Code, id| file_of(code).as_deref() == Some(&*processes.binary(id).name);
            // libuv calls into Node there, where Node calls libuv on its other threads.
            let is_at_work =
                match frames.iter().rposition(|it| is_in(it, libuv) || is_in(it, self.binary)) {
                    Some(_) if libuv == self.binary => {
                        bytemuck::bytes_of(&stack.comm).starts_with(b"libuv-worker")
                    }
                    Some(at) => {
                        is_in(&frames[at], libuv) && frames.iter().any(|it| is_in(it, self.binary))
                    }
                    None => false,
                };
            self.pool_stacks += u64::from(is_at_work);
        }
        frames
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
        let mut binaries = processes.binaries_of(self.pid, LATEST);
        let libuv = binaries.find(|id| is_libuv(processes.binary(*id))).unwrap_or(self.binary);
        let binary = processes.binary(libuv);
        // V8 maps a part of Node's file a second time, so a mapping may not tell where that is loaded.
        let is_fixed = binary.elf()?.is_fixed;
        let address = |name: &str| match is_fixed {
            true => binary.symbols().variable_named(name),
            false => processes.variable_address(self.pid, libuv, name),
        };
        self.stripped_libuv = address("wq").is_none().then_some(libuv);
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
        let pool = format!(
            "the queue of libuv's thread pool in pid {} is not seen, since libuv has no symbol table; \
             see whether a larger UV_THREADPOOL_SIZE helps",
            self.pid
        );
        let spots =
            [(unnamed_calls > calls / 5 + 100, unnamed), (self.pool_stacks >= BUSY_POOL, pool)];
        spots.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }
}
