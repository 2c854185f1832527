//! Tells V8's collector, its compilers and idle workers from the program.

use crate::process::NamedFrame;
use crate::runtimes::runtime::Activity;

/// How the names start, after `v8::internal::`. A deep stack is cut before its outermost one.
const COLLECTOR: &str = "Heap::CollectGarbage Heap::PerformGarbageCollection Scavenge \
    MarkCompactCollector:: MinorMarkCompactCollector:: MinorMarkSweepCollector:: ConcurrentMarking \
    IncrementalMarking::Step IncrementalMarking::Advance MarkingVisitorBase Sweeper:: \
    ArrayBufferSweeper::Sweep Evacuator:: PageEvacuationJob:: PointersUpdatingJob::";
const COMPILER: &str = "compiler:: maglev:: baseline:: OptimizingCompileDispatcher::CompileTask \
    OptimizingCompileTaskExecutor:: BackgroundCompileTask::";

/// The functions in which the workers of V8's pool and of libuv's wait for work.
const WORKERS: [&str; 3] = ["worker", "node::PlatformWorkerThread", "node::TaskQueue<"];

pub fn is_idle_worker(frames: &[NamedFrame]) -> bool {
    let mut callers = frames.iter().skip_while(|named| named.frame.function != "uv_cond_wait");
    callers
        .nth(1)
        .is_some_and(|named| WORKERS.iter().any(|it| named.frame.function.starts_with(it)))
}

pub fn of(frames: &[NamedFrame]) -> Activity {
    let is_in = |starts: &str| {
        let mut own =
            frames.iter().filter_map(|it| it.frame.function.strip_prefix("v8::internal::"));
        own.any(|function| starts.split_ascii_whitespace().any(|start| function.starts_with(start)))
    };
    if is_in(COLLECTOR) {
        Activity::Collector
    } else if is_in(COMPILER) {
        Activity::Compiler
    } else if is_idle_worker(frames) {
        Activity::Scheduler
    } else {
        Activity::Program
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtimes::native::frames::bare_frame;

    #[test]
    fn allocating_is_the_programs_work_and_collecting_is_not() {
        for (stack, expected) in [
            ("v8::internal::HeapAllocator::AllocateRawWithLightRetrySlowPath", Activity::Program),
            ("v8::internal::ScavengerCollector::JobTask::Run", Activity::Collector),
            ("v8::internal::compiler::GraphReducer::Reduce", Activity::Compiler),
            ("Scavenger", Activity::Program),
            ("pthread_cond_wait uv_cond_wait worker", Activity::Scheduler),
            ("pthread_cond_wait uv_cond_wait lock_cache worker", Activity::Program),
        ] {
            let frames = Vec::from_iter(stack.split(' ').map(|it| bare_frame(it.into(), None)));
            assert_eq!(of(&frames), expected, "{stack}");
        }
    }
}
