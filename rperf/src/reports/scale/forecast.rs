//! Fits Gunther's Universal Scalability Law: on N CPUs, speed goes with
//! N / (1 + σ(N - 1) + κN(N - 1)).
//!
//! N / speed is linear in the three unknowns, so least squares finds them directly. The ranges
//! come from fitting again many times, to points that are moved by their errors.

use super::report::{Forecast, Point, Range};
use crate::reports::bench::sweep::Random;

/// The law has three parameters, so it would fit any three points.
pub const FEWEST_POINTS: usize = 4;
/// How many times the largest measured count the peak is looked for.
const HORIZON: u32 = 8;
const REFITS: usize = 400;
/// No timing is better than this, however well its runs agree.
const LEAST_ERROR: f64 = 0.01;
/// Points that miss the fit by more than this, and more than their errors, follow another law.
const MOST_MISFIT: f64 = 0.08;

#[derive(Clone, Copy)]
struct Measured {
    cpus: f64,
    speedup: f64,
    /// As a share of the speedup.
    error: f64,
}

/// N / speedup is these times [`terms`]. They are the law's 1, σ and κ, with a common factor.
#[derive(Clone, Copy)]
struct Law([f64; 3]);

fn terms(cpus: f64) -> [f64; 3] {
    [1.0, cpus - 1.0, cpus * (cpus - 1.0)]
}

/// `None` for too few points, or for a curve that the law does not describe.
pub fn of(points: &[Point]) -> Option<Forecast> {
    let most = points.last().filter(|_| points.len() >= FEWEST_POINTS)?.cpus;
    let measured = |point: &Point| Measured {
        cpus: point.cpus.into(),
        speedup: point.speedup,
        error: (point.error_percent.unwrap_or(0.0) / 100.0).max(LEAST_ERROR),
    };
    let points: Vec<_> = points.iter().map(measured).collect();
    let law = Law::fit(&points)?;
    let misfit = (law.squared_misses(&points) / (points.len() - 3) as f64).sqrt();
    if misfit > points.iter().map(|point| 2.0 * point.error).fold(MOST_MISFIT, f64::max) {
        return None;
    }
    let mut random = Random::new(1);
    let refit = |_| {
        let moved = |point: &Measured| Measured {
            speedup: point.speedup * (point.error.max(misfit) * normal(&mut random)).exp(),
            ..*point
        };
        Law::fit(&points.iter().map(moved).collect::<Vec<_>>())
    };
    let refits: Vec<_> = (0..REFITS).filter_map(refit).collect();
    let range = |figure: &dyn Fn(Law) -> f64| {
        let (likely, mut values) =
            (figure(law), Vec::from_iter(refits.iter().copied().map(figure)));
        values.sort_by(f64::total_cmp);
        let (low, high) = (values.get(values.len() / 40)?, values.get(values.len() * 39 / 40)?);
        Some(Range { low: low.min(likely), likely, high: high.max(likely) })
    };
    let (cpus, horizon_cpus, Law([one, contention, coherency])) = (2 * most, HORIZON * most, law);
    Some(Forecast {
        cpus,
        speedup: range(&|law| law.speedup(cpus.into()))?,
        contention: contention / one,
        coherency: coherency / one,
        horizon_cpus,
        peak_cpus: range(&|law| law.peak(horizon_cpus))?,
        peak_speedup: range(&|law| law.speedup(law.peak(horizon_cpus)))?,
    })
}

impl Law {
    /// σ and κ cannot be negative, so it tries each of them free and at zero.
    fn fit(points: &[Measured]) -> Option<Self> {
        let fits = [&[0, 1, 2][..], &[0, 1], &[0, 2], &[0]].map(|free| Self::solve(points, free));
        let possible =
            |law: &Self| law.0[0] > 0.0 && law.0.iter().all(|it| it.is_finite() && *it >= 0.0);
        (fits.into_iter().filter(possible))
            .min_by(|a, b| a.squared_misses(points).total_cmp(&b.squared_misses(points)))
    }

    /// Least squares of the relative misses, by Gauss-Jordan elimination of the normal equations.
    fn solve(points: &[Measured], free: &[usize]) -> Self {
        let mut rows = [[0.0; 4]; 3];
        for point in points {
            let [a, b, c] = terms(point.cpus).map(|term| term * point.speedup / point.cpus);
            for (row, factor) in rows.iter_mut().zip([a, b, c]) {
                row.iter_mut().zip([a, b, c, 1.0]).for_each(|(sum, term)| *sum += factor * term);
            }
        }
        for &pivot in free {
            let unit = rows[pivot].map(|cell| cell / rows[pivot][pivot]);
            rows = rows.map(|row| std::array::from_fn(|cell| row[cell] - row[pivot] * unit[cell]));
            rows[pivot] = unit;
        }
        Self(std::array::from_fn(|term| if free.contains(&term) { rows[term][3] } else { 0.0 }))
    }

    fn speedup(self, cpus: f64) -> f64 {
        cpus / terms(cpus).iter().zip(self.0).map(|(term, factor)| term * factor).sum::<f64>()
    }

    fn squared_misses(self, points: &[Measured]) -> f64 {
        points.iter().map(|point| (point.speedup / self.speedup(point.cpus) - 1.0).powi(2)).sum()
    }

    fn peak(self, horizon: u32) -> f64 {
        let Self([one, contention, coherency]) = self;
        if contention >= one {
            return 1.0;
        }
        ((one - contention) / coherency).sqrt().round().clamp(1.0, horizon.into())
    }
}

/// Near enough to a standard normal variable: the sum of twelve uniform ones.
fn normal(random: &mut Random) -> f64 {
    (0..12).map(|_| random.next() as f64 / u64::MAX as f64).sum::<f64>() - 6.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(law: Law, counts: &[u32], error: f64, random: &mut Random) -> Vec<Point> {
        let point = |&cpus: &u32| Point {
            cpus,
            speedup: law.speedup(cpus.into()) * (1.0 + error * normal(random)),
            error_percent: Some(100.0 * error),
            ..Point::default()
        };
        counts.iter().map(point).collect()
    }

    const TO_256: [u32; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases(24))]

        #[test]
        fn known_parameters_are_recovered(sigma in 0.0..0.5, kappa in 1e-6..1e-2, first in 0..4usize) {
            let points = curve(Law([1.0, sigma, kappa]), &TO_256[first..], 0.0, &mut Random::new(1));
            let found = of(&points).unwrap();
            proptest::prop_assert!((found.contention - sigma).abs() < 1e-6, "{found:?}");
            proptest::prop_assert!((found.coherency / kappa - 1.0).abs() < 1e-4, "{found:?}");
            proptest::prop_assert_eq!(found.peak_cpus.likely, ((1.0 - sigma) / kappa).sqrt().round());
        }
    }

    #[test]
    fn the_ranges_hold_the_truth_of_noisy_curves() {
        let (law, mut random) = (Law([1.0, 0.03, 0.0004]), Random::new(7));
        let holds = |range: Range, truth: f64| (range.low..=range.high).contains(&truth);
        for counts in [&TO_256[..4], &TO_256[..6], &TO_256] {
            let is_right = |_: &u32| {
                let found = of(&curve(law, counts, 0.02, &mut random)).unwrap();
                assert!(found.speedup.high < 2.0 * found.speedup.low, "{found:?}");
                holds(found.speedup, law.speedup(found.cpus.into())) && holds(found.peak_cpus, 49.0)
            };
            let right = (0..20).filter(is_right).count();
            assert!(right >= 17, "{right} of 20 on {counts:?}");
        }
    }

    #[test]
    fn a_curve_that_keeps_rising_peaks_at_the_horizon_and_a_flat_one_at_once() {
        let peak = |sigma| {
            of(&curve(Law([1.0, sigma, 0.0]), &TO_256[..5], 0.0, &mut Random::new(1))).unwrap()
        };
        assert_eq!([0.0, 0.1, 1.1].map(|sigma| peak(sigma).peak_cpus.likely), [128.0, 128.0, 1.0]);
    }

    #[test]
    fn too_few_points_or_another_shape_give_no_forecast() {
        let mut points = curve(Law([1.0, 0.1, 0.0]), &TO_256[..5], 0.0, &mut Random::new(1));
        assert!(of(&points[..4]).is_some() && of(&points[..3]).is_none());
        points[2].speedup /= 2.0;
        assert_eq!(of(&points), None);
    }
}
