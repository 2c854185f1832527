//! Pairs the findings of two reports, and judges the change in each.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};

use super::model::{Change, Comparison, DEFAULT_THRESHOLD_PERCENT, Diff, Figure, SCHEMA, Side};
use crate::output::finding::{Finding, FindingKind, Identity, Per, Reading};
use crate::output::gate::doubt_of_run;
use crate::output::{Report, statistics};
use crate::schema::Header;

/// The kernel's locks are contended now and then in any run; such chance stays below this.
const MINOR_SHARE_OF_TIME: f64 = 0.001;

/// A report, and the file that it came from.
pub struct Saved<R> {
    pub file: String,
    pub report: R,
}

/// What makes a change count.
struct Criteria {
    threshold_percent: Option<f64>,
    least_wait_ns: f64,
    /// The findings that only one of the reports could have recorded.
    one_sided: HashSet<Identity>,
}

impl Diff {
    pub fn of<R: Report>(
        [before, after]: [Saved<R>; 2],
        per: Option<Per>,
        threshold_percent: Option<f64>,
    ) -> Result<Self> {
        let is_fixed_work = before.report.is_fixed_work() && after.report.is_fixed_work();
        let per = per.unwrap_or(if is_fixed_work { Per::Run } else { Per::Second });
        let mut header = without_warnings(before.report.header());
        header.merge(without_warnings(after.report.header()));
        header.schema = SCHEMA.into();
        let mut doubts = Vec::from_iter(before.report.caveat(&after.report)?);
        for (one, other) in [(&before, &after), (&after, &before)] {
            if let (Some(taken), None) = (one.report.disturbance(), other.report.disturbance()) {
                bail!("{} cannot be compared with a quiet run: {taken}; record it again", one.file);
            }
        }
        if let (Some(a), Some(b)) =
            (before.report.header().host.cpus, after.report.header().host.cpus)
            && a != b
        {
            header.warn(format!("the reports come from machines with {a} and {b} CPUs"));
        }
        for Saved { file, report } in [&before, &after] {
            report
                .header()
                .warnings
                .iter()
                .for_each(|warning| header.warn(format!("{file}: {warning}")));
        }
        let span_ns = match per {
            Per::Second => 1e9,
            Per::Run => {
                before.report.header().duration_ns.max(after.report.header().duration_ns) as f64
            }
        };
        let hidden =
            [before.report.hidden_from(&after.report), after.report.hidden_from(&before.report)];
        let criteria = Criteria {
            threshold_percent,
            least_wait_ns: MINOR_SHARE_OF_TIME * span_ns,
            one_sided: hidden.into_iter().flatten().collect(),
        };
        let [earlier, later] = [&before, &after].map(|saved| saved.report.findings(per));
        let has_fixed_findings = before.report.has_fixed_findings();
        let has_direction =
            |it: &Finding| it.readings.first().is_some_and(|it| it.higher_is_better.is_some());
        if has_fixed_findings && !earlier.iter().any(has_direction) {
            doubts.push("none of these figures is better or worse for being higher".into());
        }
        for (saved, findings) in [(&before, &earlier), (&after, &later)] {
            let doubt = doubt_of_run(&saved.report, findings);
            doubts.extend(doubt.map(|doubt| format!("{}: {doubt}", saved.file)));
        }
        doubts.into_iter().for_each(|doubt| header.cannot_judge(doubt));
        let mut entries: Vec<_> =
            pair_up(earlier, later).map(|sides| Comparison::of(sides, &criteria)).collect();
        entries.sort_by_key(Comparison::rank);
        let [before, after] = [before, after].map(|Saved { file, report }| Side {
            file,
            schema: report.header().schema.clone(),
            target: report.header().target.clone(),
            duration_ns: report.header().duration_ns,
        });
        Ok(Self { header, before, after, per, threshold_percent, entries, has_fixed_findings })
    }
}

/// They are added back under the name of their file.
fn without_warnings(header: &Header) -> Header {
    Header { warnings: Vec::new(), blind_spots: Vec::new(), ..header.clone() }
}

/// Findings of one identity are paired in their order.
fn pair_up(
    mut before: Vec<Finding>,
    after: Vec<Finding>,
) -> impl Iterator<Item = [Option<Finding>; 2]> {
    let is_compared = |finding: &Finding| !finding.readings.is_empty();
    before.retain(is_compared);
    let mut waiting = HashMap::<_, Vec<usize>>::new();
    for (index, finding) in before.iter().enumerate().rev() {
        waiting.entry(finding.identity()).or_default().push(index);
    }
    let mut pairs: Vec<_> = before.into_iter().map(|finding| [Some(finding), None]).collect();
    for finding in after.into_iter().filter(is_compared) {
        match waiting.get_mut(&finding.identity()).and_then(Vec::pop) {
            Some(index) => pairs[index][1] = Some(finding),
            None => pairs.push([None, Some(finding)]),
        }
    }
    pairs.into_iter()
}

impl Comparison {
    fn of(sides: [Option<Finding>; 2], criteria: &Criteria) -> Self {
        let either = sides.iter().flatten().next().expect("a pair has a side");
        let figure = |reading: &Reading| {
            let values = sides.each_ref().map(|side| {
                let mut readings = side.iter().flat_map(|finding| &finding.readings);
                readings.find(|it| it.name == reading.name).map_or(&[][..], |it| &it.values)
            });
            Figure::of(reading, values)
        };
        let figures: Vec<_> = either.readings.iter().map(figure).collect();
        let identity = either.identity();
        let absence_tells = either.kind.comes_and_goes() && !criteria.one_sided.contains(&identity);
        let change = match &sides {
            [None, _] if absence_tells => Change::Came,
            [_, None] if absence_tells => Change::Gone,
            _ => figures[0].change(either.readings[0].higher_is_better, criteria.threshold_percent),
        };
        let is_chance = either.kind == FindingKind::Lock
            && figures[0].size().is_some_and(|size| size < criteria.least_wait_ns);
        let is_minor = is_chance || sides.iter().flatten().all(|it| it.minor || it.is_background);
        let [state_before, state_after] = sides.each_ref().map(|side| side.as_ref()?.state.clone());
        let Identity { kind, name, subtype } = identity;
        let minor = is_minor && change != Change::Same;
        Self { kind, name, subtype, change, minor, state_before, state_after, figures }
    }

    /// Locks, lines and causes each share a unit, so the largest change can come first. The
    /// points of a curve stay in their order.
    fn rank(&self) -> (FindingKind, Option<(bool, Reverse<u64>, Change)>) {
        let size = self.figures[0].size().filter(|_| self.kind.comes_and_goes()).unwrap_or(0.0);
        // The bits of floats that are not negative rise with their values.
        let order = (!self.matters(), Reverse(size.to_bits()), self.change);
        (self.kind, Some(order).filter(|_| self.kind != FindingKind::Point))
    }
}

impl Figure {
    fn of(reading: &Reading, values: [&[f64]; 2]) -> Self {
        let [before, after] = values.map(statistics::mean);
        let difference = after.zip(before).map(|(after, before)| after - before);
        let margin = statistics::margin(values);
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
        let by_default = self.exceeds_noise.map_or(DEFAULT_THRESHOLD_PERCENT, |_| 0.0);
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
