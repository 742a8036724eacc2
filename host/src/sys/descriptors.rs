//! Compares and passes file descriptors between the supervisor and the program.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

use super::check;
use super::memory::Memory;
use super::tracee::Tracee;
use crate::translate::layout::{PATH, SCRATCH};

/// Whether descriptor `fd` of `tid` is the same open file as the supervisor's `own`, if the kernel says.
pub fn same_open_file(tid: i32, fd: i32, own: i32) -> Option<bool> {
    const KCMP_FILE: usize = 0;
    // SAFETY: this comparison takes only numbers.
    let order = unsafe {
        libc::syscall(libc::SYS_kcmp, tid, std::process::id(), KCMP_FILE, fd as usize, own as usize)
    };
    (order >= 0).then_some(order == 0)
}

/// A copy of descriptor `fd` of `pid`.
fn take(pid: i32, fd: i32) -> io::Result<File> {
    // SAFETY: these calls take only numbers, and each new descriptor has no other owner.
    unsafe {
        let process = File::from_raw_fd(check(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as i32);
        Ok(File::from_raw_fd(check(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), fd, 0))? as i32))
    }
}

/// A way to write to descriptor `fd` of `pid`. `own` is the supervisor's descriptor for the same file, if any.
pub fn writer(pid: i32, fd: i32, own: Option<i32>) -> io::Result<File> {
    use std::os::fd::AsFd;
    match own {
        Some(2) => io::stderr().as_fd().try_clone_to_owned().map(File::from),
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
            let old = descriptor_limit(tracee.tid, None)?;
            descriptor_limit(tracee.tid, Some(libc::rlimit { rlim_cur: old.rlim_max, ..old }))?;
            let opened = tracee.inject(libc::SYS_open, &[PATH, access as u64]);
            descriptor_limit(tracee.tid, Some(old)).and(opened)
        }
        opened => opened,
    }
}

/// Returns the limit that `pid` had.
fn descriptor_limit(pid: i32, new: Option<libc::rlimit>) -> io::Result<libc::rlimit> {
    let (mut old, new) = (
        libc::rlimit { rlim_cur: 0, rlim_max: 0 },
        new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref),
    );
    // SAFETY: `new` is null or valid, and `old` is a valid place for the result.
    check(unsafe { libc::prlimit(pid, libc::RLIMIT_NOFILE, new, &mut old) }).map(|_| old)
}

/// For a program that has changed its user or its root folder, and so cannot see the supervisor in `/proc`.
fn send(tracee: &mut Tracee, memory: &Memory, file: &File) -> io::Result<u64> {
    let (header, control) = (SCRATCH.end - 128, SCRATCH.end - 64);
    tracee.inject(libc::SYS_socketpair, &[libc::AF_UNIX as u64, libc::SOCK_DGRAM as u64, 0, header])?;
    let ends = [memory.word(header) & 0xffff_ffff, memory.word(header) >> 32];
    let received = take(tracee.tid, ends[0] as i32).and_then(|socket| {
        send_rights(&socket, file)?;
        // A `msghdr` that asks for nothing but one control message.
        memory
            .write(header, &[0, 0, 0, 0, control, 24, 0].map(u64::to_le_bytes).concat())
            .map_err(io::Error::other)?;
        tracee.inject(libc::SYS_recvmsg, &[ends[1], header, 0])
    });
    ends.into_iter().try_for_each(|end| tracee.inject(libc::SYS_close, &[end]).map(drop))?;
    received.map(|_| memory.word(control + 16) & 0xffff_ffff)
}

fn send_rights(socket: &File, file: &File) -> io::Result<()> {
    // A `cmsghdr` of 20 bytes, with one descriptor.
    let mut control =
        [20, (libc::SCM_RIGHTS as u64) << 32 | libc::SOL_SOCKET as u64, file.as_raw_fd() as u64];
    // SAFETY: zeros are a valid `msghdr`, and its one pointer leads to `control`, which outlives the call.
    check(unsafe {
        let header = libc::msghdr {
            msg_control: control.as_mut_ptr().cast(),
            msg_controllen: size_of_val(&control),
            ..std::mem::zeroed()
        };
        libc::sendmsg(socket.as_raw_fd(), &header, 0)
    })
    .map(drop)
}
