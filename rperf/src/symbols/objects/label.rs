//! Chooses among the objects that hold a byte, and words the name.

use gimli::constants as dw;

use crate::symbols::Variable;
use crate::symbols::dwarf::{Die, Language};
use crate::symbols::fields::{Layer, Path, Projection, is_alias, is_class, is_opaque, is_padding};

/// A template's arguments are left out if they make its name longer than this.
const LONGEST_TYPE_NAME: usize = 40;

/// An object of a known type, and the way into it.
pub struct Object<'a> {
    pub path: Path<'a>,
    /// The variable that it is, or the one or the field that points to it.
    name: Option<String>,
}

/// The object that says most: the outermost of the program's own types. `None` if the others are
/// not parts of it, as when memory is cast to unrelated types.
pub fn best(mut objects: Vec<Object>) -> Option<Object> {
    objects.sort_by_cached_key(|object| {
        let size = object.own_classes().next().map(|index| object.path.layers[index].size);
        (size, object.name.is_some(), object.path.layers[0].size)
    });
    let best = objects.pop()?;
    let is_part = |other: &Object| {
        let Some(index) = other.own_classes().next() else { return true };
        let mut own = best.own_classes();
        own.any(|own| best.class_at(own) == other.class_at(index))
    };
    objects.iter().all(is_part).then_some(best)
}

/// Which member of a union is in use is not known. A library's only holds a value that may be unset.
pub fn first_union(path: &Path) -> Option<usize> {
    let outer = &path.layers[..path.layers.len() - 1];
    outer.iter().position(|layer| {
        layer.type_.tag() == dw::DW_TAG_union_type && !layer.type_.is_in_library()
    })
}

impl<'a> Object<'a> {
    /// The byte may be any multiple of `stride` further on. `None` unless that is the same field of
    /// another element, or if the byte is padding.
    pub fn new(mut path: Path<'a>, stride: u64, name: Option<String>) -> Option<Self> {
        if stride != 0 {
            let is_element = |layer: &Layer| matches!(layer.part, Projection::Element(_));
            let mut arrays = path.layers.iter().filter(|layer| is_element(layer));
            let (whole, leaf) = (path.layers[0].size, path.leaf());
            // A condition variable has one word for each of its groups of waiters.
            let is_indexed = (whole > 1 && stride.is_multiple_of(whole))
                || arrays.any(|element| stride.is_multiple_of(element.size))
                || (stride == 4 && is_opaque(&leaf.type_) && path.offset > leaf.offset);
            is_indexed.then_some(())?;
            for layer in &mut path.layers {
                if let Projection::Element(indexes) = &mut layer.part {
                    indexes.fill(None);
                }
            }
        }
        path.is_exact.then_some(Self { path, name })
    }

    pub fn pointed_to(path: Path<'a>, stride: u64, pointer: Option<String>) -> Option<Self> {
        let is_array = stride != 0 && stride.is_multiple_of(path.layers[0].size);
        Self::new(path, stride, pointer.map(|name| if is_array { name + "[]" } else { name }))
    }

    /// Whether one of `others` is the same field of the same type. Keeps only a name that they share.
    pub fn agree_with(&mut self, others: &[Self]) -> bool {
        let identity = |object: &Self| {
            let types = object.path.layers.iter().filter(|layer| !is_alias(layer.type_.tag()));
            (
                object.path.offset,
                Vec::from_iter(types.map(|layer| (layer.type_.name(), layer.size))),
            )
        };
        let own = identity(self);
        let Some(same) = others.iter().find(|other| identity(other) == own) else { return false };
        self.name.take_if(|name| same.name.as_ref() != Some(name));
        true
    }

    /// The layers that are named classes of the program, other than its locks.
    fn own_classes(&self) -> impl Iterator<Item = usize> {
        (0..self.path.layers.len()).filter(|index| {
            let type_ = &self.path.layers[*index].type_;
            is_own_class(type_) && self.class_name(*index).is_some_and(|name| !is_lock_name(&name))
        })
    }

    fn class_at(&self, index: usize) -> (Option<String>, u64) {
        (self.class_name(index), self.path.offset - self.path.layers[index].offset)
    }

    /// A C struct may have a name only through its typedef. A closure's name means nothing.
    fn class_name(&self, index: usize) -> Option<String> {
        let layers = &self.path.layers;
        let aliases = layers[..index].iter().rev().take_while(|layer| is_alias(layer.type_.tag()));
        let mut typedefs = aliases.filter(|layer| layer.type_.language == Language::C);
        let name =
            layers[index].type_.name().or_else(|| typedefs.find_map(|layer| layer.type_.name()));
        name.filter(|name| !name.starts_with(['{', '<']))
    }

    /// The class to name the field after. An element of an array and a base class are objects in
    /// their own right, whose fields keep one name however they are reached.
    fn root(&self) -> Option<usize> {
        let starts_anew = |(outer, inner): &(usize, usize)| {
            let between = &self.path.layers[outer + 1..=*inner];
            between.iter().any(|layer| matches!(layer.part, Projection::Element(_)))
                || between.iter().all(|layer| !matches!(layer.part, Projection::Member(_)))
        };
        let mut classes = self.own_classes();
        let first = classes.next()?;
        Some(classes.fold(first, |root, next| if starts_anew(&(root, next)) { next } else { root }))
    }

    pub fn variable(mut self) -> Option<Variable> {
        if let Some(union) = first_union(&self.path) {
            self.path.layers.truncate(union + 1);
        }
        let layers = &self.path.layers;
        let after_type = |index: usize| {
            let separator = if layers[index].type_.language == Language::Cpp { "::" } else { "." };
            Some(Variable::typed(short(&self.class_name(index)?), separator, &self.path, index))
        };
        let after_name = |(name, index)| Variable::typed(name, ".", &self.path, index);
        // `Mutex<Stats>` says something, and `pthread_mutex_t` does not.
        let is_lock = |layer: &Layer| {
            let name = layer.type_.name().filter(|name| is_lock_name(name));
            name.is_some_and(|name| name.contains('<') || is_own_class(&layer.type_))
        };
        (self.root().and_then(after_type))
            .or_else(|| self.captured().or(self.name.clone().zip(Some(0))).map(after_name))
            .or_else(|| after_type(layers.iter().position(is_lock)?))
    }

    /// The name of a closure's captured variable, and its layer.
    fn captured(&self) -> Option<(String, usize)> {
        self.path.layers.windows(2).zip(1..).find_map(|(pair, index)| {
            let (closure, Projection::Member(name)) = (&pair[0].type_, &pair[1].part) else {
                return None;
            };
            let name = match closure.language {
                Language::Rust => {
                    closure.name()?.starts_with('{').then(|| name.trim_start_matches("_ref__"))?
                }
                Language::Cpp if self.class_name(index - 1).is_none() => name.strip_prefix("__")?,
                _ => return None,
            };
            let is_own = !closure.is_in_library() && !matches!(name, "this" | "self");
            is_own.then(|| (name.replace("__", "."), index))
        })
    }

    /// For a pointer: the field or variable that it is, or that it is the inside of.
    pub fn pointer_name(self) -> Option<String> {
        // A guard is a passing name for the lock.
        let is_guard = |name: String| {
            ["guard", "_lock<", "locker"].iter().any(|word| name.to_lowercase().contains(word))
        };
        let classes = Vec::from_iter(self.path.layers.iter().map(|layer| layer.type_.clone()));
        if classes.iter().any(|type_| is_class(type_) && type_.name().is_some_and(is_guard)) {
            return None;
        }
        let steps = self.variable()?.steps;
        let classes = &classes[classes.len().checked_sub(steps.len())?..];
        let outer = classes.iter().position(|type_| is_class(type_) && !is_own_class(type_));
        steps.into_iter().nth(outer.unwrap_or(classes.len() - 1)).map(|step| step.path)
    }
}

fn is_own_class(type_: &Die) -> bool {
    // Rust's tuples and slices are classes without a namespace.
    let is_built_in = |name: String| {
        name.starts_with(['(', '&', '*']) || name.starts_with("__") || name.starts_with("_IO_")
    };
    is_class(type_)
        && !is_opaque(type_)
        && !is_padding(type_)
        && !type_.name().is_some_and(is_built_in)
        && !type_.is_in_library()
}

/// `SpinLock`, `port::Mutex`, `my_mutex_t`: what holds one tells more than its own fields do.
fn is_lock_name(name: &str) -> bool {
    let name = name.split('<').next().unwrap_or(name).trim_end_matches("_t").to_lowercase();
    ["mutex", "lock", "latch"].iter().any(|word| name.ends_with(word))
        && !["block", "clock"].iter().any(|word| name.ends_with(word))
}

/// `Mutex<alloc::vec::Vec<shop::Job, alloc::alloc::Global>>` is `Mutex<Vec<Job>>`.
fn short(name: &str) -> String {
    let pieces = name.split_inclusive(['<', ',', ' ', '(', '[', '&']);
    let short: String = pieces.map(|piece| piece.rsplit("::").next().unwrap_or(piece)).collect();
    let short = short.replace(", Global", "").replace(", RandomState", "");
    match short.split_once('<') {
        Some((template, _)) if short.len() > LONGEST_TYPE_NAME => format!("{template}<..>"),
        _ => short,
    }
}
