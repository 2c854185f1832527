//! Advice on how the work is divided among threads and processes.

use super::{Advice, Case, because, function, say, when};
use crate::analysis::why::ledger::Account;
use crate::reports::why::report::{Cause, Kind};

pub fn idle_workers(case: &Case, _: &Cause) -> Option<Advice> {
    when(case.row.has_idle_equals)?;
    say(
        "One worker has the connections while its equals idle. Spread them, for example with SO_REUSEPORT.",
    )
}

pub fn late_step(case: &Case, cause: &Cause) -> Option<Advice> {
    when(case.is_started_late && matches!(cause.kind, Kind::Serial | Kind::Imbalance))?;
    because(
        "Replayed with the longest steps first, the job ends that much sooner.".into(),
        format!(
            "Start {} first, if it needs none of the steps before it, or split its input.",
            cause.name
        ),
    )
}

/// The culprit is a program or a library that the user only calls.
pub fn slow_program(case: &Case, cause: &Cause) -> Option<Advice> {
    when(
        case.row.account == Account::Running && !function(cause).is_some_and(|it| case.is_own(it)),
    )?;
    let name = &cause.name;
    say(match cause.kind {
        Kind::Producer => {
            format!("{name} is the slowest stage. Give it less to do, or run several of it.")
        }
        Kind::Imbalance => "Divide the input more evenly, or into more and smaller pieces.".into(),
        _ => format!("Give {name} less to do, or run other work beside it."),
    })
}

pub fn running_code(case: &Case, cause: &Cause) -> Option<Advice> {
    let name = &cause.name;
    say(match cause.kind {
        Kind::Serial if case.context.loads.is_some() => format!(
            "Requests queue while one thread runs {name}. Hand it to a pool of threads, or run more workers."
        ),
        Kind::Serial => {
            format!("Split {name} among the threads, or overlap it with the parallel work.")
        }
        Kind::Imbalance => format!(
            "Hand out the work of {name} in smaller pieces, each to the first thread that is free."
        ),
        Kind::Producer => format!(
            "{name} is the slowest stage. Run it on more threads, or move some of its work to the other stages."
        ),
        _ => return None,
    })
}

pub fn too_few_threads(case: &Case, cause: &Cause) -> Option<Advice> {
    when(cause.kind == Kind::TooFewThreads)?;
    say(match case.context.programs.are_several || case.context.trace.processes.len() > 8 {
        true => "Run more of its steps at once, as with make -j.",
        false => "Run more threads or workers; `rperf scale` measures what that gains.",
    })
}
