//! A thread's user registers and the top of its stack, which user space unwinds.

use bytemuck::{Pod, Zeroable};

use crate::python::PythonSample;

/// A stack is copied in chunks, since a read that runs off its end fails whole.
pub const STACK_CHUNK: usize = 1024;
pub const STACK_CHUNKS: usize = 9;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct UserRegisters {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// arm64's link register.
    pub lr: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct UserStack {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub comm: [u64; 2],
    pub registers: UserRegisters,
    pub python: PythonSample,
    /// The address of the first chunk, and how many bytes were copied from there.
    pub start: u64,
    pub length: u64,
    pub chunks: [[u8; STACK_CHUNK]; STACK_CHUNKS],
}

impl UserStack {
    /// What was copied, from the stack pointer up.
    pub fn bytes(&self) -> &[u8] {
        let below_pointer = self.registers.sp.wrapping_sub(self.start) as usize;
        self.chunks.as_flattened().get(below_pointer..self.length as usize).unwrap_or_default()
    }
}
