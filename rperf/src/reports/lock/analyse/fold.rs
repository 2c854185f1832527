//! Keeps a report's size bounded. Detail goes, smallest first; every total stays.

use std::cmp::Reverse;

use crate::reports::lock::report::{
    Blame, Grouping, Lock, class_of, group, merge_blames, parts_of,
};
use crate::schema::Site;

const MOST_SITES: usize = 48;

type Forget = fn(&mut Lock);
type Coarsen = fn(&Site) -> Site;

/// Past the worst `most` parts, single locks are summed by class; past twice that, threads and
/// cgroups are too.
pub fn fold(mut parts: Vec<Lock>, most: usize) -> Vec<Lock> {
    let steps: [(usize, Forget); 2] = [
        (most, |part| (part.name, part.address, part.pid) = (class_of(&part.name), None, None)),
        (2 * most, |part| (part.thread, part.cgroup) = (None, None)),
    ];
    for (kept, forget) in steps {
        if parts.len() > kept {
            parts.sort_by_key(|part| Reverse(part.figures.lost_time_ns()));
            parts[kept..].iter_mut().for_each(forget);
            parts = parts_of(group(parts, Grouping::Class));
        }
    }
    for part in &mut parts {
        fold_sites(&mut part.waiters);
        fold_sites(&mut part.holders);
    }
    parts
}

fn fold_sites(blames: &mut Vec<Blame>) {
    let line_only = |site: &Site| Site {
        comm: None,
        stack: site.function.iter().cloned().collect(),
        stack_sources: Vec::new(),
        ..site.clone()
    };
    let steps: [(usize, Coarsen); 2] =
        [(MOST_SITES, line_only), (2 * MOST_SITES, |_| Site::default())];
    for (kept, coarser) in steps {
        if blames.len() > kept {
            blames[kept..].iter_mut().for_each(|blame| blame.site = coarser(&blame.site));
            *blames = merge_blames(&*blames);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reports::lock::report::Total;
    use crate::schema::Address;

    #[test]
    fn folding_keeps_the_worst_and_every_total() {
        let part = |index: u64| {
            let mut part = Lock {
                name: format!("locks[{index}]"),
                address: Some(Address(index)),
                ..Lock::default()
            };
            part.figures.add_waits(index, 1);
            let site = Site { function: Some(format!("caller{index}")), ..Site::default() };
            part.waiters.push(Blame {
                site,
                contended: 1,
                wait_ns: Total { total: index },
                ..Blame::default()
            });
            part
        };
        let folded = fold((1..=1000).map(part).collect(), 10);
        assert_eq!(folded.len(), 11);
        assert!(folded.iter().any(|part| part.name == "locks[1000]"));
        assert!(folded.iter().all(|part| part.waiters.len() <= 2 * MOST_SITES + 1));
        assert_eq!(folded.iter().map(|part| part.figures.wait_ns.total).sum::<u64>(), 500_500);
        assert_eq!(
            folded.iter().flat_map(|part| &part.waiters).map(|blame| blame.contended).sum::<u64>(),
            1000
        );
    }
}
