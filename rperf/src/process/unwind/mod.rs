//! Walks a copied piece of stack.

#[cfg(target_arch = "x86_64")]
mod epilogue;
mod tail_calls;

use std::rc::Rc;

use framehop::{
    CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder, UnwinderNative,
};
use rperf_common::user_stack::UserRegisters;
use rustc_hash::FxHashMap;

use super::{Code, Processes, contained};
use crate::cache;

const MOST_FRAMES: usize = 128;
const MOST_REMEMBERED: usize = 65_536;

/// What has been worked out from unwind tables and machine code.
#[derive(Default)]
pub struct Cache {
    rules: CacheNative<MayAllocateDuringUnwind>,
    described: cache::Cache<Code, Option<u64>, MOST_REMEMBERED>,
    /// By a callee and its caller.
    tail_callers: FxHashMap<(Code, Code), Rc<[Code]>>,
    #[cfg(target_arch = "x86_64")]
    epilogues: cache::Cache<Code, Rc<[epilogue::Epilogue]>, MOST_REMEMBERED>,
}

#[cfg(target_arch = "x86_64")]
fn native(registers: UserRegisters) -> UnwindRegsNative {
    UnwindRegsNative::new(registers.ip, registers.sp, registers.fp)
}

#[cfg(target_arch = "x86_64")]
fn frame_pointer(registers: &UnwindRegsNative) -> u64 {
    registers.bp()
}

/// Once a frame is unwound: where it returns to.
#[cfg(target_arch = "x86_64")]
fn return_address(registers: &UnwindRegsNative) -> u64 {
    registers.ip()
}

#[cfg(target_arch = "aarch64")]
fn return_address(registers: &UnwindRegsNative) -> u64 {
    registers.lr()
}

#[cfg(target_arch = "aarch64")]
fn frame_pointer(registers: &UnwindRegsNative) -> u64 {
    registers.fp()
}

#[cfg(target_arch = "aarch64")]
fn native(registers: UserRegisters) -> UnwindRegsNative {
    // Return addresses may be signed in the bits above a 48-bit address.
    let mask = framehop::aarch64::PtrAuthMask(u64::MAX >> 16);
    UnwindRegsNative::new_with_ptr_auth_mask(mask, registers.lr, registers.sp, registers.fp)
}

impl Processes {
    /// The stack, leaf first, as far as `stack` (a copy from `registers.sp` up) reaches. Callers
    /// point into their call instruction. Tail calls are not traced in a binary that `is_library`.
    pub fn unwind(
        &mut self,
        pid: u32,
        time: u64,
        registers: UserRegisters,
        stack: &[u8],
        is_library: fn(&str) -> bool,
    ) -> Vec<Code> {
        let read = |address: u64| {
            let rest = stack.get(address.wrapping_sub(registers.sp) as usize..);
            rest.and_then(<[u8]>::first_chunk).map(|word| u64::from_ne_bytes(*word))
        };
        let mut frames = Vec::with_capacity(MOST_FRAMES / 4);
        self.unwind_until((pid, time), registers, &read, is_library, |_, _, _| false, &mut frames);
        frames
    }

    /// Adds to `frames` until it comes to code that `is_generated`, which its runtime must walk.
    /// Returns the registers there. Unless `frames` is empty, `at.ip` is a return address.
    pub fn unwind_until(
        &mut self,
        process @ (pid, time): (u32, u64),
        at: UserRegisters,
        read: &impl Fn(u64) -> Option<u64>,
        is_library: fn(&str) -> bool,
        mut is_generated: impl FnMut(&Self, Code, u64) -> bool,
        frames: &mut Vec<Code>,
    ) -> Option<UserRegisters> {
        if self.unwind_cache.tail_callers.len() > MOST_REMEMBERED {
            self.unwind_cache.tail_callers.clear();
        }
        let mut code = match frames.is_empty() {
            true => self.code_at(pid, time, at.ip),
            false => self.call_before(process, at.ip)?,
        };
        if is_generated(self, code, at.ip) {
            return Some(at);
        }
        let mut native = native(at);
        frames.push(code);
        while frames.len() < MOST_FRAMES {
            let caller = self.step(process, code, frames.len() == 1, &mut native, read)?;
            let ip = return_address(&native);
            if is_generated(self, caller, ip.wrapping_sub(1)) {
                let (sp, fp) = (native.sp(), frame_pointer(&native));
                return Some(UserRegisters { ip, sp, fp, lr: 0 });
            }
            frames.extend_from_slice(&self.tail_callers(code, caller, is_library));
            frames.push(caller);
            code = caller;
        }
        None
    }

    /// The call that returns to `address`, if that is in code.
    fn call_before(&mut self, (pid, time): (u32, u64), address: u64) -> Option<Code> {
        let within = address.wrapping_sub(1);
        match self.code_at(pid, time, within) {
            code @ Code::File { .. } => Some(code),
            code => self.table.at(pid, time)?.memory.find(time, within)?.executable.then_some(code),
        }
    }

    /// The caller of the function that holds `code`: by the unwind table, else by the function's
    /// own instructions, else by the frame pointer.
    fn step(
        &mut self,
        process: (u32, u64),
        code: Code,
        is_leaf: bool,
        registers: &mut UnwindRegsNative,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<Code> {
        let described = self.unwind_cache.described.get(&code).copied().unwrap_or_else(|| {
            let described = self.described(code);
            self.unwind_cache.described.put(code, described);
            described
        });
        #[cfg(target_arch = "x86_64")]
        if described.is_none()
            && let Some(caller) = self.step_by_epilogue(process, code, is_leaf, registers, read)
        {
            return Some(caller);
        }
        let by_frame_pointer;
        let (unwinder, address) = match (code, described) {
            (Code::File { binary, .. }, Some(address)) => {
                (&self.binaries[binary].unwind_table()?.unwinder, address)
            }
            _ => {
                by_frame_pointer = UnwinderNative::new();
                (&by_frame_pointer, 0)
            }
        };
        let address = match is_leaf {
            true => FrameAddress::from_instruction_pointer(address),
            false => FrameAddress::from_return_address(address.wrapping_add(1))?,
        };
        let (rules, mut read) = (&mut self.unwind_cache.rules, |at| read(at).ok_or(()));
        let caller =
            contained(|| unwinder.unwind_frame(address, registers, rules, &mut read).ok()?)?;
        self.call_before(process, caller)
    }

    /// The address at link time of code that an unwind table covers.
    fn described(&self, code: Code) -> Option<u64> {
        let Code::File { binary, offset } = code else { return None };
        let binary = &self.binaries[binary];
        let address = binary.elf()?.code_address(offset)?;
        binary.unwind_table()?.function_bounds(address).map(|_| address)
    }
}
