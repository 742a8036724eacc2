//! Memory files, and memory that the supervisor shares with the program.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::unistd::{Whence, lseek};

use super::check;
use super::limits::file_size_limit;

/// The unit of `st_blocks`.
pub const BLOCK_BYTES: u64 = 512;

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

/// The runs of bytes, from `from` on, that are no holes.
pub fn data_runs(file: &File, from: u64) -> impl Iterator<Item = Range<u64>> {
    let next = move |from: u64| {
        let start = lseek(file, from as i64, Whence::SeekData).ok()?;
        let end = lseek(file, start, Whence::SeekHole).ok()?;
        Some(start as u64..end as u64)
    };
    std::iter::successors(next(from), move |last| next(last.end))
}

/// Makes `range` zeros. Unlike cutting the file short, that leaves alone the pages which private mappings have copied.
pub fn punch_hole(file: &File, range: Range<u64>) -> io::Result<()> {
    if range.is_empty() {
        return Ok(());
    }
    let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    Ok(fallocate(file, flags, range.start as i64, (range.end - range.start) as i64)?)
}

/// What another process needs to map [`SharedMemory`].
pub enum Handle {
    File(File),
    /// The id of a System V segment, which goes with its last user. It serves where `ulimit -f` forbids a memory file.
    SystemV(i32),
}

/// Memory that is mapped here and in the program. The program may change it, so it is only ever copied from and to.
pub struct SharedMemory {
    pub handle: Handle,
    base: *mut u8,
    len: usize,
}

impl SharedMemory {
    pub fn new(len: usize) -> io::Result<Self> {
        if file_size_limit().is_some_and(|limit| limit < len as u64) {
            return Self::in_segment(len).map_err(|error| {
                tracing::warn!(%error, "System V shared memory cannot take the place of a memory file");
                io::ErrorKind::FileTooLarge.into()
            });
        }
        let file = memory_file(len as u64)?;
        let prot = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let base =
            unsafe { libc::mmap(std::ptr::null_mut(), len, prot, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        check(base as isize)?;
        Ok(Self { handle: Handle::File(file), base: base.cast(), len })
    }

    fn in_segment(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        unsafe {
            let id = check(libc::shmget(libc::IPC_PRIVATE, len, libc::SHM_NORESERVE | libc::S_IRWXU as i32))?;
            let attached = check(libc::shmat(id, std::ptr::null(), 0) as isize);
            // Linux still lets a process attach a segment that is marked for removal.
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            Ok(Self { handle: Handle::SystemV(id), base: attached? as *mut u8, len })
        }
    }

    /// From now on only this mapping can write the memory. A segment needs no seal, since one that is attached
    /// for reading cannot be made writable.
    pub fn seal(&self) -> io::Result<()> {
        let Handle::File(file) = &self.handle else { return Ok(()) };
        let seals = libc::F_SEAL_FUTURE_WRITE | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW;
        // SAFETY: this command takes a number and touches no memory.
        check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, seals) }).map(drop)
    }

    /// Asks for one huge page at `offset`. Only speed depends on it.
    pub fn make_huge(&self, offset: usize, len: usize) {
        let Handle::File(file) = &self.handle else { return };
        // The kernel wants some page there already, and a mapping that is aligned.
        let mut byte = [0];
        self.read(offset, &mut byte);
        std::hint::black_box(byte);
        // SAFETY: the kernel picks the addresses, and all that is mapped here is unmapped again. No contents change.
        unsafe {
            let anonymous = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let room = libc::mmap(std::ptr::null_mut(), 2 * len, libc::PROT_NONE, anonymous, -1, 0);
            if room != libc::MAP_FAILED {
                let aligned = room.byte_add(room.align_offset(len));
                let shared = libc::MAP_SHARED | libc::MAP_FIXED;
                libc::mmap(aligned, len, libc::PROT_READ, shared, file.as_raw_fd(), offset as i64);
                libc::madvise(aligned, len, libc::MADV_COLLAPSE);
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

/// The process that last attached or detached a System V segment. `None` once that is gone.
pub fn last_visitor(id: i32) -> Option<i32> {
    // SAFETY: zeros are a valid `shmid_ds`, which is what the command fills.
    unsafe {
        let mut about: libc::shmid_ds = std::mem::zeroed();
        if libc::shmctl(id, libc::IPC_STAT, &mut about) == 0 { Some(about.shm_lpid) } else { None }
    }
}
