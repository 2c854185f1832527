//! A function's code and variables, analysed once for all of its instructions.

use std::ops::Range;
use std::rc::Rc;

use gimli::{Expression, constants as dw};

use crate::decode::dataflow::Values;
use crate::decode::{Code, Flow, Target};
use crate::process::BinaryId;
use crate::process::binary::Binary;
use crate::symbols::Symbols;
use crate::symbols::dwarf::{DebugInfo, Local, Reader};

const LARGEST_FUNCTION: u64 = 1 << 18;
const MOST_RANGES: usize = 64;
const NEVER_RETURN: &str = "abort exit _exit quick_exit longjmp siglongjmp __longjmp_chk pthread_exit \
    __assert_fail __stack_chk_fail __chk_fail __cxa_throw __cxa_rethrow __cxa_throw_bad_array_new_length \
    __cxa_bad_cast __cxa_call_unexpected _Unwind_Resume std::terminate std::__glibcxx_assert_fail";

pub struct Analysis {
    /// The first starts at the entry.
    pub ranges: Vec<Range<u64>>,
    pub values: Values,
    /// In order of their first address.
    pub locals: Vec<Local>,
    pub frame_base: Option<Expression<Reader>>,
}

impl Symbols {
    /// Of the function that holds `address`.
    pub(super) fn analysis(
        &self,
        id: BinaryId,
        info: Option<&DebugInfo>,
        address: u64,
    ) -> Option<Rc<Analysis>> {
        let binary = self.snapshot.binary(id);
        let function = info.and_then(|info| info.function_at(address));
        let ranges = match &function {
            Some(function) => function.ranges(),
            None => vec![binary.function_bounds(address)?],
        };
        let key = (id, ranges.first()?.start);
        let analyse = || {
            let values = analyse(binary, &ranges)?;
            let mut locals =
                function.as_ref().map(|function| function.locals()).unwrap_or_default();
            locals.sort_by_key(|local| local.addresses.start);
            let frame_base =
                function.and_then(|it| it.die().value(dw::DW_AT_frame_base)?.exprloc_value());
            Some(Rc::new(Analysis { ranges, values, locals, frame_base }))
        };
        self.objects.analyses.borrow_mut().get_or_insert(key, analyse).clone()
    }
}

fn analyse(binary: &Binary, ranges: &[Range<u64>]) -> Option<Values> {
    let elf = binary.elf().filter(|_| ranges.len() <= MOST_RANGES)?;
    let (architecture, mut room, mut instructions) =
        (elf.architecture?, LARGEST_FUNCTION, Vec::new());
    for range in ranges {
        room = room.checked_sub(range.end.checked_sub(range.start)?)?;
        instructions.extend(
            architecture.instructions(Code { start: range.start, bytes: &elf.code(range)? }),
        );
    }
    Values::analyse(architecture, instructions, ranges, |callee| {
        returns(binary, callee).unwrap_or(true)
    })
}

fn returns(binary: &Binary, callee: Target) -> Option<bool> {
    if let Some(name) = binary.import_called(callee) {
        let is_listed = NEVER_RETURN.split_ascii_whitespace().any(|never| never == name);
        return Some(!is_listed && !name.contains("::__throw_"));
    }
    let function = binary.function_bounds(binary.resolve(callee)?)?;
    let leaves = |(_, flow): &(u64, Flow)| match flow.jump() {
        Some(Target::Address(to)) => !function.contains(&to),
        jump => jump.is_some() || *flow == Flow::Return,
    };
    Some(binary.flows(&function)?.iter().any(leaves))
}
