use proptest::prelude::*;

use super::*;
use crate::decode::Loops;
use crate::decode::snippets::{Build, builds};

/// Each register word holds its index times 0x10000.
fn registers() -> Vec<u64> {
    (0..34).map(|index| index << 16).collect()
}

fn spins(build: &Build, function: &str) -> Vec<(u64, Spin)> {
    let at = |ip| Some((ip, Loops::around(ip, build.code(function), build.architecture).spin?));
    build.instructions(function).into_iter().filter_map(at).collect()
}

#[test]
fn spin_loops_are_found_with_their_roles() {
    let expected = [
        ("wait_for_flag", Role::Flag),
        ("wait_with_pause", Role::Flag),
        ("wait_and_count", Role::Flag),
        ("wait_for_a_while", Role::Flag),
        ("wait_after_counting", Role::Flag),
        ("produce_or_consume", Role::Flag),
        ("test_and_set", Role::Acquire),
        ("test_and_test_and_set", Role::Acquire),
        ("compare_and_swap_lock", Role::Acquire),
        ("back_off_with_pause", Role::Acquire),
        ("back_off_with_delay", Role::Acquire),
        ("ticket_lock", Role::Acquire),
        ("queue_lock", Role::Acquire),
        ("sense_barrier", Role::Barrier),
        ("counting_barrier", Role::Barrier),
    ];
    let mut wrong = Vec::new();
    for build in builds() {
        for (name, role) in expected {
            let found = spins(build, name);
            assert!(found.iter().all(|(ip, spin)| spin.range.contains(ip)));
            if found.len() < 2 || found.iter().any(|(_, spin)| spin.role != role) {
                let roles: Vec<_> = found.iter().map(|(ip, spin)| (ip, spin.role)).collect();
                wrong.push(format!("{name}, {}: {roles:x?}", build.command));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn loops_that_work_are_no_spins() {
    let names = [
        "compute",
        "compute_until_stopped",
        "compute_in_batches",
        "delay",
        "scan",
        "scan_until_stopped",
        "chase_pointers",
        "update_by_compare_and_swap",
        "claim_by_fetch_add",
        "count_until_stopped",
        "sum_until_stopped",
    ];
    let mut wrong = Vec::new();
    for build in builds() {
        let found = names.iter().filter(|name| !spins(build, name).is_empty());
        wrong.extend(found.map(|name| format!("{name}, {}", build.command)));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_work_around_an_inlined_lock_is_no_spin() {
    for build in builds() {
        let (found, code) = (spins(build, "work_under_lock"), build.code("work_under_lock"));
        let (graph, _) = Graph::around(code.start, code, build.architecture).unwrap();
        let is_spin = |node| found.iter().any(|(ip, _)| *ip == graph.address(node));
        let nodes = 0..build.instructions("work_under_lock").len();
        let (spinning, working): (Vec<_>, Vec<_>) = nodes.partition(|node| is_spin(*node));
        let has = |nodes: &[Node], wanted| nodes.iter().any(|it| graph.operation(*it) == wanted);
        assert!(has(&spinning, Operation::Pause), "{}", build.command);
        assert!(has(&working, Operation::Untracked), "{}", build.command);
        assert!(!has(&spinning, Operation::Untracked), "{}", build.command);
    }
}

#[test]
fn the_awaited_address_is_given_at_every_instruction_of_optimised_code() {
    for build in builds().iter().filter(|build| build.command.contains("-O2")) {
        let first_argument = if build.architecture == Architecture::Arm64 { 0 } else { 14 << 16 };
        for name in ["wait_for_flag", "test_and_test_and_set", "back_off_with_pause"] {
            for (ip, spin) in spins(build, name) {
                let awaited = spin.awaited.map(|formula| formula.value(&registers()));
                assert_eq!(awaited, Some(first_argument), "{name} {ip:#x}, {}", build.command);
            }
        }
    }
}

#[test]
fn a_try_that_took_the_lock_is_no_waiting() {
    // again: mov eax,1; xchg [rdi],eax; test eax,eax; jne again; ret
    let exchange = b"\xb8\x01\0\0\0\x87\x07\x85\xc0\x75\xf5\xc3".as_slice();
    // again: lock dec dword [rdi]; jne wait; ret; wait: pause; cmp dword [rdi],0; jg again; jmp wait
    let decrement = b"\xf0\xff\x0f\x75\x01\xc3\xf3\x90\x83\x3f\0\x7f\xf3\xeb\xf7".as_slice();
    // again: swpa w1,w2,[x0]; cbnz w2,again; ret
    let swap = [0xb8a1_8002u32, 0x35ff_ffe2, 0xd65f_03c0].map(u32::to_le_bytes).concat();
    let cases = [
        (Architecture::X86_64, exchange, 7, 10, [0, 1]),
        (Architecture::X86_64, decrement, 3, 18, [1 << 6, 0]),
        (Architecture::Arm64, &swap, 4, 2, [0, 1]),
    ];
    for (architecture, bytes, ip, register, free_and_held) in cases {
        let spin = Loops::around(ip, Code { start: 0, bytes }, architecture).spin.unwrap();
        let waits = free_and_held.map(|value| {
            let mut registers = registers();
            registers[register] = value;
            spin.is_waiting(&registers)
        });
        assert_eq!((spin.role, waits), (Role::Acquire, [false, true]), "{bytes:x?}");
    }
}

#[test]
fn a_call_between_tries_at_a_lock_is_told_from_other_calls_in_loops() {
    let backs_off =
        |bytes: &[u8]| backs_off_from_lock(5, Code { start: 0, bytes }, Architecture::X86_64);
    // again: call far; mov eax,1; xchg [rbx],eax; test eax,eax; jne again; ret
    assert!(backs_off(b"\xe8\0\0\x01\0\xb8\x01\0\0\0\x87\x03\x85\xc0\x75\xf0\xc3".as_slice()));
    // again: call far; mov eax,[rbx]; test eax,eax; jne again; ret
    assert!(!backs_off(b"\xe8\0\0\x01\0\x8b\x03\x85\xc0\x75\xf5\xc3".as_slice()));
    // again: call far; call far; xchg [rbx],eax; test eax,eax; jne again; ret
    assert!(!backs_off(b"\xe8\0\0\x01\0\xe8\0\0\x01\0\x87\x03\x85\xc0\x75\xf0\xc3".as_slice()));
}

proptest! {
    #![proptest_config(crate::seeded_cases(500))]

    #[test]
    fn damaged_code_gives_a_usable_answer(
        build in 0..5usize,
        name in prop::sample::select(vec!["back_off_with_delay", "sense_barrier", "queue_lock"]),
        damage: [(prop::sample::Index, u8); 3],
        offset: prop::sample::Index,
    ) {
        let Build { architecture, .. } = builds()[build];
        let mut bytes = builds()[build].code(name).bytes.to_vec();
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        let (code, ip) = (Code { start: 0, bytes: &bytes }, offset.index(bytes.len()) as u64 & !3);
        if let Some(spin) = Loops::around(ip, code, architecture).spin {
            prop_assert!(spin.range.contains(&ip));
            spin.is_waiting(&registers());
            spin.awaited.map(|formula| formula.value(&registers()));
        }
    }
}
