//! Reads a running process's memory, at many addresses in one system call.

use std::cell::Cell;
use std::io;

use libc::iovec;

use crate::runtimes::tasks::Memory;

/// The kernel's `UIO_MAXIOV`.
const MOST_AT_ONCE: usize = 1024;

pub struct ProcessMemory {
    pid: u32,
    pub was_refused: Cell<bool>,
}

impl ProcessMemory {
    pub fn new(pid: u32) -> Self {
        Self { pid, was_refused: Cell::new(false) }
    }

    /// Fills `bytes` from equal runs at `addresses`, up to the first byte that cannot be read.
    fn gather(&self, addresses: &[u64], bytes: &mut [u8]) -> io::Result<usize> {
        let iov_len = bytes.len() / addresses.len();
        let remote =
            Vec::from_iter(addresses.iter().map(|at| iovec { iov_base: *at as _, iov_len }));
        let local = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        // SAFETY: the kernel writes only to `bytes`, and checks the other process's addresses.
        let length = unsafe {
            libc::process_vm_readv(self.pid as _, &local, 1, remote.as_ptr(), remote.len() as _, 0)
        };
        usize::try_from(length).map_err(|_| io::Error::last_os_error()).inspect_err(|error| {
            self.was_refused.set(matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)));
        })
    }
}

impl Memory for ProcessMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        if bytes.is_empty() { 0 } else { self.gather(&[address], bytes).unwrap_or(0) }
    }

    fn words_at_each(&self, addresses: &[u64], count: usize) -> Vec<u64> {
        let (mut words, mut done) = (vec![0; addresses.len() * count], 0);
        while done < addresses.len() && count > 0 {
            let part = &addresses[done..addresses.len().min(done + MOST_AT_ONCE)];
            let room = &mut words[done * count..][..part.len() * count];
            let whole_runs = match self.gather(part, bytemuck::cast_slice_mut(room)) {
                Ok(length) => length / (8 * count),
                Err(error) if error.raw_os_error() == Some(libc::EFAULT) => 0,
                Err(_) => break,
            };
            done += part.len().min(whole_runs + 1);
        }
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_cannot_be_read_costs_only_its_own_words() {
        let words = std::hint::black_box([1u64, 2, 3]);
        let (memory, at) = (ProcessMemory::new(std::process::id()), words.as_ptr() as u64);
        assert_eq!(memory.words_at_each(&[8, at, u64::MAX, at + 8], 2), [0, 0, 1, 2, 0, 0, 2, 3]);
        assert_eq!(memory.words_at_each(&[at; 3000], 1), [1; 3000]);
    }
}
