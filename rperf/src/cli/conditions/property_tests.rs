//! Any condition that is accepted and passes could have tripped, for every kind of report.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use super::*;
use crate::exit::Status;
use crate::output::diff::Saved;
use crate::output::document::Document;
use crate::output::finding::{Finding, Value};
use crate::output::gate::{findings_of, judge, judge_findings};

const NUMBERS: [f64; 7] = [0.0, 0.5, 1.0, 2.0, 4.0, 100.0, 1e4];

struct Kind {
    schema: &'static str,
    check: fn(&Path),
}

impl PerKind for Kind {
    fn of<R: Report>() -> Self {
        Self { schema: R::SCHEMA, check: check_file::<R> }
    }
}

fn open(path: &Path) -> Document {
    let (file, mut start) = (File::open(path).unwrap(), Vec::new());
    (&file).take(64).read_to_end(&mut start).unwrap();
    Document::read(path, file, start).unwrap()
}

#[test]
fn a_condition_that_passes_could_have_tripped() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/saved");
    let mut files: Vec<PathBuf> =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    assert!(files.len() >= 10);
    for file in files {
        let (document, kinds) = (open(&file), reports::all::<Kind>());
        (kinds.iter().find(|kind| document.is(kind.schema)).unwrap().check)(&file);
    }
}

fn check_file<R: Report>(path: &Path) {
    let report: R = open(path).parse().unwrap();
    check(&report, path);
    let side = || Saved { file: String::new(), report: report.clone() };
    check(&Diff::of([side(), side()], None, None).unwrap(), path);
}

fn check<R: Report>(report: &R, path: &Path) {
    let fields: Vec<_> = R::FIELDS.iter().chain([&LOST]).copied().collect();
    let tests = proptest::collection::vec(any::<[Index; 3]>(), 1..=3);
    let passed = std::cell::Cell::new(0);
    let outcome = TestRunner::new(crate::seeded_cases(300)).run(&tests, |tests| {
        let tests =
            tests.iter().map(|[field, sign, value]| written(field.get(&fields), sign, value));
        let text = tests.collect::<Vec<_>>().join(" and ");
        let Ok(conditions) = parse::<R>(&text) else { return Ok(()) };
        if judge(&conditions, report).0 == Status::DONE {
            passed.set(passed.get() + 1);
            let findings = worst_case(&conditions[0], findings_of(report), &fields);
            let status = judge_findings(&conditions, report, findings).0;
            prop_assert_eq!(status, Status::GATE_TRIPPED, "'{}' cannot trip", text);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{} of {}: {error}", R::SCHEMA, path.display()));
    assert!(passed.get() > 0, "nothing passed on {}", path.display());
}

fn written(field: &Field, sign: &Index, value: &Index) -> String {
    let name = field.name;
    match field.domain {
        Domain::Flag => name.into(),
        Domain::Word([]) => format!("{name} = some"),
        Domain::Word(words) => format!("{name} {} {}", sign.get(&["=", "!="]), value.get(words)),
        Domain::Number(unit) => {
            let unit = if unit == Unit::Ns { "ms" } else { "" };
            format!("{name} {} {}{unit}", sign.get(&OPERATORS).0, value.get(&NUMBERS))
        }
    }
}

/// The same findings of the same run, with other measurements, as if the target had done badly.
fn worst_case(condition: &Condition, mut findings: Vec<Finding>, fields: &[Field]) -> Vec<Finding> {
    // A sort of finding that this run lacks, such as a deadlock, may turn up in another.
    for field in fields {
        let is_alike = |it: &&Field| it.subject == field.subject;
        if field.subject != Subject::Part("")
            && !findings.iter().any(|it| it.field(field.name).is_some())
        {
            let new = Finding::new(findings[0].kind, "new");
            findings.push(fields.iter().filter(is_alike).fold(new, |new, it| new.with(*it, 0.0)));
        }
    }
    for finding in &mut findings {
        finding.minor = false;
        for (name, value) in &mut finding.fields {
            let Some(field) = fields.iter().find(|field| field.name == name) else { continue };
            let meets = |value: &Value| {
                let mut tests = condition.tests.iter().filter(|test| test.field == *name);
                tests.all(|test| test.check.holds_for(value) == Some(true))
            };
            if let Some(worse) = possible_values(field).into_iter().find(meets) {
                *value = worse;
            }
        }
    }
    findings
}

fn possible_values(field: &Field) -> Vec<Value> {
    match field.domain {
        Domain::Flag => vec![true.into()],
        Domain::Word([]) => vec!["some".into()],
        Domain::Word(words) => words.iter().map(|word| (*word).into()).collect(),
        Domain::Number(_) if field.selects => Vec::new(),
        Domain::Number(unit) => {
            let scale = if unit == Unit::Ns { 1e6 } else { 1.0 };
            let numbers = NUMBERS.iter().flat_map(|it| [scale * it, scale * (it + 0.1)]);
            numbers.filter(|it| (field.least..=field.most).contains(it)).map(Value::from).collect()
        }
    }
}
