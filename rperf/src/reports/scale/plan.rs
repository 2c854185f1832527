//! Which CPUs each count gets, and the order of the runs.

use std::ffi::OsString;

use anyhow::Result;
use regex_lite::Regex;
use rustix::thread::sched_getaffinity;

use crate::exit::bail_usage;
use crate::kernel::id_list::IdList;
use crate::kernel::topology::{Cpu, Topology};
use crate::targets::{Arguments, command_line};
use crate::text::units::counted;

pub struct Request {
    pub command: Vec<OsString>,
    /// `None` for the powers of two, and all that are allowed.
    pub counts: Option<IdList>,
    pub runs: u32,
    pub warmup: u32,
    /// A shell script to run before each run.
    pub prepare: Option<OsString>,
    pub metric: Option<Regex>,
    pub traces: bool,
    pub shows_output: bool,
    pub as_user: bool,
    pub saved_arguments: Arguments,
}

impl Request {
    /// As much of the command as may be shown and saved.
    pub fn description(&self) -> String {
        command_line(&self.command, self.saved_arguments).join(" ")
    }
}

pub struct Plan {
    /// Rising.
    pub counts: Vec<u32>,
    /// A count gets the first so many.
    cpus: Vec<u32>,
    /// How many of them are the first of their core.
    pub cores: u32,
}

impl Plan {
    pub fn for_this_machine(counts: Option<&IdList>) -> Result<Self> {
        let (mut cpus, allowed) = (Topology::read()?.cpus, sched_getaffinity(None)?);
        cpus.retain(|cpu| allowed.is_set(cpu.id as usize));
        Self::new(&cpus, counts)
    }

    /// Whole cores come before their siblings, and one node's cores before the next one's.
    fn new(allowed: &[Cpu], counts: Option<&IdList>) -> Result<Self> {
        let is_allowed = |id: u32| allowed.iter().any(|cpu| cpu.id == id);
        let rank =
            |cpu: &Cpu| cpu.siblings.iter().filter(|id| **id < cpu.id && is_allowed(**id)).count();
        let mut order: Vec<_> = allowed.iter().map(|cpu| (rank(cpu), cpu.node, cpu.id)).collect();
        order.sort_unstable();
        let all = allowed.len() as u32;
        let powers = (0..u32::BITS).map(|power| 1 << power).take_while(|count| *count < all);
        let counts = counts.map_or_else(|| powers.chain([all]).collect(), |counts| counts.to_vec());
        if counts.is_empty() || counts.iter().any(|count| !(1..=all).contains(count)) {
            let allowed = counted(all.into(), "CPU");
            bail_usage!(
                "--cpus takes counts of CPUs from 1 to {all}, as rperf may run on {allowed}"
            );
        }
        Ok(Self {
            counts,
            cores: order.iter().filter(|(rank, ..)| *rank == 0).count() as u32,
            cpus: order.into_iter().map(|(.., id)| id).collect(),
        })
    }

    pub fn cpus(&self, count: u32) -> Vec<u32> {
        self.cpus[..count as usize].iter().copied().collect::<IdList>().to_vec()
    }

    pub fn most(&self) -> u32 {
        *self.counts.last().expect("a plan has a count")
    }

    /// Each round has each count once, forwards and backwards by turns, so that a drift in the
    /// machine's speed meets all alike. The baseline comes first, for the sake of an interrupt.
    pub fn order(&self, rounds: u32) -> Vec<u32> {
        let (mut round, mut order) = (self.counts.clone(), Vec::new());
        for index in 0..rounds {
            order.extend(&round);
            round.reverse();
            round.rotate_left(index as usize % 2);
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes whose cores alternate, with siblings next to each other.
    fn machine(ids: impl Iterator<Item = u32>) -> Vec<Cpu> {
        let cpu = |id: u32| {
            let (core, siblings) = (id / 2, [id, id ^ 1].into_iter().collect());
            Cpu { id, core, die: 0, socket: core % 2, node: core % 2, siblings }
        };
        ids.map(cpu).collect()
    }

    #[test]
    fn whole_cores_of_one_node_come_first() {
        let plan = Plan::new(&machine(0..12), None).unwrap();
        assert_eq!((&plan.counts[..], plan.cores), (&[1, 2, 4, 8, 12][..], 6));
        assert_eq!([plan.cpus(3), plan.cpus(6)], [vec![0, 4, 8], vec![0, 2, 4, 6, 8, 10]]);
        let plan = Plan::new(&machine(1..4), None).unwrap();
        assert_eq!((plan.cpus(2), plan.cores), (vec![1, 2], 2));
    }

    #[test]
    fn each_round_has_each_count_in_another_order() {
        let plan = Plan::new(&machine(0..16), None).unwrap();
        let order = plan.order(4);
        assert!(order.starts_with(&plan.counts) && !order[5..].starts_with(&plan.counts));
        assert!(order.chunks(5).all(|it| *it.iter().copied().collect::<IdList>() == plan.counts));
    }
}
