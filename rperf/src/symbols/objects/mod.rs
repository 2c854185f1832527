//! Names objects on the heap and the stack, which have no symbol, by their type and field.
//!
//! An address is traced back through the machine code, and on into the callers, to the pointers
//! whose types DWARF gives. No value from the running program is needed, so this works for
//! recordings too, and costs the target nothing.

mod frame;
mod function;
mod label;
mod locals;
mod trace;

use std::cell::RefCell;
use std::rc::Rc;

use self::frame::Frame;
use self::function::Analysis;
use super::{Symbols, Variable};
use crate::cache;
use crate::decode::Flow;
use crate::process::{BinaryId, Code, contained};

/// Callers beyond this many are not looked at.
const MOST_FRAMES: usize = 16;
/// Functions of the C library that can wait only for their first argument.
const WAITS_FOR_ARGUMENT: [&str; 5] =
    ["pthread_mutex_", "pthread_rwlock_", "pthread_barrier_", "sem_", "mtx_"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    Accessed,
    Futex,
    Argument,
}

/// By the function's entry.
type Analyses = cache::Cache<(BinaryId, u64), Option<Rc<Analysis>>, 256>;
type Answers = cache::Cache<(Question, Vec<Code>), Option<Variable>, { 1 << 14 }>;

#[derive(Default)]
pub struct Cache {
    analyses: RefCell<Analyses>,
    answers: RefCell<Answers>,
}

/// Each takes a stack, leaf first, and gives no name where the type is not certain.
impl Symbols {
    /// What the instruction `stack[0]` reads or writes. Its callers may be left out.
    pub fn accessed_object(&self, stack: &[Code]) -> Option<Variable> {
        self.answer(Question::Accessed, stack, |frame| trace::name(frame, frame.accessed()?))
    }

    /// What the first argument of the call `stack[0]` points to.
    pub fn argument_object(&self, stack: &[Code]) -> Option<Variable> {
        self.answer(Question::Argument, stack, |frame| {
            let is_call = frame.flow().jump().is_some() || matches!(frame.flow(), Flow::Call(_));
            trace::name(frame, is_call.then(|| frame.first_argument())?)
        })
    }

    /// The word that a thread in the futex system call waits on or wakes.
    pub fn futex_object(&self, stack: &[Code]) -> Option<Variable> {
        let stack = &self.machine_frames(stack)[..];
        // The leaf points after the system call, unless that is about to be restarted.
        let traced = [-1, 0].into_iter().find_map(|back| {
            let stack = [&[stack.first()?.offset_by(back)], &stack[1..]].concat();
            self.answer(Question::Futex, &stack, |frame| {
                let is_call = frame.flow() == Flow::SystemCall;
                trace::name(frame, is_call.then(|| frame.first_argument())?)
            })
        });
        // The trace is lost in a C library that has neither symbols nor unwind tables.
        let by_argument = || {
            let mut calls = (1..stack.len()).map(|index| &stack[index..]);
            let call = calls.find(|stack| !self.is_in_runtime_library(stack[0]))?;
            let callee = contained(|| Frame::at(self, call)?.import_called())?;
            WAITS_FOR_ARGUMENT.iter().find(|prefix| callee.starts_with(**prefix))?;
            self.argument_object(call)
        };
        traced.or_else(by_argument)
    }

    /// Without the frames that were added to name a library's call, which stand for no code.
    fn machine_frames(&self, stack: &[Code]) -> Vec<Code> {
        let is_added = |code: &Code| match code {
            Code::Named(id) => self.snapshot.named_frame(*id).is_runtime,
            _ => false,
        };
        let callers = stack.iter().skip(1).filter(|code| !is_added(code));
        stack.first().into_iter().chain(callers).take(MOST_FRAMES).copied().collect()
    }

    fn answer(
        &self,
        question: Question,
        stack: &[Code],
        find: impl FnOnce(&Frame) -> Option<Variable>,
    ) -> Option<Variable> {
        let key = (question, self.machine_frames(stack));
        let find = |(_, stack): &(_, Vec<_>)| contained(|| find(&Frame::at(self, stack)?));
        self.objects.answers.borrow_mut().get_or_insert_with_key(key, find).clone()
    }
}
