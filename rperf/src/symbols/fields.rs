//! Walks a type down to the field at an offset.

use gimli::{AttributeValue, Reader as _, constants as dw};

use super::dwarf::{DebugInfo, Die, Language};

/// Damaged debug info can make a type contain itself.
const MOST_LAYERS: usize = 64;
const MOST_MEMBERS: usize = 10_000;

/// The way into an object to one byte.
pub struct Path<'a> {
    pub info: &'a DebugInfo,
    /// From the whole object to the innermost field; never empty.
    pub layers: Vec<Layer<'a>>,
    pub offset: u64,
    /// Whether the last layer is a field, and not a class with padding there.
    pub is_exact: bool,
}

pub struct Layer<'a> {
    pub part: Projection,
    pub type_: Die<'a>,
    /// From the start of the object.
    pub offset: u64,
    pub size: u64,
}

/// What a layer is of the one before.
#[derive(PartialEq, Eq)]
pub enum Projection {
    /// What the source code does not spell: a typedef's type, or the value in a library's wrapper.
    Inside,
    Base,
    Member(String),
    /// With an index for each dimension, if that is known.
    Element(Vec<Option<u64>>),
}

impl Layer<'_> {
    /// What the source code adds to the name of the layer before.
    pub fn suffix(&self, separator: &str) -> Option<String> {
        let subscript = |index: &Option<u64>| index.map_or("[]".into(), |at| format!("[{at}]"));
        match &self.part {
            Projection::Inside | Projection::Base => None,
            Projection::Member(name) => Some(format!("{separator}{name}")),
            Projection::Element(indexes) => Some(indexes.iter().map(subscript).collect()),
        }
    }
}

impl<'a> Path<'a> {
    /// `None` if the type ends before `offset`. In a union it takes the first member that fits.
    pub fn find(info: &'a DebugInfo, type_: Die<'a>, offset: u64) -> Option<Self> {
        let types = Types(info);
        let size = types.size_of(&type_, 0).filter(|size| offset < *size)?;
        let mut path = Self { info, layers: Vec::new(), offset, is_exact: true };
        let mut next = Some(Layer { part: Projection::Inside, type_, offset: 0, size });
        while let Some(mut layer) = next.take_if(|_| path.layers.len() < MOST_LAYERS) {
            layer.type_ = info.definition(layer.type_);
            let (type_, inside) = (&layer.type_, offset - layer.offset);
            next = match type_.tag() {
                _ if is_opaque(type_) => None,
                tag if is_alias(tag) => (type_.follow(dw::DW_AT_type)).map(|type_| Layer {
                    part: Projection::Inside,
                    type_,
                    offset: 0,
                    size: layer.size,
                }),
                dw::DW_TAG_array_type => types.element(type_, inside),
                _ if is_class(type_) => {
                    let member = types.member(type_, inside);
                    path.is_exact = member.is_some();
                    member
                }
                _ => None,
            };
            next.iter_mut().for_each(|next| next.offset += layer.offset);
            path.layers.push(layer);
        }
        Some(path)
    }

    pub fn leaf(&self) -> &Layer<'a> {
        &self.layers[self.layers.len() - 1]
    }
}

/// The C library's own types, whose fields mean nothing to their users.
pub fn is_opaque(type_: &Die) -> bool {
    const PREFIXES: [&str; 4] = ["pthread_", "sem_", "mtx_", "cnd_"];
    let name = type_.name().filter(|name| name.ends_with("_t"));
    name.is_some_and(|name| PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
}

pub fn is_alias(tag: gimli::DwTag) -> bool {
    use dw::*;
    [
        DW_TAG_typedef,
        DW_TAG_const_type,
        DW_TAG_volatile_type,
        DW_TAG_atomic_type,
        DW_TAG_restrict_type,
    ]
    .contains(&tag)
}

pub fn is_class(type_: &Die) -> bool {
    matches!(type_.tag(), dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

pub fn is_pointer(type_: &Die) -> bool {
    use dw::*;
    [DW_TAG_pointer_type, DW_TAG_reference_type, DW_TAG_rvalue_reference_type]
        .contains(&type_.tag())
}

/// Whether a class only gives its value a cache line of its own.
pub fn is_padding(class: &Die) -> bool {
    const PADDED: [&str; 2] = ["CachePadded<", "CacheAligned<"];
    class.name().is_some_and(|name| PADDED.iter().any(|padded| name.starts_with(padded)))
}

struct Types<'a>(&'a DebugInfo);

impl<'a> Types<'a> {
    fn size_of(&self, type_: &Die<'a>, depth: usize) -> Option<u64> {
        let type_ = self.0.definition(type_.clone());
        let inner = type_.follow(dw::DW_AT_type).filter(|_| depth < MOST_LAYERS);
        let inner = || self.size_of(&inner?, depth + 1);
        type_.number(dw::DW_AT_byte_size).or_else(|| match type_.tag() {
            dw::DW_TAG_array_type => {
                dimensions(&type_)?.into_iter().try_fold(inner()?, u64::checked_mul)
            }
            _ if is_pointer(&type_) => Some(type_.unit().encoding().address_size.into()),
            _ => inner(),
        })
    }

    fn element(&self, array: &Die<'a>, offset: u64) -> Option<Layer<'a>> {
        let type_ = array.follow(dw::DW_AT_type)?;
        let size = self.size_of(&type_, 0)?;
        let mut index = offset.checked_div(size)?;
        let (offset, mut indexes) = (index * size, Vec::new());
        for length in dimensions(array)?.into_iter().rev() {
            indexes.insert(0, Some(index.checked_rem(length)?));
            index /= length;
        }
        Some(Layer { part: Projection::Element(indexes), type_, offset, size })
    }

    fn member(&self, parent: &Die<'a>, offset: u64) -> Option<Layer<'a>> {
        let mut covering = self.members_at(parent, offset);
        // An empty base class or member claims a byte that belongs to another.
        if covering.len() > 1 {
            covering.retain(|member| !self.is_empty_class(&member.type_, 0));
        }
        let Some(mut member) = covering.into_iter().next() else {
            return self.variant_member(parent, offset);
        };
        if let Projection::Member(name) = &mut member.part {
            if self.is_wrapping(parent, name) {
                member.part = Projection::Inside;
            } else if name.strip_prefix("__").is_some_and(|rest| rest.parse::<u32>().is_ok()) {
                // Rust calls a tuple's fields `__0`, `__1` and so on.
                name.drain(..2);
            }
        }
        Some(member)
    }

    /// Whether a member is only a layer around the value, which the source code does not spell.
    fn is_wrapping(&self, parent: &Die<'a>, member: &str) -> bool {
        let is_only =
            || members(parent).filter_map(|member| self.placed(&member)).take(2).count() == 1;
        match parent.is_in_library() {
            true if parent.tag() == dw::DW_TAG_union_type => true,
            true => {
                (parent.language == Language::Rust && matches!(member, "data" | "value"))
                    || is_only()
            }
            false => is_padding(parent) && is_only(),
        }
    }

    /// Those that start nearest below `offset` and cover it: a derived class may put its members
    /// in the padding at the end of its base.
    fn members_at(&self, parent: &Die<'a>, offset: u64) -> Vec<Layer<'a>> {
        let started = members(parent).filter_map(|member| Some((start_of(&member)?, member)));
        let mut started = Vec::from_iter(started.filter(|(start, _)| *start <= offset));
        started.sort_by_key(|(start, _)| *start);
        let covering = |members: &[(u64, Die<'a>)]| {
            let placed = members.iter().filter_map(|(_, member)| self.placed(member));
            Vec::from_iter(placed.filter(|member| offset - member.offset < member.size))
        };
        let nearest = started.chunk_by(|a, b| a.0 == b.0).rev().take(4);
        nearest.map(covering).find(|members| !members.is_empty()).unwrap_or_default()
    }

    /// `None` for a member that takes no room.
    fn placed(&self, member: &Die<'a>) -> Option<Layer<'a>> {
        let type_ = member.follow(dw::DW_AT_type)?;
        let size = match member.number(dw::DW_AT_data_bit_offset) {
            Some(bit) => member.number(dw::DW_AT_bit_size)?.checked_add(bit % 8)?.div_ceil(8),
            None => self.size_of(&type_, 0)?,
        };
        let part = match member.tag() {
            dw::DW_TAG_inheritance => Projection::Base,
            _ => member.name().map_or(Projection::Inside, Projection::Member),
        };
        (size > 0).then_some(Layer { part, type_, offset: start_of(member)?, size })
    }

    fn is_empty_class(&self, type_: &Die<'a>, depth: usize) -> bool {
        let parts = members(type_).filter_map(|member| self.placed(&member));
        matches!(type_.tag(), dw::DW_TAG_structure_type | dw::DW_TAG_class_type)
            && depth < 8
            && match &Vec::from_iter(parts.take(2))[..] {
                [] => type_.number(dw::DW_AT_byte_size) == Some(1),
                [only] => self.is_empty_class(&only.type_, depth + 1),
                _ => false,
            }
    }

    /// The field of a Rust enum, if only one variant has any at `offset`, as with `Option`.
    fn variant_member(&self, parent: &Die<'a>, offset: u64) -> Option<Layer<'a>> {
        let mut children = parent.children().take(MOST_MEMBERS);
        let choice = children.find(|child| child.tag() == dw::DW_TAG_variant_part)?;
        let variants =
            choice.children().take(MOST_LAYERS).filter(|it| it.tag() == dw::DW_TAG_variant);
        let mut fitting = variants
            .filter_map(|variant| self.placed(&variant.children().next()?))
            .filter(|variant| {
                variant.offset == 0 && !self.members_at(&variant.type_, offset).is_empty()
            });
        let variant = fitting.next().filter(|_| fitting.next().is_none())?;
        Some(Layer { part: Projection::Inside, ..variant })
    }
}

fn dimensions(array: &Die) -> Option<Vec<u64>> {
    let length = |range: Die| {
        range
            .number(dw::DW_AT_count)
            .or_else(|| range.number(dw::DW_AT_upper_bound)?.checked_add(1))
    };
    let ranges = array.children().take(MOST_LAYERS);
    ranges.filter(|range| range.tag() == dw::DW_TAG_subrange_type).map(length).collect()
}

/// With the base classes, and without the static members.
fn members<'a>(parent: &Die<'a>) -> impl Iterator<Item = Die<'a>> + use<'a> {
    parent.children().take(MOST_MEMBERS).filter(|child| {
        matches!(child.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
            && child.value(dw::DW_AT_declaration).is_none()
    })
}

/// `None` for a virtual base class, whose place is known only at run time.
fn start_of(member: &Die) -> Option<u64> {
    match member.value(dw::DW_AT_data_member_location) {
        None => Some(member.number(dw::DW_AT_data_bit_offset).unwrap_or(0) / 8),
        Some(AttributeValue::Exprloc(gimli::Expression(mut code))) => {
            (code.read_u8().ok()? == dw::DW_OP_plus_uconst.0).then(|| code.read_uleb128().ok())?
        }
        Some(value) => value.udata_value(),
    }
}
