//! Whether a sample was waiting for a load that streams through memory.

use super::dataflow::path::{LONGEST_PATH, Machine, positions};
use super::graph::{Graph, Node};
use super::instruction::Operation;

/// Whether the instruction before `here` loads from an address that its loop moves on by a stride.
/// Following pointers, and looking up by a hash or by another array, do not count.
pub fn follows_streaming_load(graph: &Graph, here: Node) -> bool {
    // An interrupt lands on a block copy, and not after it.
    graph.operation(here) == Operation::BlockCopy
        || here.checked_sub(1).is_some_and(|load| streams(graph, load))
}

fn streams(graph: &Graph, load: Node) -> bool {
    let operand = graph.instruction(load).and_then(|it| it.operand);
    if !operand.is_some_and(|operand| operand.reads) {
        return false;
    }
    let Some(innermost) = graph.loops_around(load).into_iter().next() else { return false };
    let cycles = graph.cycles(load, &innermost, LONGEST_PATH);
    cycles.iter().any(|cycle| strides(graph, cycle).unwrap_or(false))
}

/// Whether the address of a cycle's first instruction changes only by what the cycle adds to it.
fn strides(graph: &Graph, cycle: &[Node]) -> Option<bool> {
    let [earlier, round] = Machine::new(graph.architecture).repeat(graph, cycle)?;
    let moves = |at: usize| earlier[at].place() != round[at].place();
    let (sources, advancing) =
        (round[0].address?.sources, positions(&round, |it| it.instruction.advances.is_some()));
    let is_steady = |at: usize| {
        let operation = round[at].instruction.operation;
        let accumulates = round[at].input.sources >> at & 1 == 1;
        let is_looked_up = round[at].is_fresh_load && moves(at) && advancing >> at & 1 == 0;
        let is_scrambled = accumulates && operation == Operation::Compute;
        !is_looked_up && !is_scrambled && !matches!(operation, Operation::Call | Operation::Clock)
    };
    Some(moves(0) && (0..round.len()).filter(|at| sources >> at & 1 == 1).all(is_steady))
}

#[cfg(test)]
mod tests {
    use crate::decode::Loops;
    use crate::decode::snippets::builds;

    #[test]
    fn arrays_stream_and_lookups_do_not() {
        let expected = [
            ("scan", true),
            ("sum_with_stride", true),
            ("add_vectors", true),
            ("chase_pointers", false),
            ("look_up_hashes", false),
            ("wait_for_flag", false),
            ("compute_until_stopped", false),
        ];
        for build in builds() {
            for (name, streams) in expected {
                let (mut ips, code) = (build.instructions(name).into_iter(), build.code(name));
                let found = ips.any(|ip| Loops::around(ip, code, build.architecture).is_streaming);
                assert_eq!(found, streams, "{name}, {}", build.command);
            }
        }
    }
}
