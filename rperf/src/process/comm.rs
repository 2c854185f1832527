//! A thread's name, as the probes copy it.

/// The kernel's 16 bytes of a thread's name.
pub fn comm_text(comm: [u64; 2]) -> String {
    let bytes = bytemuck::bytes_of(&comm).split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn comm_words(text: &str) -> [u64; 2] {
    let mut comm = [0; 2];
    bytemuck::bytes_of_mut(&mut comm)
        .iter_mut()
        .zip(text.bytes())
        .for_each(|(to, from)| *to = from);
    comm
}

/// The probes leave the name empty in an interrupt, which is no thread's.
pub fn thread_name(comm: [u64; 2]) -> String {
    if comm == [0; 2] { "interrupt".into() } else { comm_text(comm) }
}
