//! Walks the Java frames in a copied stack, from the call into native code back to the call from it.
//!
//! Compiled code keeps no frame pointer, but each blob knows the size of its frame. The
//! interpreter keeps one, with the method and the current instruction just below it.

use rperf_common::user_stack::UserRegisters as Registers;

use super::bytecode::follows_monitor_enter;
use super::code_cache::{Blob, CodeCache, Content};
use super::methods::{BytecodeSite, JavaFrame, Methods, Position};
use super::vm::Vm;

const MOST_FRAMES: usize = 128;
const SEARCHED_WORDS: u64 = 256;
/// Return addresses may be signed in the bits above these.
const ADDRESS_BITS: u64 = u64::MAX >> 16;

/// Words below an interpreted frame's pointer.
const CALLERS_STACK_SLOT: u64 = 1;
const METHOD_SLOT: u64 = 3;
const INSTRUCTION_SLOT: u64 = if cfg!(target_arch = "aarch64") { 9 } else { 8 };

pub enum Frame {
    Java(JavaFrame),
    Stub(String),
}

/// What the innermost Java frame is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doing {
    /// It was interrupted, at any instruction.
    Running,
    ReleasingMonitor,
    CallingNative,
    CallingJava,
}

pub struct Walk<'a> {
    pub vm: &'a Vm,
    pub code: &'a mut CodeCache,
    pub methods: &'a mut Methods,
    /// A word of the copied stack.
    pub stack: &'a dyn Fn(u64) -> Option<u64>,
    /// Where others have waited for the monitor that this thread releases.
    pub awaited_at: &'a [BytecodeSite],
    /// The stack is a virtual thread's on the heap, where interpreted frames link by distances.
    pub is_frozen: bool,
    /// Leaf first.
    pub frames: Vec<Frame>,
}

impl Walk<'_> {
    /// Adds frames from `at` on. Returns the registers of the native code that called them, if the
    /// walk got so far.
    pub fn run(&mut self, mut at: Registers, mut doing: Doing) -> Option<Registers> {
        while self.frames.len() < MOST_FRAMES {
            if at.ip == self.code.entry_return {
                return self.by_frame_pointer(at);
            }
            let caller;
            (caller, doing) = if self.code.interpreter.contains(&at.ip) {
                (self.interpreted(at, doing)?, Doing::CallingJava)
            } else {
                let blob = self.code.blob_at(self.vm, self.methods, at.ip)?;
                let callers_doing = self.generated(&blob, at, doing);
                (self.caller_of(&blob, at, doing)?, callers_doing)
            };
            at = caller;
        }
        None
    }

    /// The same, from the frame pointer and the address that a frame has saved at `start`.
    pub fn run_above(&mut self, start: u64) -> Option<Registers> {
        let at = self.above(Registers { ip: 0, sp: start, fp: 0, lr: 0 }, 16)?;
        self.run(at, Doing::CallingNative)
    }

    /// `link` is a word of an interpreted frame, which a frozen one keeps relative to `base`.
    fn resolve(&self, base: u64, link: u64) -> u64 {
        if self.is_frozen { base.wrapping_add(link.wrapping_mul(8)) } else { link }
    }

    fn interpreted(&mut self, at: Registers, doing: Doing) -> Option<Registers> {
        let slot = |index: u64| (self.stack)(at.fp.wrapping_sub(8 * index));
        let method = self.methods.get(self.vm, slot(METHOD_SLOT)?)?;
        // While it runs, the current instruction is only in a register.
        let saved = slot(INSTRUCTION_SLOT)
            .filter(|saved| doing != Doing::Running && method.bytecode.contains(saved));
        let position = saved.map_or(Position::Unknown, |saved| {
            let bci = (saved - method.bytecode.start) as u16;
            let is_entering = doing == Doing::CallingNative
                && method
                    .read_bytecode(self.vm)
                    .is_some_and(|all| follows_monitor_enter(&all, bci));
            match doing {
                // Its first instruction may call the JVM too, but then no lock is waited for.
                Doing::CallingNative if bci == 0 && method.is_synchronized() => Position::Entry,
                _ => Position::At(bci - u16::from(is_entering)),
            }
        });
        // An adapter may have made room for the arguments below a compiled caller's frame.
        let sp = slot(CALLERS_STACK_SLOT).map(|link| self.resolve(at.fp, link));
        self.frames.push(Frame::Java(JavaFrame { method, position }));
        Some(Registers { sp: sp?, ..self.by_frame_pointer(at)? })
            .filter(|caller| caller.fp != at.fp)
    }

    /// Adds a blob's frames, and says what that makes its caller do.
    fn generated(&mut self, blob: &Blob, at: Registers, doing: Doing) -> Doing {
        let compiled = match &blob.content {
            Content::Compiled(compiled) => compiled,
            Content::Stub(name) => {
                self.frames.push(Frame::Stub(name.clone()));
                return if doing == Doing::Running { Doing::CallingNative } else { doing };
            }
        };
        let slot = compiled.original_address_slot(at.ip);
        let ip = slot.and_then(|slot| (self.stack)(at.sp.wrapping_add(slot))).unwrap_or(at.ip);
        let frames = match doing {
            Doing::Running => compiled.frames_near(self.vm, self.methods, ip.wrapping_add(1)),
            Doing::ReleasingMonitor if !compiled.describes(ip) => {
                compiled.frames_in_monitor(self.vm, self.methods, self.awaited_at)
            }
            _ => compiled.frames_near(self.vm, self.methods, ip),
        };
        self.frames.extend(frames.iter().cloned().map(Frame::Java));
        Doing::CallingJava
    }

    /// A frame may be half built or half gone, or a stub may have its own idea of one. So this
    /// takes the first of the possible callers that is at a call.
    fn caller_of(&mut self, blob: &Blob, at: Registers, doing: Doing) -> Option<Registers> {
        let whole = self.above(at, blob.frame_size);
        let is_stub = matches!(blob.content, Content::Stub(_));
        let possible = match doing {
            Doing::Running => {
                [whole, self.frameless(at), self.above(at, 16), self.by_frame_pointer(at)]
            }
            _ => [whole, self.by_frame_pointer(at), None, None],
        };
        let mut possible = possible.into_iter().flatten();
        // Compiled code calls some stubs at addresses that it does not describe.
        let in_any_code = possible.clone().find(|caller| is_stub && self.code.contains(caller.ip));
        let exact = in_any_code.filter(|_| whole.is_some());
        let described = exact.or_else(|| possible.find(|caller| self.is_after_call(caller.ip)));
        described
            .or_else(|| (is_stub && doing == Doing::Running).then(|| self.search_for_caller(at))?)
            .or(in_any_code)
    }

    /// A stub that hashes or copies uses the frame pointer as any register. Its caller is the first
    /// address in a compiled method whose own frame returns to a call.
    fn search_for_caller(&mut self, at: Registers) -> Option<Registers> {
        (1..=SEARCHED_WORDS).find_map(|words| {
            let sp = at.sp.checked_add(8 * words)?;
            let caller = Registers {
                ip: (self.stack)(sp - 8).filter(|ip| self.code.contains(*ip))?,
                sp,
                ..at
            };
            let blob = self.code.blob_at(self.vm, self.methods, caller.ip)?;
            let above = self
                .above(caller, blob.frame_size)
                .filter(|_| matches!(blob.content, Content::Compiled(_)))?;
            self.is_after_call(above.ip).then_some(caller)
        })
    }

    fn is_after_call(&mut self, address: u64) -> bool {
        address == self.code.entry_return
            || self.code.interpreter.contains(&address)
            || self.code.blob_at(self.vm, self.methods, address).is_some_and(|blob| {
                matches!(&blob.content, Content::Compiled(compiled)
                    if compiled.describes(address) || compiled.original_address_slot(address).is_some())
            })
    }

    /// The caller of a frame of `size` bytes, which ends in the saved frame pointer and return address.
    fn above(&self, at: Registers, size: u64) -> Option<Registers> {
        let saved = at.sp.checked_add(size.checked_sub(16)?)?;
        let (fp, ip) = ((self.stack)(saved)?, (self.stack)(saved.checked_add(8)?)?);
        let ip = ip & ADDRESS_BITS;
        let fp = if self.code.interpreter.contains(&ip) { self.resolve(saved, fp) } else { fp };
        Some(Registers { ip, sp: saved.checked_add(16)?, fp, lr: 0 })
    }

    fn by_frame_pointer(&self, at: Registers) -> Option<Registers> {
        (at.fp >= at.sp).then(|| self.above(Registers { sp: at.fp, ..at }, 16))?
    }

    fn frameless(&self, at: Registers) -> Option<Registers> {
        Some(match cfg!(target_arch = "aarch64") {
            true => Registers { ip: at.lr & ADDRESS_BITS, ..at },
            false => Registers { ip: (self.stack)(at.sp)?, sp: at.sp.checked_add(8)?, ..at },
        })
    }
}
