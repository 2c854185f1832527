//! Sends a thread's registers to user space, at a tick of the CPU clock or a watchpoint's hit.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::bpf_get_stack;
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::{Array, RingBuf};
use aya_ebpf::{EbpfContext, programs::PerfEventContext};
use rperf_common::clock::*;
use rperf_common::cpu::{Cpu, Loss};
use rperf_common::cpu_ring::{Block, RingId};

use crate::atomic::Atomic;
use crate::cpu_ring::CpuRing;
use crate::cpu_speed::rperf_time_reference_loop;
use crate::user_stack::{self, SavedRegisters};
use crate::{cpu, memory, scope, setting, task};

const REP: u8 = 0xf3;
const REX: u8 = 0x40;
const MOVS: u8 = 0xa4;
const STOS: u8 = 0xaa;

// SAFETY: `ClockSettings` is plain integers.
#[unsafe(no_mangle)]
static CLOCK_SETTINGS: ClockSettings = unsafe { core::mem::zeroed() };

#[map]
static CLOCK_SAMPLES: Array<Block> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static CLOCK_SAMPLES_BELL: RingBuf = RingBuf::with_byte_size(1, 0);

/// The clock ticks on each CPU whatever runs there, so that it adds nothing to a context switch.
#[perf_event]
fn rperf_clock(context: PerfEventContext) -> u32 {
    if scope::has_current() {
        send::<false>(context.as_ptr());
    }
    0
}

/// The kernel counts a hit against the watchpoint's limit only if the program returns non-zero,
/// and aya's macro always returns zero.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
fn rperf_watchpoint(context: *mut c_void) -> u32 {
    send::<true>(context);
    1
}

#[inline(always)]
fn send<const WATCHED: bool>(context: *mut c_void) {
    let Some(cpu) = cpu::measuring() else { return };
    // The verifier wants each of the context's words at a constant offset.
    if setting!(CLOCK_SETTINGS.register_words) == X86_WORDS as u64 {
        Context::<X86_WORDS, X86_IP, WATCHED>(context).send(cpu);
    } else {
        Context::<ARM_WORDS, ARM_IP, WATCHED>(context).send(cpu);
    }
}

/// `rep movs` or `rep stos`, with which memory is copied and cleared.
#[inline(always)]
fn is_string_instruction(address: u64) -> bool {
    let [code] = match address >> 63 {
        0 => user_stack::read_user(address),
        _ => memory::read(address, 0),
    };
    let [prefix, second, third, ..] = code.to_le_bytes();
    let opcode = if second & 0xf0 == REX { third } else { second };
    prefix == REP && matches!(opcode & !1, MOVS | STOS)
}

/// The registers, the period and the address.
struct Context<const WORDS: usize, const IP: usize, const WATCHED: bool>(*mut c_void);

impl<const WORDS: usize, const IP: usize, const WATCHED: bool> Context<WORDS, IP, WATCHED> {
    #[inline(always)]
    fn word(&self, index: usize) -> u64 {
        // SAFETY: the verifier checks that the word is in the context.
        unsafe { self.0.cast::<u64>().add(index).read_volatile() }
    }

    #[inline(always)]
    fn send(&self, cpu: &Cpu) {
        let (is_kernel, ids, now) = (self.word(IP) >> 63, task::current_ids(), cpu::now());
        cpu.kernel_samples.add_local(is_kernel);
        if !WATCHED && WORDS == X86_WORDS && is_string_instruction(self.word(IP)) {
            cpu.string_samples.add_local(1);
        }
        let tick = tick_at(now, setting!(CLOCK_SETTINGS.period_ns));
        let ring = CpuRing::new(cpu, RingId::Clock, &CLOCK_SAMPLES, &CLOCK_SAMPLES_BELL);
        if ids.tid == 0 {
            if is_kernel == 0 {
                cpu::lose(cpu, Loss::OtherNamespace);
            }
        } else if !WATCHED && tick.checked_rem(cpu.stack_stride.get()) == Some(0) {
            let Some((whole, entry)) = ring.reserve::<StackSample>() else {
                return cpu::lose(cpu, Loss::SampleRingFull);
            };
            // First, while the other CPUs have had least time to take or release a lock.
            crate::holdings::read(ids.pid, now, &mut whole.locks);
            self.fill(&mut whole.sample, ids, now);
            let saved = SavedRegisters::of_current();
            (whole.system_call, whole.argument) =
                (saved.system_call().into(), saved.argument::<0>());
            let frames = whole.kernel_frames.as_mut_ptr().cast();
            // SAFETY: the helper writes that many bytes, and zeroes what it has no frames for.
            unsafe { bpf_get_stack(self.0, frames, 8 * KERNEL_FRAMES as u32, 0) };
            user_stack::copy(&mut whole.user);
            let is_timed = setting!(CLOCK_SETTINGS.times_reference_loop) != 0;
            whole.reference_ns = if is_timed { rperf_time_reference_loop(now) } else { 0 };
            entry.submit();
        } else if is_kernel == 0 {
            let Some((sample, entry)) = ring.reserve::<RegisterSample>() else {
                return cpu::lose(cpu, Loss::SampleRingFull);
            };
            self.fill(sample, ids, now);
            entry.submit();
        }
        cpu.probe_ns.add_local(cpu::now().wrapping_sub(now) + cpu.interrupt_ns.get());
    }

    #[inline(always)]
    fn fill(&self, sample: &mut RegisterSample, ids: task::Ids, now: u64) {
        (sample.time, sample.pid, sample.tid, sample.cpu) =
            (now, ids.pid, ids.tid, cpu::id().into());
        sample.watched = if WATCHED { self.word(WORDS + 1) } else { 0 };
        macro_rules! copy {
            ($($index:literal)*) => {$(
                if $index < WORDS {
                    sample.registers[$index] = self.word($index);
                }
            )*};
        }
        copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33);
    }
}
