//! Parsers for the values of flags, in the spellings that people type.

use std::time::Duration;

/// `5` (seconds), `1.5`, `500ms`, `2 min`, `10µs`, `1H`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let plain = text.trim().to_lowercase().replace(['µ', 'μ'], "u");
    match plain.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&plain).ok(),
    }
    .filter(|duration| *duration <= Duration::from_secs(366 * 24 * 3600))
    .ok_or_else(|| "give a time of at most a year, such as 5s, 500ms or 2m".into())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|time| match time.is_zero() {
        true => Err("give a time above zero, such as 5s or 500ms".into()),
        false => Ok(time),
    })
}

/// A time whose unit cannot be left out, because seconds would be a surprising guess.
pub fn duration_with_unit(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(number) if number != 0.0 => Err(format!("add a unit, such as {number}us or {number}ms")),
        _ => duration(text),
    }
}

/// One of a fixed set of words, whatever its case, the spaces around it, or `-` for `_`.
pub fn word<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    let plain = text.trim();
    [plain.to_owned(), plain.replace('-', "_"), plain.replace('_', "-")]
        .iter()
        .find_map(|spelling| T::from_str(spelling, true).ok())
        .ok_or_else(|| {
            let words = T::value_variants().iter().filter_map(T::to_possible_value);
            let words: Vec<_> = words.map(|word| word.get_name().to_owned()).collect();
            format!("choose from {}", words.join(", "))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_of_a_time_agree() {
        for text in ["1.5", " 1.5s ", "1500ms", "1500 MS", "1.5 sec", "1s 500ms", "1500000µs"] {
            assert_eq!(duration(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        assert_eq!(duration("2M"), Ok(Duration::from_secs(120)));
    }

    #[test]
    fn impossible_and_ambiguous_times_are_refused() {
        for text in ["", "-1", "nan", "inf", "1e30", "soon", "1,5"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert!(positive_duration("0").is_err());
        assert!(duration_with_unit("10").unwrap_err().contains("10us"));
    }
}
