//! The kernel's structures that rewarp reads from a program, and those that the `libc` crate lacks.
//!
//! Fields have their C names, and a test checks each declaration against the system's headers. A name that starts with
//! an underscore is padding, or stands for fields that rewarp does not use.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

macro_rules! structures {
    ($($(#[$doc:meta])* $name:ident = $c_type:literal in $header:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type),* }
        )*

        #[test]
        fn the_structures_are_those_of_the_headers() {
            $(
                let mut claims = vec![format!("sizeof({}) == {}", $c_type, size_of::<$name>())];
                $(if !stringify!($field).starts_with('_') {
                    let field = stringify!($field);
                    let offset = std::mem::offset_of!($name, $field);
                    claims.push(format!("offsetof({}, {field}) == {offset}", $c_type));
                    claims.push(format!("sizeof((({} *)0)->{field}) == {}", $c_type, size_of::<$type>()));
                })*
                assert_in_c(&[$header], &claims);
            )*
        }
    };
}

structures! {
    IoVec = "struct iovec" in "sys/uio.h" { iov_base: u64, iov_len: u64 }

    MsgHdr = "struct msghdr" in "sys/socket.h" {
        msg_name: u64,
        msg_namelen: u32,
        _pad: u32,
        msg_iov: u64,
        msg_iovlen: u64,
        msg_control: u64,
        msg_controllen: u64,
        msg_flags: i32,
        _tail: u32,
    }

    MMsgHdr = "struct mmsghdr" in "sys/socket.h" { msg_hdr: MsgHdr, msg_len: u32, _pad: u32 }

    CMsgHdr = "struct cmsghdr" in "sys/socket.h" { cmsg_len: u64, cmsg_level: i32, cmsg_type: i32 }

    IfConf = "struct ifconf" in "net/if.h" { ifc_len: u32, _pad: u32, ifc_buf: u64 }

    CloneArgs = "struct clone_args" in "linux/sched.h" {
        flags: u64,
        pidfd: u64,
        child_tid: u64,
        parent_tid: u64,
        _rest: [u64; 7],
    }

    RobustListHead = "struct robust_list_head" in "linux/futex.h" {
        list: u64,
        futex_offset: u64,
        list_op_pending: u64,
    }

    /// `si_addr` means something only for a fault.
    SigInfo = "siginfo_t" in "signal.h" {
        si_signo: i32,
        si_errno: i32,
        si_code: i32,
        _pad: u32,
        si_addr: u64,
        _rest: [u64; 13],
    }

    /// The kernel's structure, whose layout differs from the C library's.
    SigAction = "struct sigaction" in "asm/signal.h" { sa_handler: u64, sa_flags: u64, sa_restorer: u64, sa_mask: u64 }

    AuxiliaryEntry = "Elf64_auxv_t" in "elf.h" { a_type: u64, a_un: u64 }

    /// What `fxsave64` stores.
    FpState = "struct _fpstate_64" in "asm/sigcontext.h" {
        cwd: u16,
        swd: u16,
        twd: u16,
        fop: u16,
        rip: u64,
        rdp: u64,
        mxcsr: u32,
        mxcsr_mask: u32,
        st_space: [[u8; 16]; 8],
        xmm_space: [[u8; 16]; 16],
        _reserved: [u32; 12],
        sw_reserved: SoftwareBytes,
    }

    /// What the kernel notes in the XSAVE area of a signal frame.
    SoftwareBytes = "struct _fpx_sw_bytes" in "asm/sigcontext.h" { magic1: u32, extended_size: u32, _rest: [u64; 5] }

    /// `xfeatures` has a bit for each component that is in use.
    XStateHeader = "struct _header" in "asm/sigcontext.h" { xfeatures: u64, _reserved: [u64; 7] }

    /// An XSAVE area in the standard layout, as far as x86-64-v3 has it.
    XState = "struct _xstate" in "asm/sigcontext.h" { fpstate: FpState, xstate_hdr: XStateHeader, ymmh: [u8; 256] }

    InotifyEvent = "struct inotify_event" in "sys/inotify.h" { wd: i32, mask: u32, cookie: u32, len: u32 }

    FileHandle = "struct file_handle" in "fcntl.h" { handle_bytes: u32, handle_type: i32 }

    Fiemap = "struct fiemap" in "linux/fiemap.h" { _head: [u32; 6], fm_extent_count: u32, _reserved: u32 }

    // Of these, only the size matters.
    FiemapExtent = "struct fiemap_extent" in "linux/fiemap.h" { _all: [u8; 56] }
    Termios = "struct termios" in "asm/termbits.h" { _all: [u8; 36] }
    Termio = "struct termio" in "asm/termios.h" { _all: [u8; 18] }
    TimeZone = "struct timezone" in "sys/time.h" { _all: [u8; 8] }
    FsXattr = "struct fsxattr" in "linux/fs.h" { _all: [u8; 28] }
    MtGet = "struct mtget" in "linux/mtio.h" { _all: [u8; 48] }
    OwnerEx = "struct f_owner_ex" in "fcntl.h" { _all: [u8; 8] }
    ShmLimits = "struct shminfo" in "sys/shm.h" { _all: [u8; 72] }
    ShmUsage = "struct shm_info" in "sys/shm.h" { _all: [u8; 48] }
    CapHeader = "struct __user_cap_header_struct" in "linux/capability.h" { _all: [u8; 8] }
    CapData = "struct __user_cap_data_struct" in "linux/capability.h" { _all: [u8; 12] }
}

impl SigInfo {
    /// The sender, for a signal that a process has sent. This field shares its place with `si_addr`.
    pub fn si_pid(&self) -> i32 {
        self.si_addr as i32
    }
}

/// Has the C compiler check each of `claims`.
#[cfg(test)]
pub fn assert_in_c(headers: &[&str], claims: &[String]) {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let mut text = String::from("#define _GNU_SOURCE\n#include <stddef.h>\n");
    for header in headers {
        text += &format!("#include <{header}>\n");
    }
    for claim in claims {
        text += &format!("_Static_assert({claim}, \"{claim}\");\n");
    }
    let mut gcc =
        Command::new("gcc").args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    gcc.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert!(gcc.wait().unwrap().success(), "the headers {headers:?} disagree");
}
