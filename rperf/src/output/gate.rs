//! `--fail-if`: conditions on a report's findings, and the verdict on them.

use super::Report;
use super::finding::{Field, Finding, FindingKind, Per, Value};
use super::pattern::{fits, nearest};
use super::text::printable;
use super::units::Unit;
use crate::exit::Status;

const MOST_OFFENDERS: usize = 10;
/// A field of every report: all that it counts as lost.
pub const LOST: Field = Field::number("lost", Unit::Count);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Above,
    AtLeast,
    Below,
    AtMost,
    Equal,
    Unequal,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    Name { pattern: String, wanted: bool },
    Word { field: String, pattern: String, wanted: bool },
    Flag(String),
    Limit { field: String, unit: Unit, operator: Operator, limit: f64 },
}

/// It trips when one finding meets all its tests.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub text: String,
    pub tests: Vec<Test>,
}

/// The spelling in which names of fields are compared.
pub fn plain(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase().replace('-', "_")
}

impl Operator {
    fn holds(self, value: f64, limit: f64) -> bool {
        match self {
            Self::Above => value > limit,
            Self::AtLeast => value >= limit,
            Self::Below => value < limit,
            Self::AtMost => value <= limit,
            Self::Equal => value == limit,
            Self::Unequal => value != limit,
        }
    }
}

impl Test {
    /// The field whose measurement it needs. The other tests only choose findings.
    fn measure(&self) -> Option<&str> {
        match self {
            Self::Name { .. } | Self::Word { .. } => None,
            Self::Flag(field) | Self::Limit { field, .. } => Some(field),
        }
    }

    fn is_met_by(&self, finding: &Finding) -> bool {
        match self {
            Self::Name { pattern, wanted } => {
                let mut names = [Some(&finding.name), finding.class.as_ref()].into_iter().flatten();
                names.any(|name| fits(pattern, name)) == *wanted
            }
            Self::Word { field, pattern, wanted } => {
                let is_met = |word: &str| fits(&plain(pattern), &plain(word)) == *wanted;
                matches!(finding.field(field), Some(Value::Word(word)) if is_met(word))
            }
            Self::Flag(field) => finding.field(field) == Some(&Value::Flag(true)),
            Self::Limit { field, operator, limit, .. } => {
                matches!(finding.field(field), Some(Value::Number(it)) if operator.holds(*it, *limit))
            }
        }
    }
}

impl Condition {
    /// The findings, or else their members, that pass the tests of names and words.
    fn chosen<'a>(&self, findings: &'a [Finding]) -> Vec<&'a Finding> {
        let is_chosen = |finding: &Finding| {
            self.tests.iter().all(|test| test.measure().is_some() || test.is_met_by(finding))
        };
        let names_one = self.tests.iter().any(|it| matches!(it, Test::Name { wanted: true, .. }));
        let choose = |finding: &'a Finding| match is_chosen(finding) {
            true => vec![finding],
            false => finding.members.iter().filter(|it| names_one && is_chosen(it)).collect(),
        };
        findings.iter().flat_map(choose).collect()
    }

    fn offenders(&self, chosen: &[&Finding]) -> Vec<String> {
        let describe = |finding: &&Finding| {
            let figures = self.tests.iter().filter_map(|test| {
                let Test::Limit { field, unit, .. } = test else { return None };
                let Value::Number(value) = finding.field(field)? else { return None };
                Some(format!(", {field} is {}", unit.show(*value)))
            });
            // A line break in a name must not start a line of the message.
            printable(&finding.name).into_owned() + &figures.collect::<String>()
        };
        let offends = |finding: &&&Finding| {
            !finding.minor && self.tests.iter().all(|test| test.is_met_by(finding))
        };
        let mut offenders: Vec<_> = chosen.iter().filter(offends).map(describe).collect();
        if let more @ 1.. = offenders.len().saturating_sub(MOST_OFFENDERS) {
            offenders.splice(MOST_OFFENDERS.., [format!("and {more} more")]);
        }
        offenders
    }

    /// Why the lack of an offender proves nothing, if it does not.
    fn doubt<R: Report>(&self, report: &R, chosen: &[&Finding]) -> Option<String> {
        self.tests.iter().find_map(|test| {
            if let Test::Word { field, pattern, wanted } = test {
                let is_asked = |word: &&str| fits(&plain(pattern), &plain(word)) == *wanted;
                let word = report.unrecorded_words(field).into_iter().find(is_asked)?;
                return Some(format!("{field} {word} was not recorded"));
            }
            let field = test.measure()?;
            let values: Vec<_> = chosen.iter().filter_map(|it| it.field(field)).collect();
            let may_be_absent = R::FIELDS.iter().chain([&LOST]).any(|known| known.name == field);
            let is_unmeasured = values.iter().all(|value| **value == Value::NotMeasured)
                && !(values.is_empty() && may_be_absent);
            let limit = if let Test::Limit { limit, .. } = test { Some(*limit) } else { None };
            let unmeasured = is_unmeasured.then(|| format!("{field} was not measured"));
            unmeasured.or_else(|| report.blind_spot(field, limit))
        })
    }

    /// A warning for each `name =` that fits no finding, since a misspelt name always passes.
    fn misses(&self, findings: &[Finding]) -> Vec<String> {
        let all = || findings.iter().flat_map(|it| [it].into_iter().chain(&it.members));
        let miss = |test: &Test| {
            let Test::Name { pattern, wanted: true } = test else { return None };
            let hint = || nearest(pattern, all().map(|finding| finding.name.as_str()));
            (!all().any(|finding| test.is_met_by(finding)))
                .then(|| format!("warning: nothing is named `{pattern}`{}", hint()))
        };
        self.tests.iter().filter_map(miss).collect()
    }
}

/// The status, and what to tell the user. A gate that cannot be judged does not pass.
pub fn judge<R: Report>(conditions: &[Condition], report: &R) -> (Status, Vec<String>) {
    let lost: f64 = report.header().lost.values().map(|count| *count as f64).sum();
    let mut findings = report.findings(Per::Run);
    findings.retain(|finding| !finding.fields.is_empty());
    let mut messages: Vec<_> = conditions.iter().flat_map(|it| it.misses(&findings)).collect();
    findings.push(Finding::new(FindingKind::Context, "the report").with(LOST, lost));
    let mut status = Status::DONE;
    for condition in conditions {
        let (text, chosen) = (&condition.text, condition.chosen(&findings));
        let offenders = condition.offenders(&chosen);
        if !offenders.is_empty() {
            status = Status::GATE_TRIPPED;
            messages.push(format!("--fail-if '{text}' tripped by\n{}", offenders.join("\n")));
        } else if let Some(doubt) = condition.doubt(report, &chosen) {
            status = status.or(Status::COULD_NOT_MEASURE);
            messages.push(format!("--fail-if '{text}' cannot be judged: {doubt}"));
        }
    }
    if status == Status::DONE && lost > 0.0 {
        messages.push(
            "warning: the gate passed, but data was lost; add --fail-if 'lost > 0' to fail on that"
                .into(),
        );
    }
    (status, messages)
}
