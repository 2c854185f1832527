//! From single runs to the points of the curve.

use super::report::{Point, Run};
use crate::output::statistics::mean_and_error;

/// The CPUs of one count, and its runs, of which there is at least one.
pub struct Series {
    pub cpu_ids: Vec<u32>,
    pub runs: Vec<Run>,
}

/// The first series is the baseline.
pub fn points(series: Vec<Series>) -> Vec<Point> {
    let mut points: Vec<_> = series.into_iter().map(alone).collect();
    let Some((first, others)) = points.split_first_mut() else { return points };
    for point in others {
        point.speedup = speed(point) / speed(first);
        point.efficiency_percent =
            100.0 * point.speedup * f64::from(first.cpus) / f64::from(point.cpus);
        point.error_percent = point.error_percent.zip(first.error_percent).map(|(a, b)| a.hypot(b));
    }
    points
}

fn alone(Series { cpu_ids, runs }: Series) -> Point {
    let of = |figure: fn(&Run) -> Option<f64>| {
        mean_and_error(&Vec::from_iter(runs.iter().filter_map(figure)))
    };
    let (elapsed_ns, time_error) = of(|run| Some(run.elapsed_ns as f64));
    let (throughput, throughput_error) = of(|run| run.throughput);
    Point {
        cpus: cpu_ids.len() as u32,
        cpu_ids,
        runs: runs.len() as u32,
        elapsed_ns: elapsed_ns.unwrap_or(0.0).round() as u64,
        cpu_ns: of(|run| Some(run.cpu_ns as f64)).0.unwrap_or(0.0).round() as u64,
        throughput,
        speedup: 1.0,
        efficiency_percent: 100.0,
        error_percent: throughput_error.or(time_error),
        values: runs,
        ..Point::default()
    }
}

fn speed(point: &Point) -> f64 {
    point.throughput.unwrap_or(1.0 / point.elapsed_ns as f64)
}

/// Points whose runs took these times, with all their CPUs busy.
#[cfg(test)]
pub fn example(times: &[(u32, &[u64])]) -> Vec<Point> {
    let series = |&(cpus, times): &(u32, &[u64])| {
        let run = |&elapsed_ns| Run {
            elapsed_ns,
            cpu_ns: elapsed_ns * u64::from(cpus),
            ..Run::default()
        };
        Series { cpu_ids: (0..cpus).collect(), runs: times.iter().map(run).collect() }
    };
    points(times.iter().map(series).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speedup_and_its_error_are_relative_to_the_fewest_cpus() {
        let points = example(&[(2, &[970, 1030]), (8, &[480, 520]), (16, &[250])]);
        let figures =
            |it: &Point| (it.speedup, it.efficiency_percent, it.error_percent.map(f64::round));
        let expected = [(1.0, 100.0, Some(3.0)), (2.0, 50.0, Some(5.0)), (4.0, 50.0, None)];
        assert_eq!(points.iter().map(figures).collect::<Vec<_>>(), expected);
    }
}
