//! Plays through x86-64 code on a private copy of a process's memory.
//!
//! A suspended future has no stack, but a poll rebuilds one: each `async fn` jumps to its await and
//! polls what it awaits, down to the primitive that compares the waker that it holds. The emulator
//! reports each such place with its calls. It knows the integer instructions that such a path has,
//! and passes over the others. Nothing is ever written to the process.

use iced_x86::{ConditionCode, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::Image;
use crate::runtimes::tasks::Memory;

const MOST_STEPS: usize = 30_000;
const MOST_CALLS: usize = 128;
const MOST_HITS: usize = 8;
const LINE: usize = 2048;
const MOST_LINES: usize = 1024;

/// No process has memory here. It starts zeroed, like a new thread's.
const SCRATCH: u64 = 1 << 62;
const STACK: u64 = SCRATCH + (1 << 24);
const THREAD_POINTER: u64 = SCRATCH + (2 << 24);
const HEAP: u64 = SCRATCH + (3 << 24);

/// A process's memory, read a line at a time.
pub struct Lines<'a> {
    memory: &'a dyn Memory,
    lines: FxHashMap<u64, Vec<u8>>,
}

impl<'a> Lines<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, lines: FxHashMap::default() }
    }

    /// From `address` to the end of its line.
    fn rest(&mut self, address: u64) -> Option<&mut [u8]> {
        let skipped = address as usize % LINE;
        (self.lines.len() < MOST_LINES).then_some(())?;
        let line = self.lines.entry(address - skipped as u64).or_insert_with_key(|start| {
            let mut line = vec![0; LINE];
            if *start < SCRATCH {
                let length = self.memory.read(*start, &mut line);
                line.truncate(length);
            }
            line
        });
        line.get_mut(skipped..).filter(|rest| !rest.is_empty())
    }

    fn each_part(
        &mut self,
        address: u64,
        size: usize,
        mut visit: impl FnMut(usize, &mut [u8]),
    ) -> Option<()> {
        let mut done = 0;
        while done < size {
            let rest = self.rest(address.wrapping_add(done as u64))?;
            let length = rest.len().min(size - done);
            visit(done, &mut rest[..length]);
            done += length;
        }
        Some(())
    }

    /// At most 8 bytes.
    pub fn get(&mut self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.each_part(address, size, |at, part| bytes[at..][..part.len()].copy_from_slice(part))?;
        Some(u64::from_le_bytes(bytes))
    }

    pub fn set(&mut self, address: u64, size: usize, value: u64) -> Option<()> {
        self.each_part(address, size, |at, part| {
            part.copy_from_slice(&value.to_le_bytes()[at..][..part.len()])
        })
    }

    /// Whether the two words at `address` are a waker of `task`, in either order.
    pub fn has_waker(&mut self, address: u64, image: &Image, task: u64) -> bool {
        let words = [self.get(address, 8), self.get(address.wrapping_add(8), 8)];
        words.contains(&Some(image.waker_vtable)) && words.contains(&Some(task))
    }
}

/// A read of the process's own memory, by way of the task.
#[derive(Clone, Copy)]
pub struct Load {
    /// The load of the pointer that it went through. The first load is the task's address itself.
    pub parent: usize,
    pub address: u64,
    pub size: usize,
    pub value: u64,
}

/// A place at which the poll came upon a waker of its task.
pub struct Hit {
    pub waker: u64,
    pub load: usize,
    /// Leaf first.
    pub frames: Vec<u64>,
    /// How many of the calls were through a vtable.
    pub dynamic_calls: usize,
}

#[derive(Clone, Copy, Default)]
struct Value {
    bits: u64,
    /// The load that it was computed from.
    origin: Option<usize>,
}

fn plain(bits: u64) -> Value {
    Value { bits, origin: None }
}

#[derive(Clone, Copy, Default)]
struct Flags {
    zero: bool,
    sign: bool,
    carry: bool,
    overflow: bool,
}

pub struct Emulator<'a> {
    image: &'a Image,
    task: u64,
    lines: Lines<'a>,
    registers: [Value; 16],
    vectors: [[Value; 2]; 32],
    flags: Flags,
    ip: u64,
    /// Each call's address, and whether it was through a vtable.
    calls: Vec<(u64, bool)>,
    /// The origins of what was written.
    written: FxHashMap<u64, Option<usize>>,
    allocated: u64,
    pub loads: Vec<Load>,
    pub hits: Vec<Hit>,
    /// The calls at the last read of a future's state before the poll changed anything, and that load.
    pub resumed_at: Option<(Vec<u64>, usize)>,
    has_changed_task: bool,
}

fn mask(size: usize) -> u64 {
    u64::MAX >> (64 - 8 * size.clamp(1, 8))
}

fn signed(bits: u64, size: usize) -> i64 {
    let unused = 64 - 8 * size.clamp(1, 8);
    (bits << unused) as i64 >> unused
}

fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

fn size_of_operand(instruction: &Instruction, operand: u32) -> usize {
    match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).size(),
        OpKind::Memory => instruction.memory_size().size(),
        _ => 8,
    }
}

impl<'a> Emulator<'a> {
    /// Runs `poll(task)` as if the task's first word were `state`, for as far as that works.
    pub fn poll(
        memory: &'a dyn Memory,
        image: &'a Image,
        task: u64,
        poll: u64,
        state: u64,
    ) -> Self {
        let (registers, vectors, flags, calls, written, hits) = Default::default();
        let loads = vec![Load { parent: 0, address: 0, size: 8, value: task }];
        let lines = Lines::new(memory);
        let mut emulator = Self {
            image,
            task,
            lines,
            registers,
            vectors,
            flags,
            ip: poll,
            calls,
            written,
            allocated: 0,
            loads,
            hits,
            resumed_at: None,
            has_changed_task: false,
        };
        emulator.set(Register::RDI, Value { bits: task, origin: Some(0) });
        emulator.set(Register::RSP, plain(STACK - 8));
        emulator.store(plain(THREAD_POINTER), 8, plain(THREAD_POINTER));
        emulator.store(plain(task), 8, plain(state));
        for _ in 0..MOST_STEPS {
            if emulator.hits.len() >= MOST_HITS || emulator.step().is_none() {
                break;
            }
        }
        emulator
    }

    fn get(&self, register: Register) -> Value {
        let whole =
            register.is_gpr().then(|| self.registers[register.full_register().number() % 16]);
        let whole = whole.unwrap_or_default();
        match register.size() {
            8 => whole,
            size => plain(whole.bits >> (8 * u32::from(is_high_byte(register))) & mask(size)),
        }
    }

    fn set(&mut self, register: Register, value: Value) {
        if register.is_gpr() {
            let (size, shift) = (register.size(), 8 * u32::from(is_high_byte(register)));
            let whole = &mut self.registers[register.full_register().number() % 16];
            *whole = match size {
                8 => value,
                4 => plain(value.bits & mask(4)),
                _ => {
                    plain(whole.bits & !(mask(size) << shift) | (value.bits & mask(size)) << shift)
                }
            };
        }
    }

    fn address(&self, instruction: &Instruction) -> Value {
        let (base, index) =
            (self.get(instruction.memory_base()), self.get(instruction.memory_index()));
        let segment = if instruction.memory_segment() == Register::FS { THREAD_POINTER } else { 0 };
        let scaled = index.bits.wrapping_mul(instruction.memory_index_scale().into());
        let parts = [segment, base.bits, scaled, instruction.memory_displacement64()];
        Value {
            bits: parts.into_iter().fold(0, u64::wrapping_add),
            origin: base.origin.or(index.origin),
        }
    }

    fn frames(&self) -> Vec<u64> {
        [self.ip].into_iter().chain(self.calls.iter().rev().map(|(at, _)| *at)).collect()
    }

    fn load(&mut self, address: Value, size: usize) -> Option<Value> {
        let bits = self.lines.get(address.bits, size.min(8))?;
        if let Some(origin) = self.written.get(&address.bits) {
            return Some(Value { bits, origin: *origin });
        }
        let Some(parent) = address.origin.filter(|_| address.bits < SCRATCH) else {
            return Some(plain(bits));
        };
        let load = self.loads.len();
        self.loads.push(Load { parent, address: address.bits, size, value: bits });
        if size == 1 && !self.has_changed_task {
            self.resumed_at = Some((self.frames(), load));
        }
        if bits == self.image.waker_vtable || bits == self.task {
            let starts = [address.bits, address.bits.wrapping_sub(8)];
            let waker =
                starts.into_iter().find(|at| self.lines.has_waker(*at, self.image, self.task));
            if let Some(waker) = waker.filter(|at| self.hits.iter().all(|hit| hit.waker != *at)) {
                let dynamic_calls = self.calls.iter().filter(|(_, is_dynamic)| *is_dynamic).count();
                self.hits.push(Hit { waker, load, frames: self.frames(), dynamic_calls });
            }
        }
        Some(Value { bits, origin: (size == 8).then_some(load) })
    }

    fn store(&mut self, address: Value, size: usize, value: Value) -> Option<()> {
        self.has_changed_task |= address.origin.is_some() && address.bits != self.task;
        self.written.insert(address.bits, value.origin);
        self.lines.set(address.bits, size.min(8), value.bits)
    }

    fn read(&mut self, instruction: &Instruction, operand: u32) -> Option<Value> {
        match instruction.op_kind(operand) {
            OpKind::Register if instruction.op_register(operand).is_xmm() => {
                Some(self.vectors[instruction.op_register(operand).number()][0])
            }
            OpKind::Register => Some(self.get(instruction.op_register(operand))),
            OpKind::Memory => {
                self.load(self.address(instruction), instruction.memory_size().size())
            }
            OpKind::NearBranch64 => Some(plain(instruction.near_branch64())),
            _ => Some(plain(instruction.try_immediate(operand).unwrap_or(0))),
        }
    }

    fn write(&mut self, instruction: &Instruction, operand: u32, value: Value) -> Option<()> {
        let register = instruction.op_register(operand);
        match instruction.op_kind(operand) {
            OpKind::Memory => {
                self.store(self.address(instruction), instruction.memory_size().size(), value)?
            }
            OpKind::Register if register.is_xmm() => {
                self.vectors[register.number()] = [value, plain(0)]
            }
            OpKind::Register => self.set(register, value),
            _ => {}
        }
        Some(())
    }

    fn move_vector(&mut self, instruction: &Instruction) -> Option<()> {
        let low = self.address(instruction);
        let high = Value { bits: low.bits.wrapping_add(8), ..low };
        let halves = match instruction.op1_kind() {
            OpKind::Register => self.vectors[instruction.op1_register().number() % 32],
            _ => [self.load(low, 8)?, self.load(high, 8)?],
        };
        if instruction.op0_kind() == OpKind::Register {
            self.vectors[instruction.op0_register().number() % 32] = halves;
            return Some(());
        }
        self.store(low, 8, halves[0]).and(self.store(high, 8, halves[1]))
    }

    fn move_stack(&mut self, bytes: i64) -> Value {
        let top = plain(self.get(Register::RSP).bits.wrapping_add_signed(bytes));
        self.set(Register::RSP, top);
        top
    }

    fn holds(&self, condition: ConditionCode) -> bool {
        use ConditionCode::*;
        let Flags { zero, sign, carry, overflow } = self.flags;
        let is_met = match condition {
            o | no => overflow,
            b | ae => carry,
            e | ne => zero,
            be | a => carry || zero,
            s | ns => sign,
            l | ge => sign != overflow,
            le | g => zero || sign != overflow,
            _ => false,
        };
        is_met != matches!(condition, no | ae | ne | a | ns | ge | g | np)
    }

    /// Sets the flags as for a result without a carry.
    fn logical(&mut self, bits: u64, size: usize) -> u64 {
        self.flags = Flags {
            zero: bits & mask(size) == 0,
            sign: signed(bits, size) < 0,
            ..Flags::default()
        };
        bits
    }

    /// `sign` is 1 to add and -1 to subtract.
    fn arithmetic(&mut self, a: u64, sign: i128, b: u64, carry: bool, size: usize) -> u64 {
        let (wide, carry) = (|bits: u64| i128::from(bits & mask(size)), i128::from(carry));
        let unsigned = wide(a) + sign * (wide(b) + carry);
        let exact = i128::from(signed(a, size)) + sign * (i128::from(signed(b, size)) + carry);
        let bits = self.logical(unsigned as u64, size);
        (self.flags.carry, self.flags.overflow) =
            (wide(bits) != unsigned, i128::from(signed(bits, size)) != exact);
        bits
    }

    /// An instruction that combines its operands into the first.
    fn compute(&mut self, instruction: &Instruction) -> Option<()> {
        use Mnemonic::*;
        let (size, last) =
            (size_of_operand(instruction, 0), instruction.op_count().checked_sub(1)?);
        let (first, second) =
            (self.read(instruction, last.saturating_sub(1))?, self.read(instruction, last)?);
        let (a, b, carry) = (first.bits, second.bits, self.flags.carry);
        let shift = b as u32 & if size == 8 { 63 } else { 31 };
        let bits = match instruction.mnemonic() {
            Add | Xadd => self.arithmetic(a, 1, b, false, size),
            Adc => self.arithmetic(a, 1, b, carry, size),
            Sub | Cmp => self.arithmetic(a, -1, b, false, size),
            Sbb => self.arithmetic(a, -1, b, carry, size),
            Inc => self.arithmetic(a, 1, 1, false, size),
            Dec => self.arithmetic(a, -1, 1, false, size),
            Neg => self.arithmetic(0, -1, a, false, size),
            And | Test => self.logical(a & b, size),
            Or => self.logical(a | b, size),
            Xor => self.logical(a ^ b, size),
            Shl | Shlx => self.logical(a << shift, size),
            Shr | Shrx => self.logical(a >> shift, size),
            Sar | Sarx => self.logical((signed(a, size) >> shift) as u64, size),
            Imul => self.logical(a.wrapping_mul(b), size),
            Not => !a,
            Xchg => b,
            _ => {
                self.flags.carry = a >> shift & 1 != 0;
                a
            }
        };
        match instruction.mnemonic() {
            Cmp | Test | Bt => Some(()),
            Xchg => self.write(instruction, 0, second).and(self.write(instruction, 1, first)),
            Xadd => self.write(instruction, 0, plain(bits)).and(self.write(instruction, 1, first)),
            Add | And | Or => {
                self.write(instruction, 0, Value { bits, origin: first.origin.or(second.origin) })
            }
            Sub | Inc | Dec => self.write(instruction, 0, Value { bits, ..first }),
            _ => self.write(instruction, 0, plain(bits)),
        }
    }

    /// A function of another binary is taken to succeed, and to do nothing.
    fn call_library(&mut self) {
        let [first, second] =
            [Register::RDI, Register::RSI].map(|register| self.get(register).bits);
        let result = match (first, second) {
            // As `malloc` is called.
            (8..0x10000, _) => {
                self.allocated += 0x10000;
                HEAP + self.allocated
            }
            // As `getrandom` is for a hasher's keys.
            (SCRATCH.., 16) => second,
            _ => 0,
        };
        self.set(Register::RAX, plain(result));
    }

    fn leave(&mut self) -> Option<u64> {
        self.calls.pop()?;
        let top = self.move_stack(8);
        self.lines.get(top.bits.wrapping_sub(8), 8)
    }

    fn fetch(&mut self) -> Option<Instruction> {
        let mut bytes = [0; 16];
        self.image.code.contains(&self.ip).then_some(())?;
        self.lines.each_part(self.ip, bytes.len(), |at, part| {
            bytes[at..][..part.len()].copy_from_slice(part)
        })?;
        Some(Decoder::with_ip(64, &bytes, self.ip, DecoderOptions::NONE).decode())
    }

    /// `None` at the end of the poll, or of what can be followed.
    fn step(&mut self) -> Option<()> {
        use Mnemonic::*;
        let instruction = &self.fetch()?;
        let (mut next, condition) = (instruction.next_ip(), instruction.condition_code());
        match instruction.mnemonic() {
            INVALID | Ud2 | Int3 | Hlt | Syscall => return None,
            Mov | Movzx | Movq | Movd | Vmovq | Vmovd => {
                let value = self.read(instruction, 1)?;
                self.write(instruction, 0, value)?;
            }
            Movsx | Movsxd => {
                let bits = signed(self.read(instruction, 1)?.bits, size_of_operand(instruction, 1));
                self.write(instruction, 0, plain(bits as u64))?;
            }
            Lea => self.write(instruction, 0, self.address(instruction))?,
            Movups | Movaps | Movdqu | Movdqa | Vmovups | Vmovaps | Vmovdqu | Vmovdqa => {
                self.move_vector(instruction)?
            }
            Xorps | Pxor | Vxorps | Vpxor => self.write(instruction, 0, plain(0))?,
            Add | Adc | Sub | Sbb | Cmp | Inc | Dec | Neg | And | Test | Or | Xor | Not | Shl
            | Shr | Sar | Shlx | Shrx | Sarx | Imul | Bt | Xchg | Xadd => {
                self.compute(instruction)?
            }
            Mul => self.flags = Flags::default(),
            Cmpxchg => {
                let (old, new) = (self.read(instruction, 0)?, self.read(instruction, 1)?);
                self.arithmetic(
                    self.get(Register::RAX).bits,
                    -1,
                    old.bits,
                    false,
                    size_of_operand(instruction, 0),
                );
                if self.flags.zero {
                    self.write(instruction, 0, new)?
                } else {
                    self.set(Register::RAX, old)
                }
            }
            Push => {
                let (value, top) = (self.read(instruction, 0)?, self.move_stack(-8));
                self.store(top, 8, value)?;
            }
            Pop => {
                let value = self.load(self.get(Register::RSP), 8)?;
                self.move_stack(8);
                self.write(instruction, 0, value)?;
            }
            Call | Jmp => {
                let target = self.read(instruction, 0)?;
                if instruction.mnemonic() == Call {
                    let top = self.move_stack(-8);
                    self.store(top, 8, plain(next)).filter(|()| self.calls.len() < MOST_CALLS)?;
                    self.calls.push((self.ip, target.origin.is_some()));
                }
                next = target.bits;
                if !self.image.code.contains(&next) {
                    self.call_library();
                    next = self.leave()?;
                }
            }
            Ret => next = self.leave()?,
            _ if condition == ConditionCode::None => {}
            _ if instruction.op0_kind() == OpKind::NearBranch64 => {
                next = if self.holds(condition) { instruction.near_branch64() } else { next };
            }
            _ if instruction.op_count() == 1 => {
                self.write(instruction, 0, plain(self.holds(condition).into()))?
            }
            _ => {
                let chosen = self.read(instruction, self.holds(condition).into())?;
                self.write(instruction, 0, chosen)?;
            }
        }
        self.ip = next;
        Some(())
    }
}
