//! Notes what the code of waiters and their wakers tells of each wake-up. That takes the binaries,
//! which the analysis of a trace does not have.

use rustc_hash::FxHashMap;

use super::source::Addition;
use crate::process::Processes;
use crate::runtimes::native::handoff;
use crate::sources::scheduler::Recorded;
use crate::sources::scheduler::sleeps::Awaited;

/// Of the distinct pairs of stacks, so many are looked at.
const MOST_PAIRS: usize = 2048;

/// The addition finds the waits by their index, so it comes before any that adds more.
pub fn of(schedule: &Recorded, processes: &Processes) -> Addition {
    let mut pairs = FxHashMap::default();
    for (index, wait) in schedule.waits.iter().enumerate() {
        if let (Some(point), Some(waker)) = (&wait.point, &wait.woken_from)
            && let Awaited::Futex { used_as, .. } = &point.awaited
            && used_as.as_turn().is_some()
            && pairs.len() < MOST_PAIRS
        {
            let between = || (index, handoff::between(&point.stack, waker, processes));
            pairs.entry((point.stack.as_ptr(), waker.as_ptr())).or_insert_with(between);
        }
    }
    let mut handoffs = Vec::from_iter(pairs.into_values());
    handoffs.sort_by_key(|(index, _)| *index);
    Box::new(move |builder| {
        let waits = &builder.trace.schedule.waits;
        let sites = |index: usize| Some((waits.get(index)?.point?.site, waits[index].woken_from?));
        let known = handoffs.into_iter().filter_map(|(index, it)| Some((sites(index)?, it)));
        builder.trace.handoffs = known.collect();
    })
}
