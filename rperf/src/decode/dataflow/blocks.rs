//! A function's basic blocks, and which of them lie on every path to another.

use std::ops::Range;

use crate::decode::instruction::{Flow, Instruction, Target};

/// Each `switch` is taken to lead to all cases of the function, which can make many edges.
const MOST_CASE_EDGES: usize = 1 << 16;

pub struct Block {
    pub instructions: Range<usize>,
    pub predecessors: Vec<usize>,
    /// The nearest block that lies on every path to this one. The entry has itself.
    pub dominator: usize,
}

/// The first instruction at or after `address`, if that is among `ranges`. Padding is left out.
pub fn index_at(
    instructions: &[Instruction],
    ranges: &[Range<u64>],
    address: u64,
) -> Option<usize> {
    let index = instructions.partition_point(|instruction| instruction.address < address);
    (index < instructions.len() && ranges.iter().any(|at| at.contains(&address))).then_some(index)
}

/// The blocks that can be reached, the entry first, in reverse postorder: a predecessor that does
/// not come before its block closes a loop. The first of `ranges` starts at the entry.
pub fn blocks(instructions: &[Instruction], ranges: &[Range<u64>]) -> Option<Vec<Block>> {
    let index_at = |address| index_at(instructions, ranges, address);
    let jumped_to = |index: usize| index_at(instructions[index].flow.jump_address()?);
    let goes_on = |index: usize| instructions[index].flow.goes_on();
    let mut starts = Vec::from_iter(ranges.iter().filter_map(|range| index_at(range.start)));
    let range_starts = starts.clone();
    for (index, instruction) in instructions.iter().enumerate() {
        starts.extend(jumped_to(index));
        if instruction.flow.jump_address().is_some() || !goes_on(index) {
            starts.push(index + 1);
        }
    }
    starts.extend([0, instructions.len()]);
    starts.sort_unstable();
    starts.dedup();
    let block_at = |index: usize| starts.partition_point(|start| *start < index);
    let entry = block_at(*range_starts.first()?);
    let successors_of = |end: &usize| {
        let is_last = *end == instructions.len() || range_starts.contains(end);
        let next = (goes_on(end - 1) && !is_last).then_some(*end);
        Vec::from_iter(next.into_iter().chain(jumped_to(end - 1)).map(block_at))
    };
    let mut successors: Vec<_> = starts[1..].iter().map(successors_of).collect();
    let is_switch = |block: &usize| {
        let last = &instructions[starts[block + 1] - 1];
        matches!(last.flow, Flow::Jump(Target::Register(_) | Target::Unknown))
    };
    let switches = Vec::from_iter((0..successors.len()).filter(is_switch));
    link_cases(&mut successors, entry, &switches)?;

    let order = reverse_postorder(&successors, entry);
    let mut position = vec![0; successors.len()];
    let mut blocks = Vec::new();
    for (new, old) in order.iter().copied().enumerate() {
        position[old] = new;
        let instructions = starts[old]..starts[old + 1];
        blocks.push(Block { instructions, predecessors: Vec::new(), dominator: 0 });
    }
    for (new, old) in order.into_iter().enumerate() {
        successors[old].iter().for_each(|next| blocks[position[*next]].predecessors.push(new));
    }
    find_dominators(&mut blocks);
    Some(blocks)
}

/// Jump tables are not read. A block that nothing else leads to is taken to be a case.
fn link_cases(successors: &mut [Vec<usize>], entry: usize, switches: &[usize]) -> Option<()> {
    let mut is_entered = vec![false; successors.len()];
    successors.iter().flatten().chain([&entry]).for_each(|block| is_entered[*block] = true);
    let cases = Vec::from_iter((0..successors.len()).filter(|block| !is_entered[*block]));
    (switches.len() * cases.len() <= MOST_CASE_EDGES)
        .then(|| switches.iter().for_each(|switch| successors[*switch].extend(&cases)))
}

fn reverse_postorder(successors: &[Vec<usize>], entry: usize) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; successors.len()]);
    let mut path = vec![(entry, successors[entry].iter())];
    is_seen[entry] = true;
    while let Some((block, rest)) = path.last_mut() {
        match rest.find(|next| !std::mem::replace(&mut is_seen[**next], true)) {
            Some(next) => path.push((*next, successors[*next].iter())),
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

/// The iterative method of Cooper, Harvey and Kennedy. Its first pass ignores the loops.
fn find_dominators(blocks: &mut [Block]) {
    for pass in 0.. {
        let mut has_changed = false;
        for index in 1..blocks.len() {
            let common = |mut a: usize, mut b: usize| {
                while a != b {
                    (a, b) = (a.min(b), blocks[a.max(b)].dominator);
                }
                a
            };
            let known = blocks[index].predecessors.iter().filter(|from| pass > 0 || **from < index);
            let dominator = known.copied().reduce(common).unwrap_or(0);
            has_changed |= std::mem::replace(&mut blocks[index].dominator, dominator) != dominator;
        }
        if pass > 0 && !has_changed {
            return;
        }
    }
}
