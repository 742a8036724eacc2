//! The seccomp filters, which decide at which syscalls a program stops.
//!
//! There is one for each way of running. A recording stops at all but those of the fast path, a replay at every one,
//! and live mode only where code is mapped.

use std::mem::offset_of;

use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_TRACE, seccomp_data, sock_filter};

use crate::layout::{SYSCALL_BYTES, UNTRACED};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// Loads 32 bits of `seccomp_data`.
fn load(offset: usize) -> sock_filter {
    sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: offset as u32 }
}

fn load_argument(place: usize) -> sock_filter {
    load(offset_of!(seccomp_data, args) + place * size_of::<u64>())
}

fn skip_unless_equal(value: u32, count: u8) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | libc::BPF_JEQ) as u16, jt: 0, jf: count, k: value }
}

fn skip_unless_set(bit: i32, count: u8) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | libc::BPF_JSET) as u16, jt: 0, jf: count, k: bit as u32 }
}

fn skip_if_set(bit: i32, count: u8) -> sock_filter {
    sock_filter { jt: count, ..skip_unless_set(bit, 0) }
}

fn answer(action: u32) -> sock_filter {
    sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: action }
}

pub fn stop_at_every_syscall() -> Vec<sock_filter> {
    vec![
        load(offset_of!(seccomp_data, arch)),
        skip_unless_equal(AUDIT_ARCH_X86_64, 1),
        answer(SECCOMP_RET_TRACE),
        answer(SECCOMP_RET_KILL_PROCESS),
    ]
}

pub fn stop_off_the_fast_path() -> Vec<sock_filter> {
    let pc = offset_of!(seccomp_data, instruction_pointer);
    vec![
        load(pc),
        skip_unless_equal((UNTRACED + SYSCALL_BYTES) as u32, 3),
        load(pc + size_of::<u32>()),
        skip_unless_equal(0, 1),
        answer(SECCOMP_RET_ALLOW),
        answer(SECCOMP_RET_TRACE),
    ]
}

pub fn stop_at_mapping_code() -> Vec<sock_filter> {
    const PROT: usize = 2;
    const FLAGS: usize = 3;
    vec![
        load(offset_of!(seccomp_data, nr)),
        skip_unless_equal(libc::SYS_mmap as u32, 5),
        load_argument(PROT),
        skip_unless_set(libc::PROT_EXEC, 3),
        load_argument(FLAGS),
        skip_if_set(libc::MAP_ANONYMOUS, 1),
        answer(SECCOMP_RET_TRACE),
        answer(SECCOMP_RET_ALLOW),
    ]
}
