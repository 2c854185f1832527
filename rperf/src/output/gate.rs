//! `--fail-if`: conditions on a report's findings, and the verdict on them.
//!
//! A test is met, unmet or unknown. A condition passes only where it is known to be unmet.

use super::Report;
use super::finding::{Field, Finding, FindingKind, Per, Subject, Value};
use crate::exit::Status;
use crate::text::pattern::{fits, nearest};
use crate::text::printable;
use crate::text::units::Unit;

const MOST_OFFENDERS: usize = 10;
/// A field of every report: all that it counts as lost.
pub const LOST: Field = Field::number("lost", Unit::Count).of_run();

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
pub struct Test {
    pub field: String,
    pub subject: Subject,
    /// It picks the findings to judge, and is no measurement.
    pub selects: bool,
    pub check: Check,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Name { pattern: String, wanted: bool },
    Word { pattern: String, wanted: bool },
    Flag,
    Limit { unit: Unit, operator: Operator, limit: f64 },
}

/// It trips when the run meets its tests of the run, and one finding all the others.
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

impl Check {
    /// `None` if the value does not tell.
    pub fn holds_for(&self, value: &Value) -> Option<bool> {
        match (self, value) {
            (_, Value::NotMeasured) => None,
            (Self::Name { pattern, wanted }, Value::Word(name)) => {
                Some(fits(pattern, name) == *wanted)
            }
            (Self::Word { pattern, wanted }, Value::Word(word)) => {
                Some(fits(&plain(pattern), &plain(word)) == *wanted)
            }
            (Self::Limit { operator, limit, .. }, Value::Number(number)) => {
                Some(operator.holds(*number, *limit))
            }
            (Self::Limit { operator, limit, .. }, Value::AtLeast(least)) => (least > limit
                || least == limit && matches!(operator, Operator::Below | Operator::AtLeast))
            .then(|| operator.holds(*least, *limit)),
            (Self::Flag, Value::Flag(is)) => Some(*is),
            _ => Some(false),
        }
    }

    pub fn limit(&self) -> Option<f64> {
        if let Self::Limit { limit, .. } = self { Some(*limit) } else { None }
    }
}

impl Test {
    /// `None` if that was not measured.
    fn holds_for(&self, finding: &Finding) -> Option<bool> {
        if let Check::Name { pattern, wanted } = &self.check {
            let mut names = [Some(&finding.name), finding.class.as_ref()].into_iter().flatten();
            return Some(names.any(|name| fits(pattern, name)) == *wanted);
        }
        finding.field(&self.field).map_or(Some(false), |value| self.check.holds_for(value))
    }

    fn asks_for_name(&self) -> bool {
        matches!(self.check, Check::Name { wanted: true, .. })
    }

    fn asks_for_some(&self) -> bool {
        let (Check::Name { pattern, wanted } | Check::Word { pattern, wanted }) = &self.check
        else {
            return false;
        };
        *wanted && pattern != "*"
    }
}

/// One condition, held against one report's findings.
struct Trial<'a> {
    condition: &'a Condition,
    findings: &'a [Finding],
    /// The findings, or else their members, that the condition is about.
    chosen: Vec<&'a Finding>,
}

impl<'a> Trial<'a> {
    fn new<R: Report>(condition: &'a Condition, findings: &'a [Finding]) -> Self {
        let mut trial = Self { condition, findings, chosen: Vec::new() };
        let tests: Vec<_> =
            condition.tests.iter().filter(|it| it.subject != Subject::Run).collect();
        if tests.is_empty() {
            trial.chosen.extend(trial.holder_of(&condition.tests[0].field));
            return trial;
        }
        let names_one = tests.iter().any(|test| test.asks_for_name());
        let asks_for_some = tests.iter().any(|test| test.asks_for_some());
        // An explicit limit says how much matters.
        let has_limit = tests.iter().any(|test| test.check.limit().is_some());
        let is_of_run = |(name, _): &(String, Value)| {
            R::FIELDS.iter().chain([&LOST]).any(|it| it.name == name && it.subject == Subject::Run)
        };
        let is_chosen = |finding: &Finding| {
            (names_one || !finding.fields.iter().all(is_of_run))
                && (has_limit || !finding.minor)
                && (asks_for_some || !finding.is_background)
                && tests.iter().all(|test| !test.selects || test.holds_for(finding) == Some(true))
        };
        let choose = |finding: &'a Finding| match is_chosen(finding) {
            true => vec![finding],
            false => finding.members.iter().filter(|it| names_one && is_chosen(it)).collect(),
        };
        trial.chosen = findings.iter().flat_map(choose).collect();
        trial
    }

    fn holder_of(&self, field: &str) -> Option<&'a Finding> {
        self.findings.iter().find(|finding| finding.field(field).is_some())
    }

    /// Each test, with the finding that has its value.
    fn tests_of(&self, finding: &'a Finding) -> impl Iterator<Item = (&'a Test, &'a Finding)> {
        self.condition.tests.iter().map(move |test| match test.subject {
            Subject::Run => (test, self.holder_of(&test.field).unwrap_or(finding)),
            _ => (test, finding),
        })
    }

    fn offenders(&self) -> Vec<String> {
        let describe = |finding: &'a Finding| {
            let figures = self.tests_of(finding).filter_map(|(test, holder)| {
                let Check::Limit { unit, .. } = test.check else { return None };
                let Value::Number(value) = holder.field(&test.field)? else { return None };
                Some(format!(", {} is {}", test.field, unit.show(*value)))
            });
            // A line break in a name must not start a line of the message.
            printable(&finding.name).into_owned() + &figures.collect::<String>()
        };
        let offends = |finding: &&'a Finding| {
            self.tests_of(finding).all(|(test, holder)| test.holds_for(holder) == Some(true))
        };
        let mut offenders: Vec<_> =
            self.chosen.iter().copied().filter(offends).map(describe).collect();
        if let more @ 1.. = offenders.len().saturating_sub(MOST_OFFENDERS) {
            offenders.splice(MOST_OFFENDERS.., [format!("and {more} more")]);
        }
        offenders
    }

    /// Why the lack of an offender proves nothing, if it does not.
    fn doubt<R: Report>(&self, report: &R) -> Option<String> {
        let tests = &self.condition.tests;
        if tests.iter().all(|test| test.field == LOST.name) {
            return None;
        }
        doubt_of_run(report, self.findings)
            .or_else(|| tests.iter().find_map(|test| out_of_sight(test, report)))
            .or_else(|| self.unmeasured())
            .or_else(|| self.left_out().filter(|_| report.has_fixed_findings()))
    }

    /// A finding that would offend, for all that is known.
    fn unmeasured(&self) -> Option<String> {
        self.chosen.iter().filter(|finding| !finding.minor).find_map(|finding| {
            let mut unknown = None;
            for (test, holder) in self.tests_of(finding) {
                match test.holds_for(holder) {
                    Some(false) => return None,
                    Some(true) => {}
                    None => unknown = unknown.or(Some((test, holder))),
                }
            }
            let (Test { field, subject, check, .. }, holder) = unknown?;
            Some(match (holder.field(field)?, check) {
                (Value::AtLeast(least), Check::Limit { unit, .. }) => {
                    format!("this run shows only that {field} is {} or more", unit.show(*least))
                }
                _ if *subject == Subject::Run => format!("{field} was not measured"),
                _ => format!("{field} was not measured for {}", printable(&holder.name)),
            })
        })
    }

    /// What the condition asks about and no chosen finding has.
    fn left_out(&self) -> Option<String> {
        let lacks = |finding: &&'a Finding| {
            let mut tests = self.tests_of(finding);
            tests.find(|(test, holder)| !test.selects && holder.field(&test.field).is_none())
        };
        let lacking: Vec<_> = self.chosen.iter().map(lacks).collect::<Option<_>>()?;
        Some(match lacking.last() {
            Some((test, _)) => format!("{} was not measured", test.field),
            None => "nothing that was measured fits it".into(),
        })
    }

    /// A warning for each `name =` that fits no finding, since a misspelt name always passes.
    fn misses(&self) -> Vec<String> {
        let all = || self.findings.iter().flat_map(|it| [it].into_iter().chain(&it.members));
        let all = || all().filter(|it| it.kind != FindingKind::Context && !it.fields.is_empty());
        let miss = |test: &Test| {
            let Check::Name { pattern, wanted: true } = &test.check else { return None };
            let hint = || nearest(pattern, all().map(|finding| finding.name.as_str()));
            (!all().any(|finding| test.holds_for(finding) == Some(true)))
                .then(|| format!("warning: nothing is named `{pattern}`{}", hint()))
        };
        self.condition.tests.iter().filter_map(miss).collect()
    }
}

/// Why this run could not have shown what meets the test.
fn out_of_sight<R: Report>(test: &Test, report: &R) -> Option<String> {
    let Test { field, check, .. } = test;
    if let Check::Word { .. } = check {
        let is_asked = |word: &&str| check.holds_for(&(*word).into()) == Some(true);
        let word = report.unrecorded_words(field).into_iter().find(is_asked)?;
        return Some(format!("{field} {word} was not recorded"));
    }
    if let (Check::Limit { unit, operator, limit }, Some(most)) = (check, report.ceiling(field))
        && matches!(operator, Operator::Above | Operator::AtLeast | Operator::Equal)
        && *limit >= most
    {
        return Some(format!("in this run, {field} stays below {}", unit.show(most)));
    }
    report.blind_spot(field, check.limit()).filter(|_| !matches!(check, Check::Name { .. }))
}

/// Why the run can clear nothing at all.
pub fn doubt_of_run<R: Report>(report: &R, findings: &[Finding]) -> Option<String> {
    let blind_spot = report.header().blind_spots.first().cloned();
    blind_spot.or_else(|| report.doubt()).or_else(|| empty_cgroup(report, findings))
}

/// A cgroup in which nothing ran is most likely the wrong one, or that of a stopped service.
fn empty_cgroup<R: Report>(report: &R, findings: &[Finding]) -> Option<String> {
    let is_counter = |it: &&Finding| {
        matches!(it.kind, FindingKind::Counter | FindingKind::Context) && it.name != "elapsed"
    };
    let counts = findings.iter().filter(is_counter).filter_map(|it| it.readings.first());
    let is_idle = counts.flat_map(|it| &it.values).map(|count| *count == 0.0).min()?;
    let target = &report.header().target;
    (is_idle && target.starts_with("cgroup ")).then(|| format!("nothing ran in {target}"))
}

/// The status, and what to tell the user. A gate that cannot be judged does not pass.
pub fn judge<R: Report>(conditions: &[Condition], report: &R) -> (Status, Vec<String>) {
    judge_findings(conditions, report, findings_of(report))
}

/// All that a gate looks at.
pub fn findings_of<R: Report>(report: &R) -> Vec<Finding> {
    let lost: f64 = report.header().lost.values().map(|count| *count as f64).sum();
    let mut findings = report.findings(Per::Run);
    findings.push(Finding::new(FindingKind::Context, "the report").with(LOST, lost));
    findings
}

pub fn judge_findings<R: Report>(
    conditions: &[Condition],
    report: &R,
    findings: Vec<Finding>,
) -> (Status, Vec<String>) {
    // One gate may serve several kinds of report, so such a condition is fine beside another.
    let moot = |it: &Condition| it.tests.iter().find_map(|test| report.never_has(&test.field));
    let are_all_moot = conditions.iter().all(|condition| moot(condition).is_some());
    let (mut status, mut messages) = (Status::DONE, Vec::new());
    for condition in conditions {
        let (text, trial) = (&condition.text, Trial::new::<R>(condition, &findings));
        messages.extend(trial.misses());
        let offenders = trial.offenders();
        let doubt = || moot(condition).filter(|_| are_all_moot).or_else(|| trial.doubt(report));
        if !offenders.is_empty() {
            status = Status::GATE_TRIPPED;
            messages.push(format!("--fail-if '{text}' tripped by\n{}", offenders.join("\n")));
        } else if let Some(doubt) = doubt() {
            status = status.or(Status::COULD_NOT_MEASURE);
            messages.push(format!("--fail-if '{text}' cannot be judged: {doubt}"));
        }
    }
    if status == Status::DONE && report.header().lost.values().any(|count| *count > 0) {
        messages.push(
            "warning: the gate passed, but data was lost; add --fail-if 'lost > 0' to fail on that"
                .into(),
        );
    }
    (status, messages)
}
