//! The functions whose CPU time for the same work grows with the CPUs.
//!
//! A traced run tells each function's share of the CPU time, and the other runs how much there is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::report::{Explanation, Inflated, Point, Run};
use crate::reports::why::report::{Hotspot, Kind, Report as Why};
use crate::schema::Site;
use crate::text::paths::file_name;

/// A function must grow by this share of its own time, and this share of the baseline's whole.
/// Clock speeds and neighbours on the machine move CPU time by nearly as much.
const LEAST_GROWTH: f64 = 0.25;
const LEAST_OF_WHOLE: f64 = 0.03;
/// The standard deviations of sampling that growth must exceed besides.
const DEVIATIONS: f64 = 3.0;

/// Functions that have no symbol are one, in each binary.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Function<'a> {
    name: Option<&'a str>,
    dso: Option<&'a str>,
}

/// One point's profile, and its CPU time for the baseline's work.
struct Profile<'a> {
    functions: BTreeMap<Function<'a>, Vec<&'a Hotspot>>,
    sampled_ns: f64,
    least_ns: f64,
    mean_ns: f64,
    most_ns: f64,
}

/// Worst first. Empty unless both points were traced.
pub fn between(baseline: &Point, point: &Point) -> Vec<Inflated> {
    let (Some(before), Some(after), Some(why)) =
        (Profile::of(baseline, baseline), Profile::of(point, baseline), &point.why)
    else {
        return Vec::new();
    };
    let inflated = |(function, spots): (&Function, &Vec<&Hotspot>)| {
        let earlier = before.functions.get(function).map_or(&[][..], Vec::as_slice);
        let (old, new) = (before.share(earlier), after.share(spots));
        let (baseline_ns, cpu_ns) = (old * before.mean_ns, new * after.mean_ns);
        let sampling =
            (baseline_ns * deviation(earlier, old)).hypot(cpu_ns * deviation(spots, new));
        let noise = DEVIATIONS * sampling
            + (LEAST_GROWTH * baseline_ns).max(LEAST_OF_WHOLE * before.mean_ns);
        // Every run on the many CPUs must show it against every run on the few.
        if new * after.least_ns - old * before.most_ns <= noise {
            return None;
        }
        let growth = |spot: &Hotspot| {
            let at_line = |spots: &[&Hotspot], profile: &Profile| {
                let same: Vec<_> =
                    spots.iter().copied().filter(|it| it.site.source == spot.site.source).collect();
                profile.share(&same) * profile.mean_ns
            };
            (at_line(spots, &after) - at_line(earlier, &before)) as i64
        };
        let mut site = spots.iter().max_by_key(|spot| (growth(spot), spot.cpu_ns))?.site.clone();
        let (explanation, object) = explain(&site, spots, why, 1.0 - baseline_ns / cpu_ns);
        if let (None, Some(dso)) = (function.name, function.dso) {
            site.function = Some(format!("unnamed code in {}", file_name(dso)));
        }
        let (baseline_ns, extra_ns) = (baseline_ns as u64, (cpu_ns - baseline_ns) as u64);
        Some(Inflated { site, baseline_ns, extra_ns, explanation, object })
    };
    let mut found: Vec<_> = after.functions.iter().filter_map(inflated).collect();
    found.sort_by_key(|site| Reverse(site.extra_ns));
    found
}

impl<'a> Function<'a> {
    fn of(site: &'a Site) -> Self {
        let name = site.function.as_deref().filter(|name| !name.contains("+0x"));
        Self { name, dso: site.dso.as_deref() }
    }
}

impl<'a> Profile<'a> {
    fn of(point: &'a Point, baseline: &Point) -> Option<Self> {
        let spots = &point.why.as_ref()?.on_cpu;
        let mut functions = BTreeMap::<_, Vec<_>>::new();
        spots
            .iter()
            .for_each(|spot| functions.entry(Function::of(&spot.site)).or_default().push(spot));
        // A run for a fixed time does more work where it is faster.
        let work = |throughput: Option<f64>, ns: u64| throughput.map_or(1.0, |it| it * ns as f64);
        let wanted = work(baseline.throughput, baseline.elapsed_ns);
        let time = |run: &Run| run.cpu_ns as f64 * wanted / work(run.throughput, run.elapsed_ns);
        let times = || point.values.iter().map(time);
        Some(Self {
            functions,
            sampled_ns: spots.iter().map(|spot| spot.cpu_ns as f64).reduce(|a, b| a + b)?,
            least_ns: times().reduce(f64::min)?,
            mean_ns: times().sum::<f64>() / point.values.len() as f64,
            most_ns: times().reduce(f64::max)?,
        })
    }

    fn share(&self, spots: &[&Hotspot]) -> f64 {
        spots.iter().map(|spot| spot.cpu_ns as f64).sum::<f64>() / self.sampled_ns
    }
}

/// The standard deviation that sampling gives these spots' time, as a share of it. Only their
/// `share` of the whole is sampled, so it is binomial; a few samples may be astray besides.
fn deviation(spots: &[&Hotspot], share: f64) -> f64 {
    let samples = spots.iter().map(|spot| spot.samples).sum::<u64>().max(1) as f64;
    ((1.0 - share).max(0.0) / samples).sqrt() + 1.0 / samples
}

/// `extra` is the share of the spots' time that is to be explained.
fn explain(
    site: &Site,
    spots: &[&Hotspot],
    why: &Why,
    extra: f64,
) -> (Option<Explanation>, Option<String>) {
    let sum = |part: fn(&Hotspot) -> u64| spots.iter().map(|spot| part(spot) as f64).sum::<f64>();
    let share = |part| sum(part) / sum(|spot| spot.cpu_ns);
    let is_here = |other: &Site| Function::of(other) == Function::of(site);
    let cause_among = |kinds: &[Kind]| {
        let mut causes = why.causes.iter().filter(|cause| kinds.contains(&cause.kind));
        causes.find(|cause| cause.waiters.iter().any(|waiter| is_here(&waiter.site)))
    };
    if share(|spot| spot.spinning_ns) >= extra / 2.0 {
        let cause = cause_among(&[Kind::Lock, Kind::Spin]);
        return (Some(Explanation::Spin), cause.map(|cause| cause.name.clone()));
    }
    let mut lines = why.c2c.iter().flat_map(|report| &report.lines);
    if let Some(line) = lines.find(|line| line.offsets.iter().any(|offset| is_here(&offset.site))) {
        return (Some(Explanation::ContendedLine), Some(line.name.clone()));
    }
    if let Some(cause) = cause_among(&[Kind::Lock]) {
        return (Some(Explanation::Lock), Some(cause.name.clone()));
    }
    ((share(|spot| spot.streaming_ns) >= 0.5).then_some(Explanation::Memory), None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reports::scale::curve;

    const MS: u64 = 1_000_000;

    fn spot(function: &str, line: u32, ms: u64) -> Hotspot {
        let (function, source) = (Some(function.into()), Some(format!("a.c:{line}")));
        let site = Site { function, source, dso: Some("/bin/a".into()), ..Site::default() };
        Hotspot { site, samples: ms, cpu_ns: ms * MS, spinning_ns: 0, streaming_ns: 0 }
    }

    /// From one CPU, where the runs took a second each, to two, where they took `cpu_ms`.
    fn found(before: Vec<Hotspot>, after: Vec<Hotspot>, cpu_ms: &[u64]) -> Vec<Inflated> {
        let times: Vec<_> = cpu_ms.iter().map(|ms| ms * MS / 2).collect();
        let mut points = curve::example(&[(1, &[1000 * MS; 2]), (2, &times)]);
        for (point, on_cpu) in points.iter_mut().zip([before, after]) {
            point.why = Some(Why { on_cpu, ..Why::default() });
        }
        between(&points[0], &points[1])
    }

    #[test]
    fn the_function_that_grew_is_named_with_the_line_that_did() {
        let before = vec![spot("steady", 1, 500), spot("scan", 7, 400), spot("scan", 8, 100)];
        let mut after = vec![spot("steady", 1, 500), spot("scan", 7, 400), spot("scan", 8, 1100)];
        let [grown] = &found(before.clone(), after.clone(), &[2000])[..] else { panic!() };
        let figures =
            (grown.site.source.as_deref(), grown.baseline_ns, grown.extra_ns, grown.explanation);
        assert_eq!(figures, (Some("a.c:8"), 500 * MS, 1000 * MS, None));
        after[2].streaming_ns = 1000 * MS;
        assert_eq!(
            found(before.clone(), after.clone(), &[2000])[0].explanation,
            Some(Explanation::Memory)
        );
        after[2].spinning_ns = 900 * MS;
        assert_eq!(found(before, after, &[2000])[0].explanation, Some(Explanation::Spin));
    }

    #[test]
    fn noise_inflates_nothing() {
        let before = || vec![spot("work", 1, 900), spot("work", 2, 100)];
        let shifted = vec![spot("work", 1, 100), spot("work", 2, 900)];
        assert_eq!(found(before(), shifted, &[1000]), []);
        assert_eq!(found(before(), vec![spot("work", 1, 3000)], &[1020]), [], "a slow traced run");
        assert_eq!(found(before(), before(), &[1020, 3000]), [], "one slow run");
        assert_eq!(
            found(vec![spot("work", 1, 5)], vec![spot("work", 1, 8)], &[1600]),
            [],
            "few samples"
        );
    }

    #[test]
    fn a_function_that_is_most_of_the_program_needs_few_samples() {
        let spots = |ms| vec![spot("scan", 1, ms), spot("start", 2, 10)];
        assert_eq!(found(spots(70), spots(130), &[1750]).len(), 1);
    }

    #[test]
    fn code_without_symbols_is_summed_for_its_binary() {
        let spots = |ms| (0..100).map(|at| spot(&format!("a+0x{at}"), 1, ms)).collect();
        let inflated = found(spots(10), spots(20), &[2000]);
        assert_eq!(inflated[0].site.function.as_deref(), Some("unnamed code in a"));
    }
}
