//! `--fail-if`: conditions on the things in a report, and the verdict on them.

mod subjects;

use super::Unit;
use crate::exit::Status;
use crate::report::Header;
use crate::sources::counters::matching::fits;

const MOST_OFFENDERS: usize = 10;
/// A figure of every report: all that it counts as lost.
const LOST: &str = "lost";

/// What a condition may ask about, and its unit. Without a unit it is true or false.
pub type Known = (&'static str, Option<Unit>);

/// A report whose contents can be held against limits.
pub trait Gated {
    const FIGURES: &'static [Known];

    /// The name and unit of a figure that depends on the run, such as an event's count.
    fn other_figure(_name: &str) -> Option<(String, Unit)> {
        None
    }

    fn subjects(&self) -> Vec<Subject>;
}

/// A lock, a cache line, a run. A figure that does not apply to it is absent; one that was not
/// measured is `None`.
pub struct Subject {
    pub name: String,
    pub figures: Vec<(String, Option<f64>)>,
}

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
    Flag(String),
    Limit { figure: String, unit: Unit, operator: Operator, limit: f64 },
}

/// It trips when one subject meets all its tests.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub text: String,
    pub tests: Vec<Test>,
}

/// The spelling in which names of figures are compared.
pub fn plain(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase().replace('-', "_")
}

pub fn known<R: Gated>() -> impl Iterator<Item = Known> {
    R::FIGURES.iter().copied().chain([(LOST, Some(Unit::Count))])
}

/// Whether a name is a figure of any command, and so no event's.
pub fn is_any_commands(name: &str) -> bool {
    subjects::ALL.iter().flat_map(|figures| *figures).any(|(known, _)| is_named(known, name))
}

/// The words may come in any order, since the tables say `max wait` and perf says `avg_wait`.
pub fn is_named(known: &str, typed: &str) -> bool {
    let words = |name: &str| {
        let mut words: Vec<_> = plain(name).split('_').map(String::from).collect();
        words.sort_unstable();
        words
    };
    words(known) == words(typed)
        || (known.starts_with("wait_p") && known["wait_".len()..] == plain(typed))
}

impl Subject {
    /// With the figures in the order of `known`.
    fn new<const N: usize>(name: &str, known: &[Known; N], values: [Option<f64>; N]) -> Self {
        let figures = known.iter().map(|(name, _)| name.to_string()).zip(values).collect();
        Self { name: name.into(), figures }
    }

    fn entry(&self, figure: &str) -> Option<Option<f64>> {
        self.figures.iter().find(|(name, _)| name == figure).map(|(_, value)| *value)
    }
}

impl Test {
    fn figure(&self) -> Option<&str> {
        match self {
            Self::Name { .. } => None,
            Self::Flag(figure) | Self::Limit { figure, .. } => Some(figure),
        }
    }

    fn is_met_by(&self, subject: &Subject) -> bool {
        let value = self.figure().and_then(|figure| subject.entry(figure).flatten());
        match self {
            Self::Name { pattern, wanted } => fits(pattern, &subject.name) == *wanted,
            Self::Flag(_) => value.is_some_and(|value| value != 0.0),
            Self::Limit { operator, limit, .. } => value.is_some_and(|value| match operator {
                Operator::Above => value > *limit,
                Operator::AtLeast => value >= *limit,
                Operator::Below => value < *limit,
                Operator::AtMost => value <= *limit,
                Operator::Equal => value == *limit,
                Operator::Unequal => value != *limit,
            }),
        }
    }
}

impl Condition {
    fn offenders(&self, subjects: &[Subject]) -> Vec<String> {
        let describe = |subject: &Subject| {
            let figures = self.tests.iter().filter_map(|test| match test {
                Test::Limit { figure, unit, .. } => {
                    Some(format!(", {figure} is {}", unit.show(subject.entry(figure)??)))
                }
                _ => None,
            });
            // A line break in a name must not start a line of the message.
            crate::output::text::printable(&subject.name).into_owned()
                + &figures.collect::<String>()
        };
        let meets_all = |subject: &&Subject| self.tests.iter().all(|test| test.is_met_by(subject));
        subjects.iter().filter(meets_all).map(describe).collect()
    }

    /// A figure that the report should have, and has for none of the subjects that are meant.
    fn unmeasured<R: Gated>(&self, subjects: &[Subject]) -> Option<&str> {
        let is_meant = |subject: &&Subject| {
            self.tests.iter().all(|test| test.figure().is_some() || test.is_met_by(subject))
        };
        self.tests.iter().filter_map(Test::figure).find(|figure| {
            let entries: Vec<_> =
                subjects.iter().filter(is_meant).filter_map(|it| it.entry(figure)).collect();
            let may_be_absent = known::<R>().any(|(name, _)| name == *figure);
            entries.iter().all(Option::is_none) && !(entries.is_empty() && may_be_absent)
        })
    }
}

/// The status, and what to tell the user. A gate that cannot be judged does not pass.
pub fn judge<R: Gated>(
    conditions: &[Condition],
    report: &R,
    header: &Header,
) -> (Status, Vec<String>) {
    if conditions.is_empty() {
        return (Status::DONE, Vec::new());
    }
    let lost: f64 = header.lost.values().map(|count| *count as f64).sum();
    let mut subjects = report.subjects();
    subjects.push(Subject { name: "the report".into(), figures: vec![(LOST.into(), Some(lost))] });
    let (mut status, mut messages) = (Status::DONE, Vec::new());
    for condition in conditions {
        let (text, mut offenders) = (&condition.text, condition.offenders(&subjects));
        if !offenders.is_empty() {
            if let more @ 1.. = offenders.len().saturating_sub(MOST_OFFENDERS) {
                offenders.splice(MOST_OFFENDERS.., [format!("and {more} more")]);
            }
            status = Status::GATE_TRIPPED;
            messages.push(format!("--fail-if '{text}' tripped by\n{}", offenders.join("\n")));
        } else if let Some(figure) = condition.unmeasured::<R>(&subjects) {
            status = status.or(Status::COULD_NOT_MEASURE);
            messages
                .push(format!("--fail-if '{text}' cannot be judged: {figure} was not measured"));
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
