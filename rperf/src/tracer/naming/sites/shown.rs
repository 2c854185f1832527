//! Picks the frame of a stack that the user can act on: their own code, else an exported function,
//! else the file that the code is in.

use crate::process::NamedFrame;
use crate::runtimes::native::library::dependencies::{is_in_framework, is_shared_library};
use crate::runtimes::native::sites::{is_locking_library, site_index};
use crate::symbols::Origin;
use crate::text::paths::file_name;

/// The code that starts an event loop is not the caller of what the loop runs.
const EVENT_LOOPS: [&str; 3] =
    ["BaseEventLoop._run_once", "Runner.run", "BaseServer.serve_forever"];

/// The innermost frame that is outside the runtime and its locking code, and has a name if any has.
pub fn innermost_named(stack: &[NamedFrame]) -> usize {
    let first = site_index(stack);
    let Some(frame) = stack.get(first) else { return 0 };
    if frame.is_runtime {
        return in_runtime_alone(stack);
    }
    let is_in_program = |named: &NamedFrame| {
        named.frame.dso.as_deref().is_some_and(|binary| !is_shared_library(binary))
    };
    let mut program = None;
    for (at, named) in stack.iter().enumerate().skip(first) {
        match named.origin() {
            Origin::Unnamed => program = program.or(is_in_program(named).then_some(at)),
            _ if at > first && is_locking_library(named) => {}
            // A library that calls the program back does not do the program's work.
            _ if program.is_some() && !is_in_program(named) => break,
            _ => return at,
        }
    }
    if frame.frame.dso.is_some() { first } else { program.unwrap_or(first) }
}

/// The user's frame that called [`innermost_named`], or that one where all is library code.
pub fn own(stack: &[NamedFrame]) -> usize {
    let first = innermost_named(stack);
    let is_loop = |named: &NamedFrame| named.origin() == Origin::Library && is_event_loop(named);
    let mut callers = (first..stack.len()).take_while(|at| !is_loop(&stack[*at]));
    let is_own = |at: &usize| {
        stack[*at].origin() == Origin::Own && (*at == first || !is_locking_library(&stack[*at]))
    };
    // A packaged program's `main` only starts the library that does its work.
    let is_launcher =
        |at: &usize| stack[*at].frame.function == "main" && stack[*at].frame.source.is_none();
    let own = callers.find(is_own).filter(|at| !is_launcher(at));
    own.or_else(|| entry_of_crates(stack, first)).unwrap_or(first)
}

pub fn is_event_loop(named: &NamedFrame) -> bool {
    EVENT_LOOPS.contains(&named.frame.function.as_str())
}

/// Of a stack that was cut before the program's own frames, the call that is nearest to them.
fn entry_of_crates(stack: &[NamedFrame], first: usize) -> Option<usize> {
    let is_in_crate = |named: &NamedFrame| {
        named.frame.source.as_ref().is_some_and(|it| it.contains(".rs:"))
            && !is_in_framework(&named.frame.function)
    };
    let is_cut = stack.get(first..)?.iter().all(is_in_crate);
    stack.iter().rposition(|named| named.origin() == Origin::Library).filter(|_| is_cut)
}

/// A runtime's own thread ends in a frame such as `[garbage collector]`, which says it all.
fn in_runtime_alone(stack: &[NamedFrame]) -> usize {
    let role = stack.len().checked_sub(1).filter(|at| stack[*at].frame.function.starts_with('['));
    role.or_else(|| stack.iter().position(|named| named.frame.source.is_some()))
        .or_else(|| stack.iter().position(|named| named.origin() != Origin::Unnamed))
        .unwrap_or(0)
}

/// Never an address.
pub fn name(frame: Option<&NamedFrame>) -> &str {
    match frame {
        Some(named) if named.origin() != Origin::Unnamed => &named.frame.function,
        _ => frame.and_then(|named| named.frame.dso.as_deref()).map_or("unknown code", file_name),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    /// Each frame is `binary/function`. `libc.so` is the runtime, and any other `.so` a library.
    fn frames(stack: &str) -> Vec<NamedFrame> {
        let frame = |text: &str| {
            let (binary, function) = text.split_once('/').unwrap();
            NamedFrame {
                is_runtime: binary == "libc.so",
                is_library: binary.ends_with(".so"),
                ..bare_frame(function.into(), Some(binary).filter(|it| !it.is_empty()))
            }
        };
        stack.split_whitespace().map(frame).collect()
    }

    fn shown(stack: &str) -> String {
        let frames = frames(stack);
        name(frames.get(own(&frames))).into()
    }

    #[test]
    fn the_site_is_the_most_telling_frame() {
        for (stack, expected) in [
            ("z.so/z.so+0x40 z.so/deflate png.so/png_write app/write_png app/main", "write_png"),
            ("z.so/z.so+0x40 z.so/deflate app/app+0x10 libc.so/start_thread", "deflate"),
            ("md.so/compute md.so/run app/main", "compute"),
            ("libc.so/fsync app/app+0x10 app/flush_log app/app+0x80", "flush_log"),
            ("libc.so/fsync app/app+0x10 omp.so/GOMP_parallel libc.so/start_thread", "app"),
            ("z.so/z.so+0x40 app/app+0x10", "z.so"),
            ("/0x7f00 libc.so/clock_gettime app/app+0x10", "app"),
            ("h.so/parse h.so/BaseEventLoop._run_once h.so/run app/<module>", "parse"),
            ("libc.so/libc.so+0x10 libc.so/mark libc.so/[collector]", "[collector]"),
            ("/0x0", "unknown code"),
            ("", "unknown code"),
        ] {
            assert_eq!(shown(stack), expected, "{stack}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(256))]

        #[test]
        fn no_stack_is_shown_as_an_address(stack in "((app|z\\.so|libc\\.so|)/(f|main|0x1|a\\+0x2) ){0,8}") {
            prop_assert!(!shown(&stack).contains("0x"));
        }
    }
}
