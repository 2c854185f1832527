//! Where V8 keeps what rperf reads. It exports that for debuggers, as constants named `v8dbg_*`.

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// From a frame's pointer, and so negative.
    pub frame_context: i64,
    pub frame_function: i64,
    pub frame_bytecode: i64,
    pub map_type: u64,
    pub function_shared: u64,
    pub shared_name_or_scope: u64,
    pub shared_script: u64,
    pub script_name: u64,
    pub script_source: u64,
    /// Indexes of a `ScopeInfo`'s words, after its map.
    pub scope_local_count: u64,
    pub scope_locals: u64,
    pub types: Types,
}

#[derive(Clone, Copy, Debug)]
pub struct Types {
    pub first_non_string: u16,
    pub shared: u16,
    pub scope: u16,
    pub script: u16,
}

impl Layout {
    /// `constant` is given a name without its prefix. `None` for a build that compresses pointers.
    pub fn read(constant: impl Fn(&str) -> Option<i32>) -> Option<Self> {
        (constant("TaggedSize")? == 8).then_some(())?;
        let any = |names: &str| names.split_ascii_whitespace().find_map(&constant);
        let small = |names| u16::try_from(any(names)?).ok();
        let offset = |names| small(names).map(u64::from);
        Some(Self {
            frame_context: any("off_fp_context")?.into(),
            frame_function: any("off_fp_function")?.into(),
            frame_bytecode: any("off_fp_bytecode_array")?.into(),
            map_type: offset("class_Map__instance_type__uint16_t")?,
            function_shared: offset("class_JSFunction__shared__SharedFunctionInfo")?,
            shared_name_or_scope: offset(
                "class_SharedFunctionInfo__name_or_scope_info__Object \
                 class_SharedFunctionInfo__name_or_scope_info__Tagged_Object_ \
                 class_SharedFunctionInfo__name_or_scope_info__Tagged_NameOrScopeInfoT_",
            )?,
            shared_script: offset(
                "class_SharedFunctionInfo__script_or_debug_info__HeapObject \
                 class_SharedFunctionInfo__script__Tagged_HeapObject_",
            )?,
            script_name: offset("class_Script__name__Object")?,
            script_source: offset("class_Script__source__Object")?,
            scope_local_count: offset("scopeinfo_idx_ncontextlocals")?,
            scope_locals: offset("scopeinfo_idx_first_vars")?,
            types: Types {
                first_non_string: small("FirstNonstringType")?,
                shared: small("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
                scope: small("type_ScopeInfo__SCOPE_INFO_TYPE")?,
                script: small("type_Script__SCRIPT_TYPE")?,
            },
        })
    }
}
