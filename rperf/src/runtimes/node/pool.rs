//! The requests that wait for a thread of libuv's pool: files, name look-ups, zlib and crypto.
//! Each counts as a task for as long as it is in the queue.

use crate::process::NamedFrame;
use crate::runtimes::native::frames::bare_frame;
use crate::runtimes::tasks::{
    Glance, Memory, TaskFrame, TaskReader, TaskState, TaskWait, WaitKind,
};
use crate::trace::Primitive;

/// Of each queue, the newest. The others were found when they were the newest.
const MOST_DISCOVERED: usize = 1024;
/// A `uv__work` has its function, its callback and its loop, and then its links.
const LINKS: u64 = 24;
const NAME: &str = "[libuv's thread pool]";

pub struct Pool {
    /// The addresses of `wq` and of `slow_io_pending_wq`.
    pub queues: Vec<u64>,
    /// `run_slow_work_message`, which stands in the first queue for the whole of the second.
    pub placeholder: Option<u64>,
}

impl TaskReader for Pool {
    fn discover(&mut self, memory: &dyn Memory) -> Result<Vec<u64>, String> {
        let previous = |link: &u64| memory.value::<u64>(link.wrapping_add(8));
        let queued = |head: &u64| {
            let (head, links) = (*head, std::iter::successors(previous(head), previous));
            links.take(MOST_DISCOVERED).take_while(move |link| *link != head)
        };
        let links = self.queues.iter().flat_map(queued).filter(|it| Some(*it) != self.placeholder);
        Ok(links.map(|link| link.wrapping_sub(LINKS)).collect())
    }

    fn glance(&mut self, memory: &dyn Memory, tasks: &[u64]) -> Vec<Option<Glance>> {
        let words = memory.words_at_each(tasks, 4);
        let all = words.as_chunks::<4>().0;
        let back_links = Vec::from_iter(all.iter().map(|[.., next]| next.wrapping_add(8)));
        let back_links = memory.words_at_each(&back_links, 1);
        // A request that a thread has taken is linked to itself, and one that is done has no function.
        let glance = |((task, &[work, .., next]), back): ((&u64, &[u64; 4]), u64)| {
            let link = task.wrapping_add(LINKS);
            (work != 0 && next != link && back == link).then_some(Glance {
                state: TaskState::Waiting,
                family: work,
                stamp: work,
                own_memory: 0..0,
            })
        };
        tasks.iter().zip(all).zip(back_links).map(glance).collect()
    }

    fn wait(&mut self, _: &dyn Memory, _: u64) -> Option<TaskWait> {
        let pool = NamedFrame { is_library: true, ..bare_frame(NAME.into(), None) };
        Some(TaskWait {
            frames: [TaskFrame::Named(pool)].into(),
            kind: WaitKind::new(Primitive::Semaphore, "thread pool"),
            object: 0,
            name: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn waiting(memory: &Vec<u64>) -> Vec<u64> {
        let mut pool = Pool { queues: vec![8], placeholder: None };
        let tasks = pool.discover(memory).unwrap();
        let glances = pool.glance(memory, &tasks);
        tasks.into_iter().zip(glances).filter_map(|(task, glance)| glance.map(|_| task)).collect()
    }

    #[test]
    fn only_queued_requests_wait() {
        assert!(waiting(&vec![0, 8, 8]).is_empty());
        assert_eq!(waiting(&vec![0, 48, 88, 0xf0, 0, 0, 88, 8, 0xf0, 0, 0, 8, 48]), [64, 24]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(64))]

        #[test]
        fn links_that_lead_anywhere_give_a_bounded_list(
            words in prop::collection::vec(prop_oneof![(0..32u64).prop_map(|it| 8 * it), any::<u64>()], 32),
        ) {
            prop_assert!(waiting(&words).len() <= MOST_DISCOVERED);
        }
    }
}
