//! Names stacks, and picks the frame of each that a report shows.

mod shown;

use rustc_hash::FxHashMap;

use crate::process::{NamedFrame, Stack};
use crate::runtimes::kernel::is_tracing;
use crate::runtimes::native::library::collector_of;
use crate::runtimes::native::library::dependencies::is_shared_library;
use crate::schema::{Frame, Site};
use crate::symbols::{Origin, Symbols};
use crate::trace::{Call, CodeSite, FunctionId, SiteId};

/// The frames of a stack, leaf first.
#[derive(Clone)]
pub struct Frames {
    pub kernel: Vec<NamedFrame>,
    pub user: Vec<NamedFrame>,
}

impl Frames {
    pub fn of(stack: &Stack, symbols: &mut Symbols) -> Self {
        let in_kernel =
            stack.iter().take_while(|code| matches!(code, crate::process::Code::Kernel(_)));
        let (kernel, user) = stack.split_at(in_kernel.count());
        let mut kernel = symbols.stack_frames(kernel);
        // Where none has a name, all stay, to tell that the thread was in the kernel.
        let probes = kernel.iter().position(|named| !is_tracing(&named.frame.function));
        kernel.drain(..probes.unwrap_or(0));
        Self { kernel, user: symbols.stack_frames(user) }
    }

    /// The first frame outside the runtime and its locking code.
    pub fn site_function(&self) -> &str {
        shown::name(self.user.get(shown::innermost_named(&self.user)))
    }

    /// The user's function that this is in, or that called it.
    pub fn own_function(&self) -> &str {
        shown::name(self.user.get(shown::own(&self.user)))
    }

    /// For a stack that collects garbage or waits for that: the runtime, such as `hotspot`.
    pub fn collector(&self) -> Option<&'static str> {
        self.user.iter().find_map(|named| collector_of(&named.frame))
    }
}

#[derive(Default)]
pub struct Sites {
    pub all: Vec<CodeSite>,
    pub functions: Vec<String>,
    /// By function.
    pub origins: Vec<Origin>,
    site_ids: FxHashMap<Site, SiteId>,
    function_ids: FxHashMap<String, FunctionId>,
    /// Leaf functions that several others call. Their callers tell more.
    helpers: Vec<String>,
}

impl Sites {
    /// `profile` has each sampled stack, and how often it was seen.
    pub fn new<'a>(profile: impl Iterator<Item = (&'a Frames, u64)>) -> Self {
        let mut callers = FxHashMap::<&str, FxHashMap<&str, u64>>::default();
        let mut as_caller = FxHashMap::<&str, u64>::default();
        for (frames, count) in profile {
            let own = own_frames(&frames.user[shown::own(&frames.user)..]);
            if let [leaf, caller, ..] = own[..] {
                let of_leaf = callers.entry(&leaf.frame.function).or_default();
                *of_leaf.entry(&caller.frame.function).or_default() += count;
            }
            own.iter()
                .skip(1)
                .for_each(|named| *as_caller.entry(&named.frame.function).or_default() += count);
        }
        let is_helper = |(function, callers): &(&str, FxHashMap<&str, u64>)| {
            let all: u64 = callers.values().sum();
            callers.values().filter(|count| 200 * **count >= all).count() > 1
                && 10 * as_caller.get(function).unwrap_or(&0) < all
        };
        let helpers = callers.into_iter().filter(is_helper).map(|(function, _)| function.into());
        Self { helpers: helpers.collect(), ..Self::default() }
    }

    pub fn intern(&mut self, frames: &Frames, keeps_kernel: bool, comm: Option<String>) -> SiteId {
        let user = &frames.user;
        let mut index = shown::own(user);
        let is_in_header = |at: usize| user.get(at).is_some_and(|named| is_header(&named.frame));
        let is_peer = |caller: &NamedFrame| {
            !caller.is_runtime
                && (caller.origin(), &caller.frame.dso)
                    == (user[index].origin(), &user[index].frame.dso)
        };
        if user.get(index + 1).is_some_and(is_peer)
            && (self.helpers.contains(&user[index].frame.function)
                || (is_in_header(index) && !is_in_header(index + 1)))
        {
            index += 1;
        }
        let kernel = if keeps_kernel { &frames.kernel[..] } else { &[] };
        let whole = Vec::from_iter(kernel.iter().chain(user).map(|named| named.frame.clone()));
        let mut site =
            Site::at(&whole, if user.is_empty() { 0 } else { kernel.len() + index }, comm);
        if let Some(frame) = user.get(index) {
            site.function = Some(shown::name(Some(frame)).into());
        }
        self.insert(site, own_frames(&user[index..]))
    }

    /// For a site that another report has named.
    pub fn adopt(&mut self, site: &Site) -> SiteId {
        self.insert(site.clone(), Vec::new())
    }

    fn insert(&mut self, site: Site, own: Vec<&NamedFrame>) -> SiteId {
        if let Some(id) = self.site_ids.get(&site) {
            return *id;
        }
        let path = own.into_iter().map(|named| self.call(named)).collect();
        self.all.push(CodeSite { site: site.clone(), path });
        self.site_ids.insert(site, self.all.len() - 1);
        self.all.len() - 1
    }

    fn call(&mut self, named: &NamedFrame) -> Call {
        let (frame, next) = (&named.frame, self.functions.len());
        let function = *self.function_ids.entry(frame.function.clone()).or_insert(next);
        if function == next {
            self.functions.push(frame.function.clone());
            self.origins.push(named.origin());
        }
        let line = frame.source.as_ref().and_then(|source| source.rsplit(':').next()?.parse().ok());
        Call { function, line: line.unwrap_or(0) }
    }
}

fn is_header(frame: &Frame) -> bool {
    frame.source.as_ref().is_some_and(|source| source.contains(".h:") || source.contains(".hpp:"))
}

/// The frames that tell which job a thread is on. They end where a library called the program, as a
/// thread pool or an event loop does, and leave out the closure that a thread was started with.
fn own_frames(frames: &[NamedFrame]) -> Vec<&NamedFrame> {
    let is_library = |NamedFrame { frame, .. }: &NamedFrame| {
        frame.source.is_none() && frame.dso.as_deref().is_some_and(is_shared_library)
    };
    let run_by_loop = frames
        .iter()
        .take(1)
        .chain(frames.iter().skip(1).take_while(|it| !shown::is_event_loop(it)));
    let mut own = Vec::from_iter(run_by_loop.filter(|it| !it.is_runtime));
    let program = own.iter().position(|named| !is_library(named)).unwrap_or(own.len());
    own.truncate(program + own[program..].iter().take_while(|named| !is_library(named)).count());
    // A closure that has no name but its file's is part of the function that it was inlined into.
    let nameless =
        own.iter().take_while(|named| named.frame.function.starts_with("{closure in ")).count();
    if own.get(nameless).is_some_and(|caller| caller.origin() == Origin::Own) {
        own.drain(..nameless);
    }
    let is_closure = |named: &NamedFrame| {
        ["{closure", "operator()", "lambda"].iter().any(|it| named.frame.function.contains(it))
    };
    while own.len() > 1 && own.last().is_some_and(|named| is_closure(named)) {
        own.pop();
    }
    own
}
