//! A cause's sites as people read them: summed by function, with the program's own line beside a
//! library's.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::report::Blame;
use crate::runtimes::native::library::is_runtime_function;
use crate::schema::Site;
use crate::symbols::is_address;
use crate::text::paths::file_name;

/// The blames of one function, which the largest of them stands for.
pub struct Function<'a> {
    pub site: &'a Site,
    pub waits_for: Option<&'a str>,
    pub core_ns: u64,
}

/// `blames` and the result are largest first.
pub fn by_function(blames: &[Blame]) -> Vec<Function<'_>> {
    let (mut functions, mut indexes) = (Vec::<Function>::new(), FxHashMap::default());
    for Blame { site, core_ns, waits_for } in blames {
        let waits_for = waits_for.as_deref();
        let key = (waits_for, own_function(site), library_call(site));
        let index = *indexes.entry(key).or_insert_with(|| {
            functions.push(Function { site, waits_for, core_ns: 0 });
            functions.len() - 1
        });
        functions[index].core_ns = functions[index].core_ns.saturating_add(*core_ns);
    }
    functions.sort_by_key(|function| Reverse(function.core_ns));
    functions
}

fn source(site: &Site, depth: usize) -> Option<&str> {
    site.stack_sources.get(depth)?.as_deref()
}

/// The depth of the site's function, or of the nearest caller that has a line if it has none.
fn own_depth(site: &Site) -> Option<usize> {
    let name = site.function.as_deref()?;
    // Code without any name is called after its file.
    let is_it = |function: &String| {
        function.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("+0x"))
    };
    let depth = site.stack.iter().position(is_it)?;
    Some((depth..site.stack.len()).find(|at| source(site, *at).is_some()).unwrap_or(depth))
}

pub fn own_function(site: &Site) -> Option<&str> {
    let function = own_depth(site).map(|depth| site.stack[depth].as_str());
    function.filter(|name| !is_address(name)).or(site.function.as_deref())
}

/// The function of a library that the program's own code called there, if it has a name.
pub fn library_call(site: &Site) -> Option<&str> {
    let depth = site.stack[..own_depth(site)?].iter().rposition(|name| !is_address(name))?;
    Some(site.stack[depth].as_str())
        .filter(|name| source(site, depth).is_none() && !name.starts_with('['))
}

/// Such as `fdatasync < flush_log wal.c:12 < flusher wal.c:17`.
pub fn describe(site: &Site, has_caller: bool) -> String {
    let Some(depth) = own_depth(site) else {
        return site.function.clone().unwrap_or("[no stack]".into());
    };
    let frame = |at: usize| match source(site, at) {
        Some(line) => format!("{} {}", site.stack[at], file_name(line)),
        None if at == depth => own_function(site).unwrap_or_default().into(),
        None => site.stack[at].clone(),
    };
    let caller = Some(depth + 1).filter(|at| {
        has_caller
            && site
                .stack
                .get(*at)
                .is_some_and(|name| !is_runtime_function(name, None) && !is_address(name))
            && (source(site, *at).is_some() || source(site, depth).is_none())
    });
    let frames = library_call(site)
        .map(String::from)
        .into_iter()
        .chain([frame(depth)])
        .chain(caller.map(frame));
    Vec::from_iter(frames).join(" < ")
}
