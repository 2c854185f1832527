//! A finding is one thing that a report tells of: a lock, a cache line, a cause, a run. Gates test
//! its fields, and `diff` compares its readings with those of the same finding in another report.

use serde::{Deserialize, Serialize};

use crate::schema::counter::Counter;
use crate::text::units::Unit;

/// Events that count work done: more of them in a second may be good or bad.
const WORK: [&str; 8] = [
    "task-clock",
    "cpu-clock",
    "cycles",
    "instructions",
    "branches",
    "ref-cycles",
    "bus-cycles",
    "cache-references",
];

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: FindingKind,
    pub name: String,
    /// What stays the same from run to run, where `name` does not: `locks[]` for `locks[7]`.
    pub class: Option<String>,
    /// A lock's type or a cause's kind, which is part of its identity.
    pub subtype: Option<String>,
    /// Such as a line's verdict.
    pub state: Option<String>,
    /// It costs too little to trip a gate that sets no limit on its figures.
    pub minor: bool,
    /// It is not the target's doing. It trips only a gate that asks for it by name or kind.
    pub is_background: bool,
    /// A field that does not apply is absent.
    pub fields: Vec<(String, Value)>,
    /// The first decides whether it got better or worse. Without any, it is not compared.
    pub readings: Vec<Reading>,
    /// What it is the sum of. A gate judges a member only if it names it, and not the whole.
    pub members: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    Cause,
    Lock,
    Line,
    /// A count of CPUs on a speedup curve.
    Point,
    Benchmark,
    Counter,
    /// A counter beside other findings. It explains, and is not judged.
    Context,
}

/// What pairs the findings of two reports.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub kind: FindingKind,
    pub name: String,
    pub subtype: Option<String>,
}

/// What a condition of `--fail-if` may ask about.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub domain: Domain,
    pub subject: Subject,
    /// It says what was run, and so picks the findings to judge.
    pub selects: bool,
    /// The bounds of a number in any report.
    pub least: f64,
    pub most: f64,
}

/// What a field describes. That decides which fields `and` can join.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The whole run. One finding holds it, and it goes with any other field.
    Run,
    /// Any finding.
    Any,
    /// The findings of one sort. It goes only with other fields of that sort.
    Part(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Number(Unit),
    Flag,
    /// One of these, or any word if there are none.
    Word(&'static [&'static str]),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(f64),
    /// A lower bound.
    AtLeast(f64),
    Flag(bool),
    Word(String),
    NotMeasured,
}

/// A figure that `diff` compares.
#[derive(Clone, Debug)]
pub struct Reading {
    pub name: String,
    pub unit: Unit,
    /// `None` where neither direction is the good one.
    pub higher_is_better: Option<bool>,
    /// One for each run; none if it was not measured.
    pub values: Vec<f64>,
}

/// What amounts are divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Second,
    Run,
}

impl Finding {
    pub fn new(kind: FindingKind, name: impl Into<String>) -> Self {
        Self {
            kind,
            name: name.into(),
            class: None,
            subtype: None,
            state: None,
            minor: false,
            is_background: false,
            fields: Vec::new(),
            readings: Vec::new(),
            members: Vec::new(),
        }
    }

    pub fn with(mut self, field: Field, value: impl Into<Value>) -> Self {
        self.fields.push((field.name.into(), value.into()));
        self
    }

    pub fn compared_by(mut self, readings: impl IntoIterator<Item = Reading>) -> Self {
        self.readings.extend(readings);
        self
    }

    pub fn identity(&self) -> Identity {
        let name = self.class.as_ref().unwrap_or(&self.name).clone();
        Identity { kind: self.kind, name, subtype: self.subtype.clone() }
    }

    pub fn field(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// The counters beside a report's own findings.
    pub fn context(counters: &[Counter], duration_ns: u64, per: Per) -> impl Iterator<Item = Self> {
        let finding = move |it| Self::of_counter(FindingKind::Context, it, &[duration_ns], per);
        counters.iter().filter_map(finding)
    }

    /// `durations` has the time of each run. `None` if the machine cannot count the event.
    pub fn of_counter(
        kind: FindingKind,
        counter: &Counter,
        durations: &[u64],
        per: Per,
    ) -> Option<Self> {
        let single = [counter.value_or_idle()];
        let values = if counter.values.is_empty() { &single[..] } else { &counter.values };
        let runs = values.iter().zip(durations).filter_map(|(value, ns)| Some(((*value)?, *ns)));
        let runs: Vec<_> = runs.collect();
        let is_time = counter.is_clock() || counter.unit.as_deref() == Some("ns");
        let (name, unit) = if is_time { ("time", Unit::Ns) } else { ("count", Unit::Count) };
        let mut reading = Reading::amount(name, unit, &runs, per);
        let is_work = WORK.iter().any(|name| counter.is(name));
        let is_cost = counter.generic.is_some()
            && !is_work
            && !counter.name.to_lowercase().ends_with("loads")
            && !counter.name.to_lowercase().ends_with("stores");
        if kind == FindingKind::Context || (per == Per::Second && !is_cost) {
            reading.higher_is_better = None;
        }
        let mut readings = vec![reading];
        if kind == FindingKind::Counter {
            let other = if per == Per::Run { Per::Second } else { Per::Run };
            readings.push(Reading::amount(name, unit, &runs, other));
        }
        readings.extend(counter.ipc().map(|ipc| Reading::gain("per cycle", Unit::Ratio, [ipc])));
        counter.supported.then(|| Self::new(kind, counter.label()).compared_by(readings))
    }
}

impl FindingKind {
    /// A lock, a line or a cause that a report lacks did not occur. Anything else was not measured.
    pub fn comes_and_goes(self) -> bool {
        matches!(self, Self::Cause | Self::Lock | Self::Line)
    }
}

impl Field {
    const fn new(name: &'static str, domain: Domain) -> Self {
        let selects = matches!(domain, Domain::Word(_));
        let most = if matches!(domain, Domain::Number(Unit::Percent)) { 100.0 } else { f64::MAX };
        Self { name, domain, subject: Subject::Part(""), selects, least: 0.0, most }
    }

    pub const fn number(name: &'static str, unit: Unit) -> Self {
        Self::new(name, Domain::Number(unit))
    }

    pub const fn flag(name: &'static str) -> Self {
        Self::new(name, Domain::Flag)
    }

    pub const fn word(name: &'static str, words: &'static [&'static str]) -> Self {
        Self::new(name, Domain::Word(words))
    }

    pub const fn of_run(self) -> Self {
        Self { subject: Subject::Run, selects: false, ..self }
    }

    /// For findings of another sort than the report's usual one.
    pub const fn of(self, sort: &'static str) -> Self {
        Self { subject: Subject::Part(sort), ..self }
    }

    pub const fn selecting(self) -> Self {
        Self { selects: true, ..self }
    }

    /// A number of this much or more, with no upper bound.
    pub const fn at_least(self, least: f64) -> Self {
        Self { least, most: f64::MAX, ..self }
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        if number.is_nan() { Self::NotMeasured } else { Self::Number(number) }
    }
}

impl From<u64> for Value {
    fn from(count: u64) -> Self {
        Self::Number(count as f64)
    }
}

impl From<bool> for Value {
    fn from(is: bool) -> Self {
        Self::Flag(is)
    }
}

impl From<&str> for Value {
    fn from(word: &str) -> Self {
        Self::Word(word.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::NotMeasured, Into::into)
    }
}

impl Reading {
    /// A figure of which less is better.
    pub fn cost(name: &str, unit: Unit, values: impl IntoIterator<Item = f64>) -> Self {
        let values = values.into_iter().collect();
        Self { name: name.into(), unit, higher_is_better: Some(false), values }
    }

    /// A figure of which more is better.
    pub fn gain(name: &str, unit: Unit, values: impl IntoIterator<Item = f64>) -> Self {
        Self { higher_is_better: Some(true), ..Self::cost(name, unit, values) }
    }

    /// A cost that grows with time, from each run's amount and duration.
    pub fn amount(name: &str, unit: Unit, runs: &[(f64, u64)], per: Per) -> Self {
        match per {
            Per::Run => Self::cost(name, unit, runs.iter().map(|(amount, _)| *amount)),
            Per::Second => {
                let timed = runs.iter().filter(|(_, ns)| *ns > 0);
                let rates = timed.map(|(amount, ns)| amount * 1e9 / *ns as f64);
                Self::cost(&format!("{name}/s"), unit, rates)
            }
        }
    }
}
