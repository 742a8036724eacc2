//! Reads and writes another process's memory.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rewarp_schema::HostAddr;
use zerocopy::{FromBytes, IntoBytes};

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
        const PIECE_BYTES: u64 = 64 << 10;
        let mut sum = crc32fast::Hasher::new();
        let mut piece = vec![0; (range.end - range.start).min(PIECE_BYTES) as usize];
        for at in range.clone().step_by(PIECE_BYTES as usize) {
            let wanted = piece.len().min((range.end - at) as usize);
            let len = self.read_some(at, &mut piece[..wanted]);
            sum.update(&piece[..len]);
            if len < wanted {
                break;
            }
        }
        sum.finalize()
    }

    /// The value at `at`, with zeros where there is no memory.
    pub fn get<T: FromBytes + IntoBytes>(&self, at: u64) -> T {
        let mut value = T::new_zeroed();
        self.read_some(at, value.as_mut_bytes());
        value
    }

    /// The path at `at`, as a syscall would read it.
    pub fn path(&self, at: u64) -> PathBuf {
        let mut bytes = [0; libc::PATH_MAX as usize];
        self.read_some(at, &mut bytes);
        OsStr::from_bytes(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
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
        let done = unsafe { libc::syscall(syscall, self.thread, &local, 1usize, &remote, 1usize, 0usize) };
        done.max(0) as usize
    }
}
