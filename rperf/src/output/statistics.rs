//! Means of repeated runs, and how far chance moves them.

pub fn mean(values: &[f64]) -> Option<f64> {
    Some(values.iter().sum::<f64>() / values.len() as f64).filter(|mean| mean.is_finite())
}

/// The mean, and its standard error as a percentage of it. One value has no error.
pub fn mean_and_error(values: &[f64]) -> (Option<f64>, Option<f64>) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let error = if variance == 0.0 { 0.0 } else { 100.0 * (variance / count).sqrt() / mean };
    (Some(mean).filter(|mean| mean.is_finite()), Some(error).filter(|_| values.len() > 1))
}

/// The largest difference of the means that chance explains, by Welch's t-test, two-sided, at 5%.
/// Each side needs two values.
pub fn margin(sides: [&[f64]; 2]) -> Option<f64> {
    let spread = |values: &[f64]| {
        let (mean, count) = (mean(values).filter(|_| values.len() > 1)?, values.len() as f64);
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some((squares / (count - 1.0) / count, count - 1.0))
    };
    let ((a, a_freedom), (b, b_freedom)) = (spread(sides[0])?, spread(sides[1])?);
    let freedom = (a + b).powi(2) / (a * a / a_freedom + b * b / b_freedom);
    Some(if a + b == 0.0 { 0.0 } else { critical_t(freedom) * (a + b).sqrt() })
}

/// Student's t at 97.5%. Rounding the degrees of freedom down errs towards "noise".
fn critical_t(freedom: f64) -> f64 {
    const FIRST: [f64; 5] = [12.706, 4.303, 3.182, 2.776, 2.571];
    let whole = (freedom + 1e-9).floor().max(1.0);
    // The start of the series in 1/n is within 0.2% from there on.
    let series = || 1.96 + 2.372 / whole + 2.822 / whole.powi(2) + 2.556 / whole.powi(3);
    FIRST.get(whole as usize - 1).copied().unwrap_or_else(series)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    #[test]
    fn margins_match_the_tables() {
        for (freedom, t) in [(6.0, 2.447), (10.0, 2.228), (30.0, 2.042), (1000.0, 1.962)] {
            assert!((critical_t(freedom) - t).abs() < 0.003, "{freedom}");
        }
        let found = margin([&[1.0, 2.0, 3.0], &[11.0, 12.0, 13.0]]).unwrap();
        assert!((found - 2.776 * (2.0f64 / 3.0).sqrt()).abs() < 1e-9);
        assert_eq!(
            [margin([&[1.0], &[1.0, 2.0]]), margin([&[5.0; 2], &[6.0; 2]])],
            [None, Some(0.0)]
        );
    }

    #[test]
    fn equal_sources_differ_about_once_in_twenty() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        let mut runs = || [(); 6].map(|()| (0..8).map(|_| random.next_u32() as f64).sum::<f64>());
        let differs = |_: &u32| {
            let (a, b) = (runs(), runs());
            (mean(&a).unwrap() - mean(&b).unwrap()).abs() > margin([&a, &b]).unwrap()
        };
        let alarms = (0..4000).filter(differs).count();
        assert!((130..=230).contains(&alarms), "{alarms}");
    }
}
