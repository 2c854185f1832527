//! Weighted stacks: what flame graphs, folded text and pprof are all made from.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::schema::Site;
use crate::text::printable;
use crate::text::units::Unit;

pub struct Profile {
    /// What `Stack::count` and `Stack::weight` are, as pprof names them.
    pub names: [&'static str; 2],
    /// Of the weights.
    pub unit: Unit,
    pub stacks: Vec<Stack>,
}

pub struct Stack {
    /// Root first: the lock or the line, then the functions. Each has its `file:line`, if known.
    pub frames: Vec<(String, Option<String>)>,
    pub thread: Option<String>,
    pub count: u64,
    pub weight: u64,
    pub estimated: bool,
}

impl Stack {
    pub fn at(roots: &[&str], site: &Site, count: u64, weight: u64) -> Self {
        let mut frames: Vec<_> = roots.iter().map(|root| (root.to_string(), None)).collect();
        let source = |depth: usize| site.stack_sources.get(depth).cloned().flatten();
        // The frames inside the locking code and the runtime library would hide the site.
        let inside = site.stack.iter().position(|frame| Some(frame) == site.function.as_ref());
        let calls = site.stack.iter().enumerate().skip(inside.unwrap_or(0)).rev();
        frames.extend(calls.map(|(depth, function)| (function.clone(), source(depth))));
        if site.stack.is_empty() {
            frames
                .push((site.function.clone().unwrap_or("[no stack]".into()), site.source.clone()));
        }
        Self { frames, thread: site.comm.clone(), count, weight, estimated: false }
    }
}

impl Profile {
    /// The weight of each distinct path: the root, `[thread]`, and the rest of the frames.
    pub fn paths(&self) -> BTreeMap<Vec<Cow<'_, str>>, u64> {
        let mut paths = BTreeMap::<_, u64>::new();
        for stack in self.stacks.iter().filter(|stack| stack.weight > 0) {
            let mut path: Vec<_> = stack.frames.iter().map(|(name, _)| Cow::from(name)).collect();
            path.splice(1..1, stack.thread.as_ref().map(|name| format!("[{name}]").into()));
            let weight = paths.entry(path).or_default();
            *weight = weight.saturating_add(stack.weight);
        }
        paths
    }

    /// `root;caller;callee 1234`, a line for each path.
    pub fn folded(&self) -> String {
        let line = |(path, weight): (Vec<Cow<str>>, u64)| {
            let frames: Vec<_> =
                path.iter().map(|frame| printable(frame).replace(';', ":")).collect();
            format!("{} {weight}\n", frames.join(";"))
        };
        self.paths().into_iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_paths_add_up_and_names_cannot_add_frames_or_lines() {
        let stack = vec!["futex".into(), "leaf<[u8; 4]>".into(), "main".into()];
        let function = Some("leaf<[u8; 4]>".into());
        let site = Site { function, stack, comm: Some("a\nb".into()), ..Site::default() };
        let stacks = [(&site, 2), (&site, 3), (&Site::default(), 7)];
        let stacks = stacks.map(|(site, weight)| Stack::at(&["lock"], site, 1, weight)).into();
        let profile = Profile { names: ["", ""], unit: Unit::Ns, stacks };
        assert_eq!(profile.folded(), "lock;[a\\nb];main;leaf<[u8: 4]> 5\nlock;[no stack] 7\n");
    }
}
