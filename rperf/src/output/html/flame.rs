//! Flame graphs, with the root on top.

use std::borrow::Cow;

use maud::{Markup, html};

use super::Text;
use crate::output::profile::Profile;

/// A box narrower than this share of the graph is not drawn.
const NARROWEST: f64 = 0.0005;
const DEEPEST: usize = 256;

/// `start` and `weight` are in the profile's unit.
#[derive(Debug, PartialEq)]
struct Frame<'a> {
    name: Cow<'a, str>,
    depth: usize,
    start: u128,
    weight: u128,
}

/// Paths come sorted, so each continues the boxes that it shares with the one before.
fn layout(profile: &Profile) -> (Vec<Frame<'_>>, u128) {
    let (mut frames, mut open, mut total) = (Vec::<Frame>::new(), Vec::<usize>::new(), 0);
    for (path, weight) in profile.paths() {
        let shared = open.iter().zip(&path).take_while(|(i, name)| frames[**i].name == **name);
        open.truncate(shared.count());
        for (depth, name) in path.into_iter().enumerate().take(DEEPEST).skip(open.len()) {
            open.push(frames.len());
            frames.push(Frame { name, depth, start: total, weight: 0 });
        }
        open.iter().for_each(|index| frames[*index].weight += u128::from(weight));
        total += u128::from(weight);
    }
    frames.retain(|frame| frame.weight as f64 >= NARROWEST * total as f64);
    (frames, total)
}

pub fn graph(profile: &Profile, heading: &str, class: &str) -> Markup {
    let (frames, total) = layout(profile);
    let Some(deepest) = frames.iter().map(|frame| frame.depth).max() else { return html! {} };
    let share = |amount: u128| amount as f64 / total as f64;
    let about = if profile.stacks.iter().any(|stack| stack.estimated) { "~" } else { "" };
    let style = |frame: &Frame| {
        // The same function has the same shade wherever it appears.
        let shade = crc32fast::hash(frame.name.as_bytes()) % 32;
        let (start, end) = (share(frame.start), share(frame.start + frame.weight));
        format!("--start:{start:.6};--end:{end:.6};--depth:{};--shade:{shade}", frame.depth)
    };
    let hint = |frame: &Frame| {
        let amount = profile.unit.show(frame.weight as f64);
        format!("{}: {about}{amount}, {:.1}%", frame.name, 100.0 * share(frame.weight))
    };
    html! {
        section {
            h2 { (heading) }
            p.quiet { "Widths are shares of " (about) (profile.unit.show(total as f64)) ". Click a box to zoom in, and again to zoom out." }
            div class={ "flame " (class) } style={ "--rows:" (deepest + 1) } {
                @for frame in &frames {
                    button.root[frame.depth == 0] style=(style(frame)) title=(Text(&hint(frame))) { (Text(&frame.name)) }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::profile::Stack;
    use crate::schema::Site;
    use crate::text::units::Unit;

    #[test]
    fn callers_span_their_callees() {
        let stack = |root, calls: &[&str], weight| {
            let stack = calls.iter().rev().map(|call| call.to_string()).collect();
            Stack::at(&[root], &Site { stack, ..Site::default() }, 1, weight)
        };
        let stacks = vec![stack("b", &["f"], 4), stack("a", &["f", "g"], 2), stack("a", &["f"], 1)];
        let profile = Profile { names: ["", ""], unit: Unit::Ns, stacks };
        let (frames, _) = layout(&profile);
        let boxes: Vec<_> = frames.iter().map(|f| (&*f.name, f.depth, f.start, f.weight)).collect();
        assert_eq!(
            boxes,
            [("a", 0, 0, 3), ("f", 1, 0, 3), ("g", 2, 1, 2), ("b", 0, 3, 4), ("f", 1, 3, 4)]
        );
    }
}
