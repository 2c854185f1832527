//! Matching names by a pattern, and guessing what a misspelt one meant.

use super::printable;

/// "; the nearest is `cart.guard`", to end a message about a name that matched nothing.
pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> String {
    // The distance takes time in the product of the lengths.
    let plain = |name: &str| name.to_lowercase().chars().take(128).collect::<String>();
    let typed = plain(typed).replace('*', "");
    let distance = |name: &&str| {
        let name = plain(name);
        (!name.contains(&typed), strsim::osa_distance(&typed, &name))
    };
    let best = known.min_by_key(distance);
    best.map(|name| format!("; the nearest is `{}`", printable(name))).unwrap_or_default()
}

/// "did you mean `a` or `b`? " if some names are close, and otherwise nothing.
pub fn did_you_mean(typed: &str, known: impl IntoIterator<Item = String>) -> String {
    const MOST_SHOWN: usize = 3;
    const LONGEST_NAME: usize = 128;
    if typed.len() > LONGEST_NAME {
        return String::new();
    }
    let typed = typed.to_lowercase();
    let allowed = (typed.len() / 4).clamp(1, 3);
    let score = |name: String| {
        let plain = name.to_lowercase();
        let distance = strsim::osa_distance(&typed, &plain);
        let is_part = typed.len() >= 4 && plain.contains(&typed);
        (distance <= allowed || is_part).then_some((distance.min(allowed + 1), name))
    };
    let mut close: Vec<_> = known.into_iter().filter_map(score).collect();
    close.sort_by_key(|(distance, name)| (*distance, name.len()));
    close.dedup();
    let Some(&(best, _)) = close.first() else { return String::new() };
    let names = close.iter().take_while(|(distance, _)| *distance == best).take(MOST_SHOWN);
    let names: Vec<_> = names.map(|(_, name)| format!("`{name}`")).collect();
    format!("did you mean {}? ", names.join(" or "))
}

/// Whether `name` fits a pattern in which `*` is any text and `?` any character, whatever the case.
pub fn fits(pattern: &str, name: &str) -> bool {
    // `reached[n]`: the pattern so far can stand for the first `n` bytes of the name.
    let mut reached = vec![false; name.len() + 1];
    reached[0] = true;
    for wanted in pattern.bytes() {
        if wanted == b'*' {
            let Some(first) = reached.iter().position(|is| *is) else { return false };
            reached[first..].fill(true);
            continue;
        }
        for (index, byte) in name.bytes().enumerate().rev() {
            reached[index + 1] =
                reached[index] && (wanted == b'?' || wanted.eq_ignore_ascii_case(&byte));
        }
        reached[0] = false;
    }
    reached[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        for pattern in ["sched_switch", "SCHED_*", "*", "s*_*h", "sched?switch", "**h"] {
            assert!(fits(pattern, "sched_switch"), "{pattern}");
        }
        for pattern in ["", "sched", "*x*", "sched_switch?", "x*"] {
            assert!(!fits(pattern, "sched_switch"), "{pattern}");
        }
    }
}
