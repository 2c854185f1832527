//! Numbers the values of a function, as a compiler's SSA form does.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::{self, Block};
use super::{Definition, Location, State, Symbol, Value};
use crate::decode::Architecture;
use crate::decode::instruction::{Flow, Instruction, Operation, Target};

/// Each pass finds the values that change in loops one level further.
const MOST_PASSES: usize = 16;

pub struct Values {
    pub architecture: Architecture,
    /// In order of address, without padding.
    pub instructions: Vec<Instruction>,
    blocks: Vec<Block>,
    /// At the start of each block.
    states: Vec<State>,
    definitions: FxHashMap<Symbol, Definition>,
}

impl Values {
    /// The first of `ranges` starts at the function's entry. `returns` tells whether a callee does.
    pub fn analyse(
        architecture: Architecture,
        mut instructions: Vec<Instruction>,
        ranges: &[Range<u64>],
        returns: impl Fn(Target) -> bool,
    ) -> Option<Self> {
        // Padding would look like a block that nothing leads to, as a case of a switch does.
        instructions.retain(|instruction| instruction.operation != Operation::Padding);
        instructions.sort_by_key(|instruction| instruction.address);
        // What follows a call that never returns is unrelated code, which something jumps to.
        let targets = instructions.iter().filter_map(|it| it.flow.jump_address());
        let targets =
            targets.filter_map(|address| blocks::index_at(&instructions, ranges, address));
        for before in FxHashSet::from_iter(targets.filter_map(|index| index.checked_sub(1))) {
            if matches!(instructions[before].flow, Flow::Call(callee) if !returns(callee)) {
                instructions[before].flow = Flow::Stop;
            }
        }
        let blocks = blocks::blocks(&instructions, ranges)?;
        let mut changing = vec![FxHashSet::default(); blocks.len()];
        let (states, definitions) = Default::default();
        let mut values = Self { architecture, instructions, blocks, states, definitions };
        (0..MOST_PASSES).any(|_| values.pass(&mut changing)).then_some(values)
    }

    /// Assumes that loops change only the locations that `changing` has for their first block.
    /// Adds those for which that proved wrong, and returns whether there were none.
    fn pass(&mut self, changing: &mut [FxHashSet<Location>]) -> bool {
        let Self { architecture, instructions, blocks, states, definitions } = self;
        let (entry, mut ends, mut joins) =
            (State::at_entry(architecture.convention()), Vec::<State>::new(), Vec::new());
        states.clear();
        definitions.clear();
        for (number, block) in blocks.iter().enumerate() {
            let mut earlier = block.predecessors.iter().filter_map(|from| ends.get(*from));
            let first = earlier.next().unwrap_or(&entry);
            let mut joined = changing[number].clone();
            earlier.for_each(|other| joined.extend(first.differences(other)));
            let mut state = first.clone();
            for location in joined {
                state.set(location, Value::of(Symbol::Join(number as u32, location)));
                joins.push((number, location));
            }
            states.push(state.clone());
            for index in block.instructions.clone() {
                let define = &mut |symbol, definition| drop(definitions.insert(symbol, definition));
                state.execute(architecture.convention(), (index, &instructions[index]), define);
            }
            ends.push(state);
        }
        let mut is_settled = true;
        for (number, block) in blocks.iter().enumerate() {
            for from in block.predecessors.iter().filter(|from| **from >= number) {
                for location in states[number].differences(&ends[*from]) {
                    let join = Value::of(Symbol::Join(number as u32, location));
                    let is_joined = states[number].get(location) == Some(join);
                    is_settled &= is_joined || !changing[number].insert(location);
                }
            }
        }
        for (number, location) in joins.into_iter().filter(|_| is_settled) {
            let arriving = blocks[number].predecessors.iter().map(|from| &ends[*from]);
            let arriving = arriving.chain((number == 0).then_some(&entry));
            if let Some(inputs) = arriving.map(|state| state.get(location)).collect() {
                definitions.insert(Symbol::Join(number as u32, location), Definition::Join(inputs));
            }
        }
        is_settled
    }

    pub fn definition(&self, symbol: Symbol) -> Option<&Definition> {
        self.definitions.get(&symbol)
    }

    /// The instruction that holds the byte at `address`.
    pub fn index_holding(&self, address: u64) -> Option<usize> {
        self.instructions.partition_point(|found| found.address <= address).checked_sub(1)
    }

    /// The address that the instruction with this index reads or writes, given the state before it.
    pub fn accessed(&self, index: usize, state: &State) -> Option<Value> {
        state.accessed((index, &self.instructions[index]), &mut |_, _| {})
    }

    /// Shows `visit` the state before each instruction that is bound to run if the one at `index`
    /// does: those of its block and of that block's dominators. It also gets the instruction's
    /// address, and that of the one before it in its block. Returns the state at `index`.
    pub fn replay(
        &self,
        index: usize,
        mut visit: impl FnMut(Option<u64>, u64, &State),
    ) -> Option<State> {
        let own = self.blocks.iter().position(|block| block.instructions.contains(&index));
        let dominator = |number: &usize| (*number > 0).then(|| self.blocks[*number].dominator);
        let mut wanted = None;
        for number in std::iter::successors(own, dominator) {
            let (mut state, mut previous) = (self.states[number].clone(), None);
            for current in self.blocks[number].instructions.clone() {
                let instruction = &self.instructions[current];
                visit(previous.replace(instruction.address), instruction.address, &state);
                if current == index {
                    wanted = Some(state.clone());
                }
                state.execute(
                    self.architecture.convention(),
                    (current, instruction),
                    &mut |_, _| {},
                );
            }
        }
        wanted
    }
}
