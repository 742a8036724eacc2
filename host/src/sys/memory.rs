//! Reads and writes another process's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rewarp_schema::HostAddr;

use crate::{Error, Result};

/// One address space. It stays valid whichever of its threads end.
pub struct Memory {
    file: File,
    /// A thread that uses it, for the faster syscalls. Once it has gone, the file is used.
    thread: i32,
}

impl Memory {
    pub fn open(thread: i32) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{thread}/mem"))?;
        Ok(Self { file, thread })
    }

    pub fn use_thread(&mut self, thread: i32) {
        self.thread = thread;
    }

    /// Reads as much as is mapped, whatever its protection.
    pub fn read_some(&self, at: u64, into: &mut [u8]) -> usize {
        let mut done = self.transfer(libc::SYS_process_vm_readv, at, into.as_mut_ptr(), into.len());
        while done < into.len() {
            match self.file.read_at(&mut into[done..], at.wrapping_add(done as u64)) {
                Ok(count @ 1..) => done += count,
                _ => break,
            }
        }
        done
    }

    pub fn read(&self, at: u64, into: &mut [u8]) -> Result<()> {
        match self.read_some(at, into) {
            done if done == into.len() => Ok(()),
            done => Err(Error::BadAddress(HostAddr(at.wrapping_add(done as u64)))),
        }
    }

    /// The CRC-32 of what can be read of `range`.
    pub fn digest(&self, range: std::ops::Range<u64>) -> u32 {
        let (mut sum, mut piece) =
            (crc32fast::Hasher::new(), vec![0; (range.end - range.start).min(1 << 16) as usize]);
        for at in range.clone().step_by(1 << 16) {
            let wanted = piece.len().min((range.end - at) as usize);
            let len = self.read_some(at, &mut piece[..wanted]);
            sum.update(&piece[..len]);
            if len < wanted {
                break;
            }
        }
        sum.finalize()
    }

    /// The word at `at`, or 0 where there is no memory.
    pub fn word(&self, at: u64) -> u64 {
        let mut bytes = [0; 8];
        self.read_some(at, &mut bytes);
        u64::from_le_bytes(bytes)
    }

    /// Writes private memory whatever its protection.
    pub fn write(&self, at: u64, bytes: &[u8]) -> Result<()> {
        let done = self.transfer(libc::SYS_process_vm_writev, at, bytes.as_ptr().cast_mut(), bytes.len());
        let rest = at.wrapping_add(done as u64);
        self.file.write_all_at(&bytes[done..], rest).map_err(|_| Error::BadAddress(HostAddr(rest)))
    }

    fn transfer(&self, syscall: i64, at: u64, local: *mut u8, len: usize) -> usize {
        let local = libc::iovec { iov_base: local.cast(), iov_len: len };
        let remote = libc::iovec { iov_base: at as *mut _, iov_len: len };
        // SAFETY: both callers pass a slice that is valid for the direction that they ask for.
        unsafe { libc::syscall(syscall, self.thread, &local, 1usize, &remote, 1usize, 0usize) }.max(0)
            as usize
    }
}
