//! Two reports side by side: what got better, got worse, came and went.

mod items;
mod noise;
mod table;

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Unit;
use crate::report::Header;

pub const SCHEMA: &str = "rperf.diff/1";

/// The kernel's locks are contended now and then in any run; such chance stays below this.
const MINOR_SHARE_OF_TIME: f64 = 0.001;

/// What amounts are divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Second,
    Run,
}

/// A report that can be set beside another of its kind.
pub trait Compared {
    /// Each under a name that stays the same from run to run, the worst first.
    fn items(&self, per: Per) -> Vec<Item>;

    /// Whether it covers a fixed piece of work, and not a span of time.
    fn is_fixed_work(&self) -> bool {
        false
    }

    /// What makes the two less alike than they seem, or an error if they cannot be compared.
    fn caveat(&self, _other: &Self) -> Result<Option<String>> {
        Ok(None)
    }
}

pub struct Item {
    pub kind: Kind,
    pub name: String,
    /// A lock's type, which is part of its identity.
    pub lock_type: Option<String>,
    /// Such as a line's verdict.
    pub state: Option<String>,
    /// The first decides whether the item got better or worse.
    pub readings: Vec<Reading>,
}

pub struct Reading {
    pub name: String,
    pub unit: Unit,
    /// `None` where neither direction is the good one.
    pub higher_is_better: Option<bool>,
    /// One for each run; none if it was not measured.
    pub values: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diff {
    #[serde(flatten)]
    pub header: Header,
    pub before: Side,
    pub after: Side,
    pub per: Per,
    pub threshold_percent: Option<f64>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub file: String,
    pub schema: String,
    pub target: String,
    pub duration_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub name: String,
    #[serde(rename = "type")]
    pub lock_type: Option<String>,
    pub change: Change,
    /// A lock whose waits changed by too little to matter, however large the percentage.
    pub minor: bool,
    pub state_before: Option<String>,
    pub state_after: Option<String>,
    pub figures: Vec<Figure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Lock,
    Line,
    Benchmark,
    Counter,
    /// A counter beside a lock or c2c report. It explains, and is not judged.
    Context,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Worse,
    Came,
    Better,
    Gone,
    /// In a figure that has no good direction.
    Changed,
    Same,
    /// Measured on one side at most.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub unit: Unit,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub change_percent: Option<f64>,
    /// The change that chance stays within 19 times in 20. It takes repeated runs on both sides.
    pub noise_percent: Option<f64>,
    pub exceeds_noise: Option<bool>,
}

/// A report, and the file that it came from.
pub struct Source<'a, R> {
    pub file: String,
    pub header: &'a Header,
    pub report: &'a R,
}

impl Diff {
    /// Where the noise is unknown, a smaller change counts as none.
    pub const DEFAULT_THRESHOLD_PERCENT: f64 = 10.0;

    pub fn of<R: Compared>(
        [before, after]: [Source<R>; 2],
        per: Option<Per>,
        threshold_percent: Option<f64>,
    ) -> Result<Self> {
        let is_fixed_work = before.report.is_fixed_work() && after.report.is_fixed_work();
        let per = per.unwrap_or(if is_fixed_work { Per::Run } else { Per::Second });
        let mut header = Header { warnings: Vec::new(), ..before.header.clone() };
        header.merge(Header { warnings: Vec::new(), ..after.header.clone() });
        header.schema = SCHEMA.into();
        header.warnings.extend(before.report.caveat(after.report)?);
        if let (Some(a), Some(b)) = (before.header.host.cpus, after.header.host.cpus)
            && a != b
        {
            header.warn(format!("the reports come from machines with {a} and {b} CPUs"));
        }
        for Source { file, header: own, .. } in [&before, &after] {
            own.warnings.iter().for_each(|warning| header.warn(format!("{file}: {warning}")));
        }
        let span_ns = match per {
            Per::Second => 1e9,
            Per::Run => before.header.duration_ns.max(after.header.duration_ns) as f64,
        };
        let least_wait_ns = MINOR_SHARE_OF_TIME * span_ns;
        let mut entries = pair_up(before.report.items(per), after.report.items(per))
            .map(|sides| Entry::of(sides, threshold_percent, least_wait_ns))
            .collect::<Vec<_>>();
        entries.sort_by_key(Entry::rank);
        let [before, after] = [before, after].map(|Source { file, header, .. }| Side {
            file,
            schema: header.schema.clone(),
            target: header.target.clone(),
            duration_ns: header.duration_ns,
        });
        Ok(Self { header, before, after, per, threshold_percent, entries })
    }
}

/// Items of one name are paired in their order.
fn pair_up(before: Vec<Item>, after: Vec<Item>) -> impl Iterator<Item = [Option<Item>; 2]> {
    let key = |item: &Item| (item.kind, item.name.clone(), item.lock_type.clone());
    let mut waiting = HashMap::<_, Vec<usize>>::new();
    for (index, item) in before.iter().enumerate().rev() {
        waiting.entry(key(item)).or_default().push(index);
    }
    let mut pairs: Vec<_> = before.into_iter().map(|item| [Some(item), None]).collect();
    for item in after {
        match waiting.get_mut(&key(&item)).and_then(Vec::pop) {
            Some(index) => pairs[index][1] = Some(item),
            None => pairs.push([None, Some(item)]),
        }
    }
    pairs.into_iter()
}

impl Entry {
    fn of(sides: [Option<Item>; 2], threshold_percent: Option<f64>, least_wait_ns: f64) -> Self {
        let either = sides.iter().flatten().next().expect("a pair has a side");
        let figure = |reading: &Reading| {
            let same = |item| Item::values(item, &reading.name);
            Figure::of(reading, sides.each_ref().map(|side| side.as_ref().map_or(&[][..], same)))
        };
        let figures: Vec<_> = either.readings.iter().map(figure).collect();
        // A lock or a line that is missing was not contended. Anything else was not measured.
        let is_finding = matches!(either.kind, Kind::Lock | Kind::Line);
        let change = match &sides {
            [None, _] if is_finding => Change::Came,
            [_, None] if is_finding => Change::Gone,
            _ => figures[0].change(either.readings[0].higher_is_better, threshold_percent),
        };
        let minor = either.kind == Kind::Lock
            && change != Change::Same
            && figures[0].size().is_some_and(|size| size < least_wait_ns);
        let [state_before, state_after] = sides.each_ref().map(|side| side.as_ref()?.state.clone());
        Self {
            kind: either.kind,
            name: either.name.clone(),
            lock_type: either.lock_type.clone(),
            change,
            minor,
            state_before,
            state_after,
            figures,
        }
    }

    /// Findings of one kind share a unit, so the largest change can come first.
    fn rank(&self) -> (Kind, bool, Reverse<u64>, Change) {
        let is_finding = matches!(self.kind, Kind::Lock | Kind::Line);
        let size = self.figures[0].size().filter(|_| is_finding).unwrap_or(0.0);
        // The bits of floats that are not negative rise with their values.
        (self.kind, !self.is_news(), Reverse(size.to_bits()), self.change)
    }

    fn is_news(&self) -> bool {
        !(self.minor || matches!(self.change, Change::Same | Change::Unknown))
    }
}

impl Item {
    fn values<'a>(&'a self, name: &str) -> &'a [f64] {
        self.readings.iter().find(|reading| reading.name == name).map_or(&[], |it| &it.values)
    }
}

impl Figure {
    fn of(reading: &Reading, values: [&[f64]; 2]) -> Self {
        let [before, after] = values.map(noise::mean);
        let difference = after.zip(before).map(|(after, before)| after - before);
        let margin = noise::margin(values);
        let percent = |amount: f64| match amount {
            0.0 => Some(0.0),
            _ => Some(100.0 * amount / before?).filter(|percent| percent.is_finite()),
        };
        Self {
            name: reading.name.clone(),
            unit: reading.unit,
            before,
            after,
            change_percent: difference.and_then(percent),
            noise_percent: margin.and_then(percent),
            exceeds_noise: difference.zip(margin).map(|(change, margin)| change.abs() > margin),
        }
    }

    /// How far apart the sides are, where a missing one counts as zero.
    fn size(&self) -> Option<f64> {
        self.before.or(self.after)?;
        Some((self.after.unwrap_or(0.0) - self.before.unwrap_or(0.0)).abs())
    }

    fn change(&self, higher_is_better: Option<bool>, threshold_percent: Option<f64>) -> Change {
        let (Some(before), Some(after)) = (self.before, self.after) else { return Change::Unknown };
        let by_default = self.exceeds_noise.map_or(Diff::DEFAULT_THRESHOLD_PERCENT, |_| 0.0);
        let threshold = threshold_percent.unwrap_or(by_default);
        let is_small = self.change_percent.is_some_and(|percent| percent.abs() <= threshold);
        match higher_is_better {
            _ if is_small || self.exceeds_noise == Some(false) => Change::Same,
            None => Change::Changed,
            Some(wanted) if wanted == (after > before) => Change::Better,
            Some(_) => Change::Worse,
        }
    }
}
