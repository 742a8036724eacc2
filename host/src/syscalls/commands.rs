//! The commands of `ioctl`, `fcntl` and the other syscalls whose work depends on a command number.
//!
//! The kernel never sees a command that is not here, since nothing says what it would write. The program gets the error
//! that an older kernel would give. Only an unknown `ioctl` on a device ends the recording.

use libc::{
    c_int, flock, ifreq, msginfo, msqid_ds, semid_ds, seminfo, shmid_ds, termios2, timespec, timeval, winsize,
};

use super::output::{fiemap, interfaces, one};
use super::{Command, Commands};
use crate::sys::abi::{FsXattr, MtGet, OwnerEx, ShmLimits, ShmUsage, Termio, Termios};

/// The most semaphores in a set.
const SEMMSL: usize = 32000;
/// The bytes of a thread's name.
const TASK_COMM_LEN: usize = 16;
/// Masks off the flag `IPC_64`, which is no part of a System V command.
const IPC_COMMAND_MASK: u32 = 0xff;

/// The commands of `ioctl` and `fcntl` that need no stop, on a descriptor that is known not to wait.
pub const FAST: &[&str] = &["TCGETS", "FIOCLEX", "FICLONE", "F_GETFD", "F_SETFD", "F_GETFL"];

/// Declares one syscall's commands. The mask after `under` picks the command's bits from its argument. A row is `NUMBER
/// NAME, writes OUTPUT;`, in which a parameter's name stands for its place.
macro_rules! commands {
    ($table:ident($($parameter:ident),*) under $mask:path: $($number:literal $name:ident $(, writes $output:expr)?;)*) => {
        #[allow(unused_variables)]
        pub static $table: Commands = Commands {
            mask: $mask as u32,
            rows: &const {
                let [$($parameter,)* ..] = [0, 1, 2, 3, 4, 5];
                [$(Command { number: $number, name: stringify!($name), output: commands!(@some $($output)?) }),*]
            },
        };
    };
    (@some $output:expr) => { Some($output) };
    (@some) => { None };
}

commands! {
    IOCTL(fd, request, argp) under u32::MAX:
    2 FIGETBSZ, writes one::<c_int>(argp);
    0x1260 BLKGETSIZE, writes one::<u64>(argp);
    0x1268 BLKSSZGET, writes one::<c_int>(argp);
    0x127b BLKPBSZGET, writes one::<c_int>(argp);
    0x4b33 KDGKBTYPE, writes one::<u8>(argp);
    0x5401 TCGETS, writes one::<Termios>(argp);
    0x5402 TCSETS;
    0x5403 TCSETSW;
    0x5404 TCSETSF;
    0x5405 TCGETA, writes one::<Termio>(argp);
    0x5406 TCSETA;
    0x5407 TCSETAW;
    0x5408 TCSETAF;
    0x5409 TCSBRK;
    0x540a TCXONC;
    0x540b TCFLSH;
    0x540c TIOCEXCL;
    0x540d TIOCNXCL;
    0x540e TIOCSCTTY;
    0x540f TIOCGPGRP, writes one::<c_int>(argp);
    0x5410 TIOCSPGRP;
    0x5411 TIOCOUTQ, writes one::<c_int>(argp);
    0x5412 TIOCSTI;
    0x5413 TIOCGWINSZ, writes one::<winsize>(argp);
    0x5414 TIOCSWINSZ;
    0x5415 TIOCMGET, writes one::<c_int>(argp);
    0x5416 TIOCMBIS;
    0x5417 TIOCMBIC;
    0x5418 TIOCMSET;
    0x541b FIONREAD, writes one::<c_int>(argp);
    0x5420 TIOCPKT;
    0x5421 FIONBIO;
    0x5422 TIOCNOTTY;
    0x5423 TIOCSETD;
    0x5424 TIOCGETD, writes one::<c_int>(argp);
    0x5425 TCSBRKP;
    0x5427 TIOCSBRK;
    0x5428 TIOCCBRK;
    0x5429 TIOCGSID, writes one::<c_int>(argp);
    0x5441 TIOCGPTPEER;
    0x5450 FIONCLEX;
    0x5451 FIOCLEX;
    0x5452 FIOASYNC;
    0x5460 FIOQSIZE, writes one::<u64>(argp);
    0x8901 FIOSETOWN;
    0x8902 SIOCSPGRP;
    0x8903 FIOGETOWN, writes one::<c_int>(argp);
    0x8904 SIOCGPGRP, writes one::<c_int>(argp);
    0x8905 SIOCATMARK, writes one::<c_int>(argp);
    0x8906 SIOCGSTAMP_OLD, writes one::<timeval>(argp);
    0x8907 SIOCGSTAMPNS_OLD, writes one::<timespec>(argp);
    0x8910 SIOCGIFNAME, writes one::<ifreq>(argp);
    0x8912 SIOCGIFCONF, writes interfaces(argp);
    0x8913 SIOCGIFFLAGS, writes one::<ifreq>(argp);
    0x8914 SIOCSIFFLAGS;
    0x8915 SIOCGIFADDR, writes one::<ifreq>(argp);
    0x8916 SIOCSIFADDR;
    0x8917 SIOCGIFDSTADDR, writes one::<ifreq>(argp);
    0x8919 SIOCGIFBRDADDR, writes one::<ifreq>(argp);
    0x891b SIOCGIFNETMASK, writes one::<ifreq>(argp);
    0x891d SIOCGIFMETRIC, writes one::<ifreq>(argp);
    0x8921 SIOCGIFMTU, writes one::<ifreq>(argp);
    0x8922 SIOCSIFMTU;
    0x8927 SIOCGIFHWADDR, writes one::<ifreq>(argp);
    0x8933 SIOCGIFINDEX, writes one::<ifreq>(argp);
    0x8942 SIOCGIFTXQLEN, writes one::<ifreq>(argp);
    0x894b SIOCOUTQNSD, writes one::<c_int>(argp);
    0x8970 SIOCGIFMAP, writes one::<ifreq>(argp);
    0xb701 NS_GET_USERNS;
    0xb702 NS_GET_PARENT;
    0xb703 NS_GET_NSTYPE;
    0x40045431 TIOCSPTLCK;
    0x40045436 TIOCSIG;
    0x40049409 FICLONE;
    0x40086602 FS_IOC_SETFLAGS;
    0x401c5820 FS_IOC_FSSETXATTR;
    0x4020940d FICLONERANGE;
    0x402c542b TCSETS2;
    0x402c542c TCSETSW2;
    0x402c542d TCSETSF2;
    0x80045200 RNDGETENTCNT, writes one::<c_int>(argp);
    0x80045430 TIOCGPTN, writes one::<c_int>(argp);
    0x80045432 TIOCGDEV, writes one::<c_int>(argp);
    0x80045438 TIOCGPKT, writes one::<c_int>(argp);
    0x80045439 TIOCGPTLCK, writes one::<c_int>(argp);
    0x80045440 TIOCGEXCL, writes one::<c_int>(argp);
    0x80081272 BLKGETSIZE64, writes one::<u64>(argp);
    0x80086601 FS_IOC_GETFLAGS, writes one::<c_int>(argp);
    0x80087601 FS_IOC_GETVERSION, writes one::<c_int>(argp);
    0x801c581f FS_IOC_FSGETXATTR, writes one::<FsXattr>(argp);
    0x802c542a TCGETS2, writes one::<termios2>(argp);
    0x80306d02 MTIOCGET, writes one::<MtGet>(argp);
    0xc020660b FS_IOC_FIEMAP, writes fiemap(argp);
}

commands! {
    FCNTL(fd, command, arg) under u32::MAX:
    0 F_DUPFD;
    1 F_GETFD;
    2 F_SETFD;
    3 F_GETFL;
    4 F_SETFL;
    5 F_GETLK, writes one::<flock>(arg);
    6 F_SETLK;
    7 F_SETLKW;
    8 F_SETOWN;
    9 F_GETOWN;
    10 F_SETSIG;
    11 F_GETSIG;
    15 F_SETOWN_EX;
    16 F_GETOWN_EX, writes one::<OwnerEx>(arg);
    36 F_OFD_GETLK, writes one::<flock>(arg);
    37 F_OFD_SETLK;
    38 F_OFD_SETLKW;
    1024 F_SETLEASE;
    1025 F_GETLEASE;
    1026 F_NOTIFY;
    1027 F_DUPFD_QUERY;
    1028 F_CREATED_QUERY;
    1030 F_DUPFD_CLOEXEC;
    1031 F_SETPIPE_SZ;
    1032 F_GETPIPE_SZ;
    1033 F_ADD_SEALS;
    1034 F_GET_SEALS;
    1035 F_GET_RW_HINT, writes one::<u64>(arg);
    1036 F_SET_RW_HINT;
}

commands! {
    PRCTL(option, arg2, arg3, arg4, arg5) under u32::MAX:
    1 PR_SET_PDEATHSIG;
    2 PR_GET_PDEATHSIG, writes one::<c_int>(arg2);
    3 PR_GET_DUMPABLE;
    4 PR_SET_DUMPABLE;
    7 PR_GET_KEEPCAPS;
    8 PR_SET_KEEPCAPS;
    13 PR_GET_TIMING;
    14 PR_SET_TIMING;
    15 PR_SET_NAME;
    16 PR_GET_NAME, writes one::<[u8; TASK_COMM_LEN]>(arg2);
    21 PR_GET_SECCOMP;
    23 PR_CAPBSET_READ;
    24 PR_CAPBSET_DROP;
    25 PR_GET_TSC, writes one::<c_int>(arg2);
    27 PR_GET_SECUREBITS;
    28 PR_SET_SECUREBITS;
    29 PR_SET_TIMERSLACK;
    30 PR_GET_TIMERSLACK;
    33 PR_MCE_KILL;
    34 PR_MCE_KILL_GET;
    36 PR_SET_CHILD_SUBREAPER;
    37 PR_GET_CHILD_SUBREAPER, writes one::<c_int>(arg2);
    38 PR_SET_NO_NEW_PRIVS;
    39 PR_GET_NO_NEW_PRIVS;
    40 PR_GET_TID_ADDRESS, writes one::<u64>(arg2);
    41 PR_SET_THP_DISABLE;
    42 PR_GET_THP_DISABLE;
    47 PR_CAP_AMBIENT;
    52 PR_GET_SPECULATION_CTRL;
    53 PR_SET_SPECULATION_CTRL;
    0x53564d41 PR_SET_VMA;
    0x59616d61 PR_SET_PTRACER;
}

commands! {
    ARCH_PRCTL(code, addr) under u32::MAX:
    0x1001 ARCH_SET_GS;
    0x1002 ARCH_SET_FS;
    0x1003 ARCH_GET_FS, writes one::<u64>(addr);
    0x1004 ARCH_GET_GS, writes one::<u64>(addr);
    0x1011 ARCH_GET_CPUID;
}

commands! {
    FUTEX(uaddr, op, value, timeout, uaddr2, value3) under libc::FUTEX_CMD_MASK:
    0 FUTEX_WAIT;
    1 FUTEX_WAKE;
    3 FUTEX_REQUEUE;
    4 FUTEX_CMP_REQUEUE;
    5 FUTEX_WAKE_OP, writes one::<u32>(uaddr2);
    6 FUTEX_LOCK_PI, writes one::<u32>(uaddr);
    7 FUTEX_UNLOCK_PI, writes one::<u32>(uaddr);
    8 FUTEX_TRYLOCK_PI, writes one::<u32>(uaddr);
    9 FUTEX_WAIT_BITSET;
    10 FUTEX_WAKE_BITSET;
    11 FUTEX_WAIT_REQUEUE_PI, writes one::<u32>(uaddr2);
    12 FUTEX_CMP_REQUEUE_PI, writes one::<u32>(uaddr2);
    13 FUTEX_LOCK_PI2, writes one::<u32>(uaddr);
}

commands! {
    SHMCTL(id, command, buf) under IPC_COMMAND_MASK:
    0 IPC_RMID;
    1 IPC_SET;
    2 IPC_STAT, writes one::<shmid_ds>(buf);
    3 IPC_INFO, writes one::<ShmLimits>(buf);
    11 SHM_LOCK;
    12 SHM_UNLOCK;
    13 SHM_STAT, writes one::<shmid_ds>(buf);
    14 SHM_INFO, writes one::<ShmUsage>(buf);
    15 SHM_STAT_ANY, writes one::<shmid_ds>(buf);
}

commands! {
    SEMCTL(id, number, command, arg) under IPC_COMMAND_MASK:
    0 IPC_RMID;
    1 IPC_SET;
    2 IPC_STAT, writes one::<semid_ds>(arg);
    3 IPC_INFO, writes one::<seminfo>(arg);
    11 GETPID;
    12 GETVAL;
    13 GETALL, writes one::<[u16; SEMMSL]>(arg);
    14 GETNCNT;
    15 GETZCNT;
    16 SETVAL;
    17 SETALL;
    18 SEM_STAT, writes one::<semid_ds>(arg);
    19 SEM_INFO, writes one::<seminfo>(arg);
    20 SEM_STAT_ANY, writes one::<semid_ds>(arg);
}

commands! {
    MSGCTL(id, command, buf) under IPC_COMMAND_MASK:
    0 IPC_RMID;
    1 IPC_SET;
    2 IPC_STAT, writes one::<msqid_ds>(buf);
    3 IPC_INFO, writes one::<msginfo>(buf);
    11 MSG_STAT, writes one::<msqid_ds>(buf);
    12 MSG_INFO, writes one::<msginfo>(buf);
    13 MSG_STAT_ANY, writes one::<msqid_ds>(buf);
}
