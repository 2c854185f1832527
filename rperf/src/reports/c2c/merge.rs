//! Two reports into one.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};

use super::report::{Line, Offset, Report, Unlisted};
use super::verdict;
use crate::schema::Site;

/// Address space randomisation leaves these bits of a code address alone.
const WITHIN_PAGE: u64 = 0xfff;

impl Report {
    /// Adds another recording, as if it had followed this one.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        ensure!(
            self.engine == other.engine,
            "one report is from the software engine and one from the hardware engine, whose samples do not add up; show them one by one"
        );
        ensure!(
            self.line_size == other.line_size,
            "only one of the reports was recorded with --double-cl; show them one by one"
        );
        self.header.merge(other.header);
        crate::sources::counters::merge(
            &mut self.counters,
            &other.counters,
            self.header.duration_ns,
        );
        self.samples = self.samples.saturating_add(other.samples);
        self.sampled_ns = sum(self.sampled_ns, other.sampled_ns);
        if let (Some(ours), Some(theirs)) = (&mut self.totals, &other.totals) {
            ours.add(theirs);
        }
        if let (Some(ours), Some(theirs)) = (&mut self.coverage, other.coverage) {
            ours.kernel_samples = ours.kernel_samples.saturating_add(theirs.kernel_samples);
            ours.memory_samples = ours.memory_samples.saturating_add(theirs.memory_samples);
            let hits = [ours.watchpoint_hits, theirs.watchpoint_hits];
            ours.watchpoint_hits = hits.into_iter().flatten().reduce(u64::saturating_add);
            ours.watched_switches = sum(ours.watched_switches, theirs.watched_switches);
            ours.slowed_samples = sum(ours.slowed_samples, theirs.slowed_samples);
        }
        if self.nodes != other.nodes {
            self.nodes.clear();
        }
        self.merge_lines(other.lines);
        self.conclude();
        Ok(())
    }
}

impl Report {
    /// A line joins the one with its identity and address, or else the worst with its identity
    /// that is still free.
    fn merge_lines(&mut self, lines: Vec<Line>) {
        let mut free: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, line) in self.lines.iter().enumerate() {
            free.entry(line.identity()).or_default().push(index);
        }
        let mut left = lines;
        for needs_same_address in [true, false] {
            for line in std::mem::take(&mut left) {
                let candidates = free.entry(line.identity()).or_default();
                let fits = |index: &usize| {
                    !needs_same_address || self.lines[*index].address == line.address
                };
                match candidates.iter().position(fits) {
                    Some(found) => self.lines[candidates.remove(found)].merge(line),
                    None => left.push(line),
                }
            }
        }
        self.lines.extend(left);
    }
}

impl Line {
    fn merge(&mut self, other: Self) {
        self.cost_ns = sum(self.cost_ns, other.cost_ns);
        self.spin_ns = self.spin_ns.saturating_add(other.spin_ns);
        if let Some(theirs) = other.unlisted {
            let ours = self.unlisted.get_or_insert_default();
            ours.add(Unlisted { lines: theirs.lines.saturating_sub(ours.lines), ..theirs });
        }
        self.samples = self.samples.saturating_add(other.samples);
        if let (Some(ours), Some(theirs)) = (&mut self.transfers, &other.transfers) {
            ours.add(theirs);
        }
        self.physical_address.take_if(|ours| Some(*ours) != other.physical_address);
        let mut offsets: BTreeMap<_, Offset> = BTreeMap::new();
        for offset in self.offsets.drain(..).chain(other.offsets) {
            let site = Site { comm: None, ..offset.site.clone() };
            let fixed_bits = if site.function.is_some() { WITHIN_PAGE } else { u64::MAX };
            let code = offset.code_address.map(|address| address.0 & fixed_bits);
            let key = (offset.offset, offset.size, offset.name.clone(), site, code);
            match offsets.entry(key) {
                Entry::Occupied(known) => known.into_mut().absorb(offset),
                Entry::Vacant(free) => _ = free.insert(offset),
            }
        }
        self.offsets = offsets.into_values().collect();
        self.offsets.iter_mut().for_each(Offset::summarise);
        self.conflicts = verdict::keep_worst([&self.conflicts[..], &other.conflicts].concat());
        self.verdict = verdict::of(&self.conflicts);
    }
}

/// Unknown unless both are known.
fn sum(ours: Option<u64>, theirs: Option<u64>) -> Option<u64> {
    Some(ours?.saturating_add(theirs?))
}
