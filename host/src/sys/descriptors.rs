//! Compares and passes file descriptors between the supervisor and the program.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::abi::{CMsgHdr, MsgHdr};
use super::check;
use super::memory::Memory;
use super::tracee::Tracee;
use crate::layout::{PATH, SCRATCH};

/// Whether descriptor `fd` of `tid` is the same open file as the supervisor's `own`, if the kernel says.
pub fn same_open_file(tid: i32, fd: i32, own: i32) -> Option<bool> {
    const KCMP_FILE: usize = 0;
    // SAFETY: this comparison takes only numbers.
    let order = unsafe {
        libc::syscall(libc::SYS_kcmp, tid, std::process::id(), KCMP_FILE, fd as usize, own as usize)
    };
    if order < 0 { None } else { Some(order == 0) }
}

/// A copy of descriptor `fd` of `pid`.
pub(super) fn take(pid: i32, fd: i32) -> io::Result<File> {
    // SAFETY: these calls take only numbers, and each new descriptor has no other owner.
    unsafe {
        let process = File::from_raw_fd(check(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as i32);
        Ok(File::from_raw_fd(check(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0))? as i32))
    }
}

/// A way to write to descriptor `fd` of `pid`. `own` is the supervisor's descriptor for the same file, if any.
pub fn writer(pid: i32, fd: i32, own: Option<i32>) -> io::Result<File> {
    match own {
        Some(libc::STDERR_FILENO) => io::stderr().as_fd().try_clone_to_owned().map(File::from),
        Some(_) => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        None => take(pid, fd).or_else(|_| File::options().append(true).open(format!("/proc/{pid}/fd/{fd}"))),
    }
}

/// Gives the program a descriptor for `file`.
pub fn give(tracee: &mut Tracee, memory: &Memory, file: &File, access: i32) -> io::Result<u64> {
    let path = format!("/proc/{}/fd/{}\0", std::process::id(), file.as_raw_fd());
    memory.write(PATH, path.as_bytes()).map_err(io::Error::other)?;
    match tracee.inject(libc::SYS_open, &[PATH, access as u64]) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM | libc::ENOENT)) => {
            send(tracee, memory, file)
        }
        Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
            let old = swap_descriptor_limit(tracee.tid, None)?;
            swap_descriptor_limit(tracee.tid, Some(libc::rlimit { rlim_cur: old.rlim_max, ..old }))?;
            let opened = tracee.inject(libc::SYS_open, &[PATH, access as u64]);
            swap_descriptor_limit(tracee.tid, Some(old))?;
            opened
        }
        opened => opened,
    }
}

/// Sets the limit on open files of `pid` to `new`, if that is given. Returns the limit that it had.
fn swap_descriptor_limit(pid: i32, new: Option<libc::rlimit>) -> io::Result<libc::rlimit> {
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: `new` is null or valid, and `old` is a valid place for the result.
    check(unsafe { libc::prlimit(pid, libc::RLIMIT_NOFILE, new, &mut old) })?;
    Ok(old)
}

/// A control message with one descriptor.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Rights {
    header: CMsgHdr,
    fd: i32,
    _pad: u32,
}

/// Passes `file` through a socket. That is for a program that has changed its user or its root folder, and so
/// cannot see the supervisor in `/proc`.
fn send(tracee: &mut Tracee, memory: &Memory, file: &File) -> io::Result<u64> {
    let rights_at = SCRATCH.end - size_of::<Rights>() as u64;
    let header_at = rights_at - size_of::<MsgHdr>() as u64;
    tracee.inject(libc::SYS_socketpair, &[libc::AF_UNIX as u64, libc::SOCK_DGRAM as u64, 0, header_at])?;
    let [sender, receiver]: [i32; 2] = memory.get(header_at);
    let received = take(tracee.tid, sender).and_then(|socket| {
        send_rights(&socket, file)?;
        let header = MsgHdr {
            msg_control: rights_at,
            msg_controllen: size_of::<Rights>() as u64,
            ..MsgHdr::new_zeroed()
        };
        memory.write(header_at, header.as_bytes()).map_err(io::Error::other)?;
        tracee.inject(libc::SYS_recvmsg, &[receiver as u64, header_at, 0])
    });
    for end in [sender, receiver] {
        tracee.inject(libc::SYS_close, &[end as u64])?;
    }
    received?;
    Ok(memory.get::<Rights>(rights_at).fd as u64)
}

fn send_rights(socket: &File, file: &File) -> io::Result<()> {
    let cmsg_len = (size_of::<CMsgHdr>() + size_of::<i32>()) as u64;
    let header = CMsgHdr { cmsg_len, cmsg_level: libc::SOL_SOCKET, cmsg_type: libc::SCM_RIGHTS };
    let mut rights = Rights { header, fd: file.as_raw_fd(), _pad: 0 };
    // SAFETY: zeros are a valid `msghdr`, and its one pointer leads to `rights`, which outlives the call.
    check(unsafe {
        let message = libc::msghdr {
            msg_control: (&raw mut rights).cast(),
            msg_controllen: size_of::<Rights>(),
            ..std::mem::zeroed()
        };
        libc::sendmsg(socket.as_raw_fd(), &message, 0)
    })?;
    Ok(())
}

/// Opens `file` again for reading, with a position of its own.
pub fn reopen(file: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
