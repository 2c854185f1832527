//! A why report's slices on the timeline.

use std::collections::BTreeMap;

use crate::output::timeline::Mark;
use crate::reports::why::report::{Cause, Kind, Report, Step, cores};
use crate::text::units::duration;

/// A kind of cause is marked where it takes this share of the cores.
const LEAST_SHARE: f64 = 0.05;

pub fn all(report: &Report) -> Vec<Mark> {
    let step = |step: &Step| Mark {
        track: "critical path".into(),
        name: step.command.clone(),
        start_ns: step.start_ns,
        end_ns: step.end_ns,
        details: vec![("pid", step.pid.to_string()), ("critical", duration(step.critical_ns))],
    };
    let verdict = Mark {
        track: "verdict".into(),
        name: report.verdict.clone(),
        start_ns: 0,
        end_ns: report.header.duration_ns,
        details: report.header.warnings.iter().map(|it| ("warning", it.clone())).collect(),
    };
    [verdict].into_iter().chain(losses(report)).chain(report.steps.iter().map(step)).collect()
}

/// A time in which one kind of cause took cores throughout.
struct Stretch {
    start_ns: u64,
    end_ns: u64,
    core_ns: u64,
}

fn losses(report: &Report) -> Vec<Mark> {
    let (mut stretches, mut start_ns) = (BTreeMap::<Kind, Vec<Stretch>>::new(), 0);
    for slice in &report.timeline {
        let end_ns = start_ns + slice.duration_ns;
        let least = LEAST_SHARE * f64::from(report.cores) * slice.duration_ns as f64;
        let lost = slice.budget_ns.iter().filter(|it| *it.0 != Kind::Work && *it.1 as f64 > least);
        for (&kind, &core_ns) in lost {
            let own = stretches.entry(kind).or_default();
            match own.last_mut().filter(|last| last.end_ns == start_ns) {
                Some(last) => (last.end_ns, last.core_ns) = (end_ns, last.core_ns + core_ns),
                None => own.push(Stretch { start_ns, end_ns, core_ns }),
            }
        }
        start_ns = end_ns;
    }
    let marks = |(kind, own): (Kind, Vec<_>)| own.into_iter().map(move |it| mark(report, kind, it));
    stretches.into_iter().flat_map(marks).collect()
}

/// The budget over time is by kind, so a cause is named only where it has nearly all of its kind.
fn mark(report: &Report, kind: Kind, Stretch { start_ns, end_ns, core_ns }: Stretch) -> Mark {
    let causes = || report.causes.iter().filter(|cause| cause.kind == kind);
    let is_all = |cause: &&Cause| cause.cores >= (1.0 - LEAST_SHARE) * report.cores_of(kind);
    let mut details = vec![("cores", cores(core_ns as f64 / (end_ns - start_ns) as f64))];
    let name = match causes().find(is_all) {
        Some(cause) => {
            let culprit = cause.culprits.first().and_then(|blame| blame.site.function.clone());
            details.extend(culprit.map(|function| ("culprit", function)));
            details.extend((!cause.fix.is_empty()).then(|| ("fix", cause.fix.clone())));
            cause.label()
        }
        None => {
            let labels = Vec::from_iter(causes().take(5).map(Cause::label));
            details.push(("causes_in_the_whole_run", labels.join("\n")));
            kind.name().into()
        }
    };
    Mark { track: format!("cores lost: {}", kind.name()), name, start_ns, end_ns, details }
}
