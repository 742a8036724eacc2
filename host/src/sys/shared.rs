//! Memory files, and memory that the supervisor shares with the program.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use super::check;

/// A file of `len` zeros that lives in memory.
pub fn memory_file(len: u64) -> io::Result<File> {
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let file = unsafe {
        let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
        File::from_raw_fd(check(libc::memfd_create(c"rewarp".as_ptr(), flags))?)
    };
    file.set_len(len)?;
    Ok(file)
}

/// The next run of bytes at or after `from` that is not a hole.
pub fn next_data(file: &File, from: u64) -> Option<std::ops::Range<u64>> {
    // SAFETY: `lseek` touches no memory.
    let seek = |at: i64, whence| check(unsafe { libc::lseek(file.as_raw_fd(), at, whence) }).ok();
    let start = seek(from as i64, libc::SEEK_DATA)?;
    Some(start as u64..seek(start, libc::SEEK_HOLE)? as u64)
}

/// A memory file, mapped here. The program may change it, so it is only ever copied from and to.
pub struct SharedMemory {
    pub file: File,
    base: *mut u8,
    len: usize,
}

impl SharedMemory {
    pub fn new(len: usize) -> io::Result<Self> {
        let file = memory_file(len as u64)?;
        let prot = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let base =
            unsafe { libc::mmap(std::ptr::null_mut(), len, prot, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        check(base as isize)?;
        Ok(Self { file, base: base.cast(), len })
    }

    /// From now on only this mapping can write the memory.
    pub fn seal(&self) -> io::Result<()> {
        let seals = libc::F_SEAL_FUTURE_WRITE | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW;
        // SAFETY: this command takes a number and touches no memory.
        check(unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_ADD_SEALS, seals) }).map(drop)
    }

    /// Asks for one huge page at `offset`. Only speed depends on it.
    pub fn make_huge(&self, offset: usize, len: usize) {
        const MADV_COLLAPSE: i32 = 25;
        let (prot, fd) = (libc::PROT_READ, self.file.as_raw_fd());
        // The kernel wants some page there already, and a mapping that is aligned.
        let mut byte = [0];
        self.read(offset, &mut byte);
        std::hint::black_box(byte);
        // SAFETY: the kernel picks the addresses, and all that is mapped here is unmapped again. No contents change.
        unsafe {
            let room =
                libc::mmap(std::ptr::null_mut(), 2 * len, 0, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
            if room != libc::MAP_FAILED {
                let aligned = room.byte_add(room.align_offset(len));
                libc::mmap(aligned, len, prot, libc::MAP_SHARED | libc::MAP_FIXED, fd, offset as i64);
                libc::madvise(aligned, len, MADV_COLLAPSE);
                libc::munmap(room, 2 * len);
            }
        }
    }

    #[inline]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        assert!(offset <= self.len && into.len() <= self.len - offset);
        // SAFETY: the range lies in the mapping, to which no reference exists.
        unsafe { self.base.add(offset).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
    }

    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset <= self.len && bytes.len() <= self.len - offset);
        // SAFETY: the range lies in the mapping, to which no reference exists.
        unsafe { self.base.add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing points into it.
        unsafe { libc::munmap(self.base.cast(), self.len) };
    }
}
