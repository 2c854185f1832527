//! A real program whose heading gives the right answer, and the runner beside it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use regex_lite::Regex;
use rperf_tests::Value;

use crate::bench::measure::usage;

/// What a user sees without scrolling.
const SCREEN_LINES: usize = 24;

pub struct Case {
    file: PathBuf,
    runner: PathBuf,
    pub name: String,
    pub answer: Answer,
}

pub struct Answer {
    /// Of rperf.
    pub command: String,
    kinds: Vec<String>,
    patterns: Vec<Regex>,
    pub has_fix: bool,
    pub keeps_work: bool,
}

impl Case {
    /// Those in a folder and below it. Its `tools/run` runs them.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>> {
        let mut cases = Vec::new();
        for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
            let file = entry?.into_path();
            let Ok(text) = fs::read_to_string(&file) else { continue };
            let answer = Answer::of(&text).with_context(|| format!("in {}", file.display()))?;
            let name = file.file_stem().unwrap_or_default().display().to_string();
            let runner = folder.join("tools/run");
            cases.extend(answer.map(|answer| Self { file, runner, name, answer }));
        }
        Ok(cases)
    }

    /// `watcher` is a profiler's command, up to its target. `variant` is `fixed` or empty.
    pub fn speed(&self, watcher: &str, variant: &str) -> Result<f64> {
        let mut run = Command::new(&self.runner);
        let stdout = usage(run.arg(&self.file).arg(variant).env("WATCH", watcher))?.stdout;
        let speed = stdout.lines().rev().find_map(|line| line.strip_prefix("speed "));
        Ok(speed.with_context(|| format!("{} printed no speed", self.name))?.trim().parse()?)
    }
}

impl Answer {
    fn of(source: &str) -> Result<Option<Self>> {
        let heading = Regex::new(r"(?m)^(?:#|//) (why|latency|lock|c2c|scale): (.*)")?;
        let Some(found) = heading.captures(source) else { return Ok(None) };
        let mut parts = found[2].trim_end().split("; ");
        let kinds = Vec::from_iter(parts.next().unwrap_or("").split(' ').map(String::from));
        Ok(Some(Self {
            command: found[1].into(),
            patterns: parts.map(Regex::new).collect::<Result<_, _>>()?,
            has_fix: source.contains("Fix: ") && kinds != ["none"],
            keeps_work: source.contains(" keeps work: yes"),
            kinds,
        }))
    }

    /// `kind` is that of the report's first cause, and `table` the report as text.
    pub fn accepts(&self, kind: &str, table: &str) -> bool {
        let words = table.lines().take(SCREEN_LINES).flat_map(str::split_whitespace);
        let screen = Vec::from_iter(words).join(" ");
        self.kinds.iter().any(|right| right == kind || right == "any")
            && self.patterns.iter().all(|pattern| pattern.is_match(&screen))
    }
}

/// The first that is not minor. `scale` has the causes of its traced run on the most CPUs.
pub fn first_cause(report: &Value) -> Option<&Value> {
    let last_point = report["points"].as_array().and_then(|points| points.last());
    let causes = last_point.map_or(report, |point| &point["why"])["causes"].as_array()?;
    causes.iter().find(|cause| cause["minor"] == false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_wants_its_kind_and_its_names_on_the_first_screen() {
        let source = "# Fix: shard it.\n# why: lock io; held by post; a|b\n# keeps work: yes\n";
        let answer = Answer::of(source).unwrap().unwrap();
        assert!(answer.has_fix && answer.keeps_work);
        assert!(answer.accepts("io", "a, held\n  by post"));
        assert!(!answer.accepts("gc", "a, held by post"));
        assert!(!answer.accepts("io", &format!("a{}held by post", "\n".repeat(SCREEN_LINES))));
        assert!(Answer::of("# whyever: lock").unwrap().is_none());
    }

    #[test]
    fn each_case_of_the_project_has_an_answer() {
        let folder = crate::paths::root().join(super::super::OWN_CASES);
        let entries = walkdir::WalkDir::new(&folder).into_iter();
        let files = entries.filter_entry(|it| it.file_name() != "tools").map(Result::unwrap);
        let scripts = files.filter(|file| file.path().extension().is_some_and(|it| it == "sh"));
        assert_eq!(Case::all_in(&folder).unwrap().len(), scripts.count());
    }
}
