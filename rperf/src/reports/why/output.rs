//! A why report in each format, and what gates and comparisons see in it.

use anyhow::Result;

use super::report::{Blame, Cause, Kind, Report, SCHEMA};
use super::table::View;
use super::{merge, page, table};
use crate::output::csv::{self, Csv};
use crate::output::finding::{Field, Finding, FindingKind, Per, Reading};
use crate::output::html::Page;
use crate::output::profile::{Profile, Stack};
use crate::output::style::Style;
use crate::output::units::Unit;
use crate::output::{self, Format};
use crate::schema::Header;

const KIND: Field =
    Field::word("kind", Kind::NAMES.split_at(Kind::Queued as usize).0.split_at(1).1);
const CORES: Field = Field::number("cores", Unit::Ratio);
const GAIN: Field = Field::number("gain", Unit::Ratio);
/// Of the whole report: the cores that the causes worth fixing take, and the share that does work.
const LOST_CORES: Field = Field::number("lost_cores", Unit::Ratio);
const EFFICIENCY: Field = Field::number("efficiency", Unit::Percent);

impl output::Report for Report {
    const SCHEMA: &str = SCHEMA;
    const FORMATS: &[Format] = &[Format::Folded, Format::FoldedHolders, Format::Pprof];
    const FIELDS: &[Field] = &[KIND, CORES, GAIN, LOST_CORES, EFFICIENCY];

    type View = View;
    type Flags = View;

    fn header(&self) -> &Header {
        &self.header
    }

    fn table(&self, view: &View, style: Style) -> String {
        table::report(self, view, style)
    }

    fn csv(&self, _: &View) -> Csv {
        let columns = "kind name cores core_ns minor gain gain_low gain_high culprit culprit_source waiter waiter_source fix";
        let work = Cause {
            cores: self.cores_of(Kind::Work),
            core_ns: self.budget_ns.get(&Kind::Work).copied().unwrap_or(0),
            minor: false,
            ..Cause::new(Kind::Work, "")
        };
        Csv {
            columns: columns.split(' ').collect(),
            rows: [&work].into_iter().chain(&self.causes).map(csv_row).collect(),
        }
    }

    fn page(&self, _: &View) -> Page {
        page::page(self, &self.profiles())
    }

    fn findings(&self, per: Per) -> Vec<Finding> {
        let cost = |core_ns: u64| match per {
            Per::Second => Reading::cost("cores", Unit::Ratio, [self.in_cores(core_ns)]),
            Per::Run => Reading::cost("core time", Unit::Ns, [core_ns as f64]),
        };
        let finding = |cause: &Cause| {
            // These have other names from run to run, and are still the same cause.
            let class = matches!(cause.kind, Kind::OtherProcesses | Kind::Quota)
                .then(|| cause.kind.name().into());
            let is_compared = cause.cores >= 0.01 * f64::from(self.cores);
            Finding {
                class,
                subtype: Some(cause.kind.name().into()),
                minor: cause.minor,
                ..Finding::new(FindingKind::Cause, &cause.name)
            }
            .with(KIND, cause.kind.name())
            .with(CORES, cause.cores)
            .with(GAIN, cause.gain.map(|gain| gain.likely))
            .compared_by(is_compared.then(|| cost(cause.core_ns)))
        };
        let work = self.cores_of(Kind::Work);
        let whole = Finding::new(FindingKind::Benchmark, "useful work")
            .with(
                LOST_CORES,
                self.causes.iter().filter(|it| !it.minor).fold(0.0, |sum, it| sum + it.cores),
            )
            .with(EFFICIENCY, 100.0 * work / f64::from(self.cores))
            .compared_by([Reading::gain("cores", Unit::Ratio, [work])]);
        self.causes.iter().map(finding).chain([whole]).collect()
    }

    fn profiles(&self) -> Vec<Profile> {
        vec![
            profile(["waiters", "lost"], &self.causes, |cause| &cause.waiters),
            profile(["culprits", "lost_caused"], &self.causes, |cause| &cause.culprits),
        ]
    }

    fn validate(&self) -> Result<()> {
        merge::validate(self)
    }

    fn merge(&mut self, other: Self) -> Result<()> {
        merge::merge(self, other)
    }

    fn blind_spot(&self, _field: &str, _limit: Option<f64>) -> Option<String> {
        let is_unexplained = |cause: &Cause| cause.kind == Kind::Unexplained && !cause.minor;
        self.causes.iter().any(is_unexplained).then(|| "part of the budget is unexplained".into())
    }

    fn caveat(&self, other: &Self) -> Result<Option<String>> {
        Ok((self.cores != other.cores)
            .then(|| "the two runs had different numbers of cores".into()))
    }
}

fn csv_row(cause: &Cause) -> Vec<csv::Field> {
    use csv::Field;
    let mut row = vec![
        Field::text(cause.kind.name()),
        Field::text(&*cause.name),
        Field::number(format!("{:.4}", cause.cores)),
        Field::number(cause.core_ns),
        Field::number(cause.minor),
    ];
    let gains = cause.gain.map(|gain| [gain.likely, gain.low, gain.high]);
    row.extend(
        (0..3).map(|index| Field::measured(gains.map(|gains| format!("{:.3}", gains[index])))),
    );
    for first in [cause.culprits.first(), cause.waiters.first()] {
        row.push(Field::text(first.and_then(|blame| blame.site.function.as_deref())));
        row.push(Field::text(first.and_then(|blame| blame.site.source.as_deref())));
    }
    row.push(Field::text(&*cause.fix));
    row
}

/// Each stack starts with its cause.
pub fn profile(
    names: [&'static str; 2],
    causes: &[Cause],
    sites: impl Fn(&Cause) -> &Vec<Blame>,
) -> Profile {
    let mut stacks = Vec::new();
    for cause in causes {
        let stack = |it: &Blame| Stack {
            estimated: true,
            ..Stack::at(&[&cause.label()], &it.site, 1, it.core_ns)
        };
        stacks.extend(sites(cause).iter().map(stack));
    }
    Profile { names, unit: Unit::Ns, stacks }
}
