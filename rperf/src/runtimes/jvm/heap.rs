//! Java objects. The collector moves them, so a reference is used at once and never kept.

use rperf_common::jvm::{HeapLayout, UNKNOWN_CLASS};

use super::classes::Class;
use super::vm::Vm;

/// The first release in which ZGC has only its generational form.
const GENERATIONAL_ZGC_SINCE: u64 = 24;

pub struct Heap(pub HeapLayout);

impl Heap {
    pub fn read(vm: &Vm) -> Option<Self> {
        let [narrow_references, narrow_classes, compact_headers, zgc, generational] =
            vm.switches([
                "UseCompressedOops",
                "UseCompressedClassPointers",
                "UseCompactObjectHeaders",
                "UseZGC",
                "ZGenerational",
            ])?;
        let either = |old, new| vm.get_static(vm.either(old, new));
        let mut layout = HeapLayout { class_word: 8, ..HeapLayout::default() };
        if narrow_references? {
            layout.has_narrow_references = 1;
            layout.reference_base =
                either("CompressedOops::_narrow_oop._base", "CompressedOops::_base")?;
            layout.reference_shift =
                either("CompressedOops::_narrow_oop._shift", "CompressedOops::_shift")? as u32;
        }
        let is_generational = generational.unwrap_or(vm.version()? >= GENERATIONAL_ZGC_SINCE);
        layout.has_coloured_references = (zgc == Some(true) && is_generational).into();
        layout.class_mask = u64::MAX;
        if narrow_classes != Some(false) {
            layout.class_mask = u32::MAX.into();
            layout.class_base = either(
                "CompressedKlassPointers::_narrow_klass._base",
                "CompressedKlassPointers::_base",
            )?;
            layout.class_shift = either(
                "CompressedKlassPointers::_narrow_klass._shift",
                "CompressedKlassPointers::_shift",
            )? as u32;
        }
        if compact_headers == Some(true) {
            // The class is in the top 22 bits of the mark word.
            (layout.class_word, layout.class_bit) = (0, 42);
        }
        Some(Self(layout))
    }

    /// The object that a handle of the JVM's, at `address`, refers to.
    pub fn through_handle(&self, vm: &Vm, address: u64) -> Option<u64> {
        Some(self.0.uncoloured(vm.word(vm.word(address)?)?)).filter(|object| *object != 0)
    }

    /// The object that a field of `object` refers to.
    pub fn through_field(&self, vm: &Vm, object: u64, offset: u64) -> Option<u64> {
        let width = if self.0.has_narrow_references != 0 { 4 } else { 8 };
        let field = vm.integer(object.wrapping_add(offset), width)?;
        Some(self.0.referent(field)).filter(|object| *object != 0)
    }

    pub fn class_of(&self, vm: &Vm, object: u64) -> Option<Class> {
        let header = vm.word(object.wrapping_add(self.0.class_word.into()))?;
        Some(Class(self.0.class_at(self.0.stored_class(header))))
    }

    /// The class in a futex's value, which has room only for a compressed one.
    pub fn class_in_value(&self, value: u32) -> Option<Class> {
        (value != UNKNOWN_CLASS && self.0.class_mask != u64::MAX)
            .then(|| Class(self.0.class_at(value.into())))
    }
}
