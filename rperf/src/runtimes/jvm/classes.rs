//! Classes: their names, constant pools and fields.

use super::stream::Stream;
use super::vm::{Vm, element};

const LONGEST_SYMBOL: u64 = 1024;
const DEEPEST_HIERARCHY: usize = 32;

/// A class, by the address of its `Klass`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Class(pub u64);

#[derive(Clone, Copy)]
pub struct ConstantPool(pub u64);

/// A field, as an instruction refers to it.
pub struct FieldReference {
    pub class: String,
    pub name: String,
    /// Such as `Ljava/lang/Object;`.
    pub descriptor: String,
}

/// A pointer that has gone stale seldom leads to printable text of the right length.
fn symbol(vm: &Vm, symbol: u64) -> Option<String> {
    let length = vm.get(symbol, "Symbol::_length").filter(|n| (1..=LONGEST_SYMBOL).contains(n))?;
    let text = String::from_utf8(vm.bytes(vm.address(symbol, "Symbol::_body")?, length)?).ok()?;
    (!text.contains(char::is_control)).then_some(text)
}

/// As in Java source. A lambda's class loses the numbers that differ from run to run.
fn class_name(internal: &str) -> String {
    let name = internal.split_once("+0x").map_or(internal, |(name, _)| name);
    let end = name.find("$$Lambda").map_or(name.len(), |at| at + "$$Lambda".len());
    name[..end].replace('/', ".")
}

pub fn without_package(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
}

impl Class {
    /// `java.lang.Thread`, once the JVM has loaded it.
    pub fn of_threads(vm: &Vm) -> Option<Self> {
        vm.pointer(0, "vmClasses::_klasses[static_cast<int>(vmClassID::Thread_klass_knum)]")
            .map(Self)
    }

    pub fn name(self, vm: &Vm) -> Option<String> {
        Some(class_name(&symbol(vm, vm.pointer(self.0, "Klass::_name")?)?))
    }

    /// This class, and then its superclasses.
    pub fn lineage(self, vm: &Vm) -> impl Iterator<Item = Self> {
        let parent = |class: &Self| vm.pointer(class.0, "Klass::_super").map(Self);
        std::iter::successors(Some(self), parent).take(DEEPEST_HIERARCHY)
    }

    pub fn ancestor(self, vm: &Vm, name: &str) -> Option<Self> {
        self.lineage(vm).find(|class| class.name(vm).as_deref() == Some(name))
    }

    /// Where an object keeps a field that this class declares.
    pub fn field_offset(self, vm: &Vm, name: &str) -> Option<u64> {
        let pool = ConstantPool(vm.pointer(self.0, "InstanceKlass::_constants")?);
        let fields = match vm.has("InstanceKlass::_fields") {
            true => self.tabled_fields(vm)?,
            false => self.streamed_fields(vm)?,
        };
        let is_it = |(index, _): &(u64, u64)| pool.text(vm, *index).as_deref() == Some(name);
        fields.into_iter().find(is_it).map(|(_, offset)| offset)
    }

    /// Each field's name in the pool, and its offset. Up to JDK 20 a field is six 16-bit numbers,
    /// of which the last two hold the offset above a tag.
    fn tabled_fields(self, vm: &Vm) -> Option<Vec<(u64, u64)>> {
        let table =
            vm.address(vm.pointer(self.0, "InstanceKlass::_fields")?, "Array<u2>::_data")?;
        let count = vm.get(self.0, "InstanceKlass::_java_fields_count")?;
        let bytes = vm.bytes(table, count.checked_mul(12)?)?;
        let field = |&[_, _, n0, n1, .., o0, o1, o2, o3]: &[u8; 12]| {
            (
                u16::from_le_bytes([n0, n1]).into(),
                (u32::from_le_bytes([o0, o1, o2, o3]) >> 2).into(),
            )
        };
        Some(bytes.as_chunks().0.iter().map(field).collect())
    }

    fn streamed_fields(self, vm: &Vm) -> Option<Vec<(u64, u64)>> {
        /// The flags that each add a number to a field: initialised, generic and contended.
        const OPTIONAL: u32 = 0b10101;
        let array = vm.pointer(self.0, "InstanceKlass::_fieldinfo_stream")?;
        let length = vm.get(array, "Array<int>::_length")?;
        let bytes = vm.bytes(vm.address(array, "Array<u1>::_data")?, length)?;
        let mut stream = Stream::new(&bytes, vm.version()?);
        let mut next = || stream.unsigned();
        let (declared, _injected) = (next()?, next()?);
        let field = |_| {
            let (name, _descriptor, offset, _access) = (next()?, next()?, next()?, next()?);
            for _ in 0..(next()? & OPTIONAL).count_ones() {
                next()?;
            }
            Some((name.into(), offset.into()))
        };
        (0..declared).map(field).collect()
    }
}

impl ConstantPool {
    fn slot(self, vm: &Vm, index: u64) -> Option<u64> {
        (index < vm.get(self.0, "ConstantPool::_length")?).then_some(())?;
        vm.word(element(self.0.wrapping_add(vm.size_of("ConstantPool")?), index, 8))
    }

    /// For an entry that refers to two others.
    fn pair(self, vm: &Vm, index: u64) -> Option<(u64, u64)> {
        self.slot(vm, index).map(|slot| (slot & 0xffff, slot >> 16 & 0xffff))
    }

    pub fn text(self, vm: &Vm, index: u64) -> Option<String> {
        symbol(vm, self.slot(vm, index)?)
    }

    pub fn class_name(self, vm: &Vm, index: u64) -> Option<String> {
        let (_resolved, name) = self.pair(vm, index)?;
        Some(class_name(&self.text(vm, name)?))
    }

    /// Linking has replaced the operand of `getfield` and `getstatic` by an index into a cache.
    pub fn field(self, vm: &Vm, cache_index: u64) -> Option<FieldReference> {
        let cache = vm.pointer(self.0, "ConstantPool::_cache")?;
        let index = if vm.has("ResolvedFieldEntry::_cpool_index") {
            let array = vm.pointer(cache, "ConstantPoolCache::_resolved_field_entries")?;
            let entries = vm.address(array, "Array<ResolvedFieldEntry>::_data")?;
            let entry = element(entries, cache_index, vm.size_of("ResolvedFieldEntry")?);
            vm.get(entry, "ResolvedFieldEntry::_cpool_index")?
        } else {
            let entries = cache.wrapping_add(vm.size_of("ConstantPoolCache")?);
            let entry = element(entries, cache_index, vm.size_of("ConstantPoolCacheEntry")?);
            vm.get(entry, "ConstantPoolCacheEntry::_indices")? & 0xffff
        };
        let (class, name_and_type) = self.pair(vm, index)?;
        let (name, descriptor) = self.pair(vm, name_and_type)?;
        Some(FieldReference {
            class: self.class_name(vm, class)?,
            name: self.text(vm, name)?,
            descriptor: self.text(vm, descriptor)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_has_the_same_name_in_every_run() {
        assert_eq!(class_name("shop/Cart$Item"), "shop.Cart$Item");
        assert_eq!(class_name("shop/Cart$$Lambda$14+0x00007f1c0c000a08"), "shop.Cart$$Lambda");
        assert_eq!(class_name("shop/Cart$$Lambda+0x000000007f040210"), "shop.Cart$$Lambda");
    }
}
