//! Finds the field that a method took a lock from, in the instructions before it locks.
//!
//! This needs nothing of the Java heap, whose objects move. The bytecode is the JVM's own copy, in
//! which it has replaced some instructions by faster ones.

use rustc_hash::FxHashSet;

pub const MONITORENTER: u8 = 194;
const GOTO: u8 = 167;

/// Where a reference came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// With its index in the constant pool's cache.
    Field(u16),
    /// An element of the array in such a field.
    Element(u16),
    /// The result of a method, such as `readLock()`, of the object in such a field.
    Through(u16),
    /// With its index in the constant pool.
    Constant(u16),
    /// The first variable, which is `this` unless the method is static.
    This,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Instruction {
    Get(Origin),
    LoadReference(u8),
    StoreReference(u8),
    /// Pushes a number, and pops nothing.
    LoadNumber,
    LoadElement,
    Duplicate,
    Invoke,
    MonitorEnter,
    Other,
}

/// Of the object that the instruction at `bci` locks, or calls a method of.
pub fn origin_of_lock(bytecode: &[u8], bci: u16) -> Option<Origin> {
    use Instruction::*;
    let all = split_at_joins(bytecode, decode(bytecode)?);
    let at = all.iter().rposition(|(start, _)| *start == usize::from(bci))?;
    let all: Vec<_> = all.into_iter().map(|(_, instruction)| instruction).collect();
    let before = match &all[..=at] {
        [before @ .., Duplicate, StoreReference(_), MonitorEnter] => before,
        // The arguments of `tryLock(5, SECONDS)`.
        [before @ .., LoadNumber, Get(Origin::Field(_)), Invoke] => before,
        [before @ .., LoadNumber, Invoke] | [before @ .., Invoke] => before,
        _ => return None,
    };
    let [.., LoadReference(local)] = before else { return last_result(before) };
    if *local == 0 && !all.contains(&StoreReference(0)) {
        return Some(Origin::This);
    }
    let mut stores = (0..all.len()).filter(|index| all[*index] == StoreReference(*local));
    // A variable that is set twice may hold either value.
    let store = stores.next().filter(|_| stores.next().is_none())?;
    last_result(&all[..store])
}

/// Puts an `Other` before each target of a `goto`. A value that arrives there, as that of
/// `flag ? a : b` does, need not be from the instruction before.
fn split_at_joins(bytecode: &[u8], all: Vec<(usize, Instruction)>) -> Vec<(usize, Instruction)> {
    let target = |&(start, _): &(usize, Instruction)| match bytecode[start..] {
        [GOTO, high, low, ..] => start.checked_add_signed(i16::from_be_bytes([high, low]).into()),
        _ => None,
    };
    let joins: FxHashSet<usize> = all.iter().filter_map(target).collect();
    let mut split = Vec::new();
    for (start, instruction) in all {
        if joins.contains(&start) {
            split.push((start, Instruction::Other));
        }
        split.push((start, instruction));
    }
    split
}

fn last_result(instructions: &[Instruction]) -> Option<Origin> {
    use Instruction::*;
    match instructions {
        [.., Get(origin)] => Some(*origin),
        [.., Get(Origin::Field(field)), LoadNumber, LoadElement] => Some(Origin::Element(*field)),
        [.., Get(Origin::Field(field)), Invoke] => Some(Origin::Through(*field)),
        _ => None,
    }
}

/// Whether a `monitorenter` ends at `bci`. The interpreter steps past one before it waits in it.
pub fn follows_monitor_enter(bytecode: &[u8], bci: u16) -> bool {
    let wanted = (usize::from(bci).wrapping_sub(1), Instruction::MonitorEnter);
    decode(bytecode).is_some_and(|all| all.contains(&wanted))
}

fn decode(bytecode: &[u8]) -> Option<Vec<(usize, Instruction)>> {
    let (mut all, mut at) = (Vec::new(), 0);
    while at < bytecode.len() {
        let bytes = bytecode.get(at..at.checked_add(length(bytecode, at)?)?)?;
        all.push((at, instruction(bytes)));
        at += bytes.len();
    }
    Some(all)
}

fn instruction(bytes: &[u8]) -> Instruction {
    use Instruction::*;
    match *bytes {
        // getstatic, getfield, and two replacements of getfield.
        [178 | 180 | 203 | 234, low, high] => Get(Origin::Field(u16::from_le_bytes([low, high]))),
        // ldc and ldc_w. That of a string is always replaced, so these load a class.
        [18, index] => Get(Origin::Constant(index.into())),
        [19, high, low] => Get(Origin::Constant(u16::from_be_bytes([high, low]))),
        [25, local] => LoadReference(local),
        [opcode @ 42..=45] => LoadReference(opcode - 42),
        [220..=223 | 236] => LoadReference(0),
        [58, local] => StoreReference(local),
        [opcode @ 75..=78] => StoreReference(opcode - 75),
        [2..=10 | 16 | 17 | 20..=22 | 26..=33 | 224..=226 | 237, ..] => LoadNumber,
        [50] => LoadElement,
        [89] => Duplicate,
        [182 | 185 | 227, ..] => Invoke,
        [MONITORENTER] => MonitorEnter,
        _ => Other,
    }
}

/// `None` for a debugger's breakpoint, which hides an instruction, and for an unknown one.
fn length(bytecode: &[u8], at: usize) -> Option<usize> {
    // A switch's operands are aligned.
    let operands = (at + 4) & !3;
    let operand = |index: usize| {
        Some(i64::from(i32::from_be_bytes(*bytecode.get(operands + 4 * index..)?.first_chunk()?)))
    };
    let switch = |words: i64| Some(operands - at + 4 * usize::try_from(words).ok()?);
    Some(match bytecode[at] {
        170 => switch(3 + operand(2)? - operand(1)? + 1)?,
        171 | 228 | 229 => switch(2 + 2 * operand(1)?)?,
        196 if *bytecode.get(at + 1)? == 132 => 6,
        185 | 186 | 200 | 201 => 5,
        196 | 197 => 4,
        17 | 19 | 20 | 132 | 153..=168 | 178..=184 | 187 | 189 | 192 | 193 | 198 | 199 => 3,
        203..=219 | 227 | 231 | 233..=235 => 3,
        16 | 18 | 21..=25 | 54..=58 | 169 | 188 | 224..=226 | 230 | 237 => 2,
        202 | 238.. => return None,
        _ => 1,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_lock_is_traced_to_its_field() {
        let field = Some(Origin::Field(7));
        for (bytecode, bci, origin) in [
            (&[178, 7, 0, 182, 1, 0][..], 3, field),
            (&[220, 203, 7, 0, 89, 76, MONITORENTER], 6, field),
            (&[42, 180, 7, 0, 77, 44, 227, 1, 0], 6, field),
            (&[178, 7, 0, 20, 0, 9, 178, 8, 0, 182, 1, 0], 9, field),
            (&[178, 7, 0, 4, 182, 1, 0], 4, field),
            (&[178, 7, 0, 27, 50, 182, 1, 0], 5, Some(Origin::Element(7))),
            (&[178, 7, 0, 182, 2, 0, 182, 1, 0], 6, Some(Origin::Through(7))),
            (&[18, 9, 89, 75, MONITORENTER], 4, Some(Origin::Constant(9))),
            (&[42, 89, 76, MONITORENTER], 3, Some(Origin::This)),
            (&[GOTO, 0, 3, 178, 7, 0, 182, 1, 0], 6, field),
            // Either of two fields.
            (&[27, 153, 0, 9, 178, 7, 0, GOTO, 0, 6, 178, 8, 0, 182, 1, 0], 13, None),
            // A parameter, a variable that is set twice, and the middle of an instruction.
            (&[43, 89, 77, MONITORENTER], 3, None),
            (&[178, 7, 0, 76, 178, 8, 0, 76, 43, 182, 1, 0], 9, None),
            (&[178, 7, 0, 182, 1, 0], 4, None),
        ] {
            assert_eq!(origin_of_lock(bytecode, bci), origin, "{bytecode:?}");
        }
    }

    #[test]
    fn an_operand_is_no_monitor_enter() {
        assert!(follows_monitor_enter(&[42, MONITORENTER, 177], 2));
        assert!(!follows_monitor_enter(&[16, MONITORENTER, 177], 2));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]
        #[test]
        fn decoded_instructions_lie_in_order(bytecode: Vec<u8>, bci in 0..100u16) {
            origin_of_lock(&bytecode, bci);
            let all = decode(&bytecode).unwrap_or_default();
            prop_assert!(all.is_sorted_by(|one, next| one.0 < next.0));
        }
    }
}
