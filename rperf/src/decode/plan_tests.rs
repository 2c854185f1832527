//! The code is assembled at 0x1000. Each register word holds its index times 0x10000.

use proptest::prelude::*;

use super::*;

const RAX: u64 = 0xa_0000;
const RSI: u64 = 0xd_0000;
const RDI: u64 = 0xe_0000;

/// The address, the size, and `r`, `w` or `rw`.
type Seen = (u64, u8, &'static str);

fn seen(step: Step) -> Seen {
    let registers: Vec<u64> = (0..34).map(|index| index << 16).collect();
    let Operand { address, size, reads, writes } = step.operand;
    let direction = ["", "r", "w", "rw"][usize::from(reads) + 2 * usize::from(writes)];
    (address.value(&registers), size, direction)
}

fn plan(architecture: Architecture, before: &[u8], after: &[u8]) -> Plan {
    let code = Code { start: 0x1000, bytes: &[before, after].concat() };
    Plan::at(0x1000 + before.len() as u64, code, architecture)
}

fn x86_previous(before: &[u8], after: &[u8]) -> Option<(Seen, Doubt)> {
    let plan = plan(Architecture::X86_64, before, &[after, &[0xc3]].concat());
    plan.previous.map(|(step, doubt)| (seen(step), doubt))
}

#[test]
fn x86_operands() {
    let cases: [(&str, &[u8], Option<Seen>); 9] = [
        ("lock add [rdi+8],1", b"\xf0\x48\x83\x47\x08\x01", Some((RDI + 8, 8, "rw"))),
        ("mov [rdi+rsi*4-4],eax", b"\x89\x44\xb7\xfc", Some((RDI + RSI * 4 - 4, 4, "w"))),
        ("movzx eax,byte [rip+0x20]", b"\x0f\xb6\x05\x20\0\0\0", Some((0x1027, 1, "r"))),
        ("lock cmpxchg [rdi],esi", b"\xf0\x0f\xb1\x37", Some((RDI, 4, "rw"))),
        (
            "lea rax,[rip]; mov rax,[rax+8]",
            b"\x48\x8d\x05\0\0\0\0\x48\x8b\x40\x08",
            Some((0x100f, 8, "r")),
        ),
        ("mov rax,fs:[rdi]", b"\x64\x48\x8b\x07", None),
        ("lea rax,[rdi]", b"\x48\x8d\x07", None),
        ("nop [rax]", b"\x0f\x1f\x00", None),
        ("call [rdi]", b"\xff\x17", None),
    ];
    for (name, code, expected) in cases {
        assert_eq!(x86_previous(code, &[]), expected.map(|seen| (seen, Doubt::None)), "{name}");
    }
}

#[test]
fn x86_doubts() {
    let doubt = |before, after| x86_previous(before, after).map(|(_, doubt)| doubt);
    // mov rax,[rax]
    assert_eq!(doubt(b"\x48\x8b\x00", b""), Some(Doubt::Clobbered));
    // je over; inc dword [rdi]; over:
    assert_eq!(doubt(b"\x74\x02\xff\x07", b""), Some(Doubt::JumpTarget));
    // inc dword [rdi]; again: dec eax; jne again
    assert_eq!(doubt(b"\xff\x07", b"\xff\xc8\x75\xfc"), Some(Doubt::LoopHead));
}

#[test]
fn x86_looks_ahead_as_far_as_is_certain() {
    let ahead = |code| plan(Architecture::X86_64, &[], code).upcoming.map(|step| step.map(seen));
    // add rdi,8; mov [rdi],eax; mov ecx,[rax]
    assert_eq!(
        ahead(b"\x48\x83\xc7\x08\x89\x07\x8b\x08"),
        [Some((RDI + 8, 4, "w")), Some((RAX, 4, "r"))]
    );
    // mov rdi,[rsi]; mov [rdi],eax
    assert_eq!(ahead(b"\x48\x8b\x3e\x89\x07"), [Some((RSI, 8, "r")), None]);
    // je over; mov [rdi],eax
    assert_eq!(ahead(b"\x74\x02\x89\x07"), [None, None]);
    // again: mov [rdi],eax; jmp again
    assert_eq!(ahead(b"\x89\x07\xeb\xfc"), [Some((RDI, 4, "w")), None]);
}

#[test]
fn x86_guesses_the_reads_of_the_next_round() {
    // again: mov eax,[rdi]; mov rax,[rbp-24]; mov rax,[rax]; add dword [rbp-4],1
    let body = b"\x8b\x07\x48\x8b\x45\xe8\x48\x8b\x00\x83\x45\xfc\x01";
    let likely = |rest: &[u8]| {
        let likely = plan(Architecture::X86_64, body, rest).likely;
        likely.map(|guess| guess.map(|(step, doubt)| (step.ip, doubt)))
    };
    // jle again
    assert_eq!(
        likely(b"\x7e\xf1"),
        [Some((0x1000, Doubt::None)), Some((0x1006, Doubt::Clobbered))]
    );
    // jle over; mov eax,[rsi]; over:
    assert_eq!(likely(b"\x7e\x02\x8b\x06"), [None, None]);
}

#[test]
fn arm64_operands() {
    let (x1, x2) = (0x1_0000, 0x2_0000);
    let cases: [(&str, &[u32], Option<Seen>); 13] = [
        ("ldr x0,[x1,#8]", &[0xf940_0420], Some((x1 + 8, 8, "r"))),
        ("strb w0,[x1,#3]", &[0x3900_0c20], Some((x1 + 3, 1, "w"))),
        ("ldursw x0,[x1,#-4]", &[0xb89f_c020], Some((x1 - 4, 4, "r"))),
        ("str w0,[x1,x2,lsl #2]", &[0xb822_7820], Some((x1 + x2 * 4, 4, "w"))),
        ("str w0,[x1,x2]", &[0xb822_6820], Some((x1 + x2, 4, "w"))),
        ("ldaddal x0,x0,[x1]", &[0xf8e0_0020], Some((x1, 8, "rw"))),
        ("casal w0,w2,[x1]", &[0x88e0_fc22], Some((x1, 4, "rw"))),
        ("ldaxr w0,[x1]", &[0x885f_fc20], Some((x1, 4, "r"))),
        ("stlxr w15,x17,[x1]", &[0xc80f_fc31], Some((x1, 8, "w"))),
        ("stp x0,x2,[x1,#16]", &[0xa901_0820], Some((x1 + 16, 16, "w"))),
        ("ldr q0,[x1,#32]", &[0x3dc0_0820], Some((x1 + 32, 16, "r"))),
        ("adrp x0,.+0x1000; ldr x0,[x0,#8]", &[0xb000_0000, 0xf940_0400], Some((0x2008, 8, "r"))),
        ("prfm pldl1keep,[x1]", &[0xf980_0020], None),
    ];
    let previous = |words: &[u32]| {
        let code: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let plan = plan(Architecture::Arm64, &code, &0xd65f_03c0u32.to_le_bytes());
        plan.previous.map(|(step, doubt)| (seen(step), doubt))
    };
    for (name, words, expected) in cases {
        assert_eq!(previous(words), expected.map(|seen| (seen, Doubt::None)), "{name}");
    }
    // ldr x0,[x1],#8, and then cbz x0,over; str x0,[x1]; over:
    assert_eq!(previous(&[0xf840_8420]).unwrap().1, Doubt::Clobbered);
    assert_eq!(previous(&[0xb400_0040, 0xf900_0020]).unwrap().1, Doubt::JumpTarget);
}

proptest! {
    #![proptest_config(crate::seeded_cases(2000))]

    #[test]
    fn any_bytes_give_a_usable_plan(before: [u8; 16], after: [u8; 24]) {
        for architecture in [Architecture::X86_64, Architecture::X86, Architecture::Arm64] {
            let plan = plan(architecture, &before, &after);
            let others = plan.likely.into_iter().chain([plan.previous]);
            let steps = plan.upcoming.into_iter().chain(others.map(|it| it.map(|(step, _)| step)));
            for (_, size, direction) in steps.flatten().map(seen) {
                prop_assert!(size > 0 && !direction.is_empty());
            }
        }
    }
}
