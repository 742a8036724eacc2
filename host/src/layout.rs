//! Where rewarp's own memory lies in the program: low enough for 32-bit absolute addresses.
//!
//! The *supervisor*, which is rewarp's own process, maps its own areas into the program: fixed routines, a *context*
//! that the two share, and the code cache. Translated code has these addresses built in. A thread stops for the
//! supervisor by making a syscall at the *doorbell*.

use std::ops::Range;

pub const PAGE: u64 = 4096;
pub const HUGE_PAGE: u64 = 2 << 20;
/// The end of the addresses that a program can map without asking for more.
pub const USER_END: u64 = 0x7fff_ffff_f000;

/// All the areas that this file lists. AddressSanitizer's shadow starts just above them.
pub const RESERVED: Range<u64> = STUBS..CACHE + CACHE_BYTES;

/// Fixed routines, private and executable.
pub const STUBS: u64 = 0x7000_0000;
pub const STUBS_BYTES: u64 = 0x1_0000;
/// A `syscall` instruction that stops the thread.
pub const DOORBELL: u64 = STUBS;
/// Where an indirect branch goes if its target has no translation.
pub const MISS: u64 = STUBS + 0x80;
/// The one `syscall` instruction that a recording lets pass unseen.
pub const UNTRACED: u64 = STUBS + 0xc0;
/// For each byte, its low three bits: the XSAVE components that every x86-64-v3 machine has.
pub const PORTABLE_COMPONENTS: u64 = STUBS + 0x400;
/// Holds the mask with which `pext` hashes the target of an indirect branch.
pub const HASH_MASK: u64 = STUBS + 0x500;
/// Room for the path of a file that the supervisor has the program open.
pub const PATH: u64 = STUBS + 0x100;
/// Tells whether an access touches a watched range.
pub const WATCH_CHECK: u64 = STUBS + 0x200;
/// Where a return goes if the return table is wrong or empty, and for the last tick of a budget.
pub const RETURN_MISS: u64 = STUBS + 0x520;
/// Completes a call whose target has no entry yet, and stops.
pub const LEAVE_BY_CALL: u64 = STUBS + 0x600;
/// Like [`LEAVE_BY_CALL`], for a single step, whose code does not last long enough to be returned to.
pub const STEP_BY_CALL: u64 = STUBS + 0x640;
/// Like [`LEAVE_BY_CALL`], for an indirect call.
pub const MISS_BY_CALL: u64 = STUBS + 0x660;
/// Saves the registers, and goes to [`BELL`].
pub const LEAVE: u64 = STUBS + 0x700;
/// Ways into [`LEAVE`] for code that has saved `rax`, or `rcx` too.
pub const LEAVE_RAX_SAVED: u64 = LEAVE + 7;
pub const LEAVE_BOTH_SAVED: u64 = LEAVE + 14;
/// Stops the thread as [`DOORBELL`] does. Then it loads the registers and goes on.
pub const BELL: u64 = STUBS + 0x800;
/// The routines that try `rdtsc` and `rdtscp` without stopping.
pub const FAST_RDTSC: u64 = STUBS + 0xa00;
pub const FAST_RDTSCP: u64 = STUBS + 0xd00;
/// The routine that tries to defer a call of the runtime, and the place where it goes if it cannot.
pub const FAST_TRAP: u64 = STUBS + 0x1000;
pub const DECLINE_TRAP: u64 = STUBS + 0x900;
/// The routine that tries a syscall without stopping.
pub const FAST_PATH: u64 = STUBS + 0x1600;

/// Shared with the supervisor. All threads of a process use the same, since one runs at a time.
pub const CONTEXT: u64 = STUBS + STUBS_BYTES;
pub const CONTEXT_BYTES: u64 = PERMITS.end - CONTEXT;
/// Ticks left until the thread stops, which fit in 32 bits.
pub const BUDGET: u64 = CONTEXT;
/// Which exit was taken.
pub const EXIT: u64 = CONTEXT + 0x08;
/// The number of the exit through [`MISS`], whose target is in `r10`.
pub const MISS_EXIT: u64 = 0;
/// Nonzero once the thread has come through [`LEAVE`].
pub const HAS_LEFT: u64 = CONTEXT + 0x10;
/// Nonzero if it may have changed a segment register or its base.
pub const SEGMENTS_CHANGED: u64 = CONTEXT + 0x18;
/// At a trap, the word to which `rsp` points.
pub const STACK_TOP: u64 = CONTEXT + 0x20;
/// Nonzero if a `pause` stops the thread.
pub const STOPS_SPINNING: u64 = CONTEXT + 0x28;
/// With more of [`BUFFER`] in use than this, a syscall takes the slow path.
pub const BUFFER_ROOM: u64 = CONTEXT + 0x30;
/// The general registers, by number.
pub const REGISTERS: u64 = CONTEXT + 0x80;
pub const SAVED_RAX: u64 = REGISTERS;
pub const SAVED_RCX: u64 = REGISTERS + 8;
pub const SAVED_RDX: u64 = REGISTERS + 2 * 8;
pub const SAVED_RSP: u64 = REGISTERS + 4 * 8;
pub const SAVED_RSI: u64 = REGISTERS + 6 * 8;
pub const SAVED_RDI: u64 = REGISTERS + 7 * 8;
pub const SAVED_R11: u64 = REGISTERS + 11 * 8;
/// The program's value of a register that one instruction's translation uses as a temporary.
pub const TEMPORARY: u64 = SAVED_RAX;
/// The address of the access being checked.
pub const ACCESS: u64 = CONTEXT + 0x38;
/// Where a fixed routine goes on.
pub const CONTINUE: u64 = CONTEXT + 0x40;
/// The program's address of the instruction on the fast path. After a deferred call, where the program goes on.
pub const FAST_PC: u64 = CONTEXT + 0x48;
/// The bytes of [`BUFFER`] in use.
pub const BUFFER_USED: u64 = CONTEXT + 0x50;
/// The most bytes that the access being checked touches.
pub const ACCESS_BYTES: u64 = CONTEXT + 0x58;
/// Whether the thread is to stop as soon as the syscall on the fast path is done: one of the three values below.
pub const STOP_AFTER_SYSCALL: u64 = CONTEXT + 0x60;
pub const STOP_NOT_WANTED: u64 = 0;
pub const STOP_WANTED: u64 = 1;
pub const STOP_TAKEN: u64 = 2;
/// The program's values of the registers that are stolen, with `rcx` first.
pub const SPILL_SLOTS: u64 = CONTEXT + 0x68;
/// In a replay, the ticks at which [`BUDGET`] runs out.
pub const BUDGET_END: u64 = CONTEXT + 0x100;
/// The stamp and the thread that a permit must have. With a stamp of 0 there are no permits.
pub const PERMIT_STAMP: u64 = CONTEXT + 0x108;
pub const PERMIT_TID: u64 = CONTEXT + 0x110;
/// Nonzero if the thread has stopped at a trap though a permit fits the call.
pub const WAS_PERMITTED: u64 = CONTEXT + 0x118;
/// Whether calls that return may be deferred now.
pub const DEFERRAL: u64 = CONTEXT + 0x120;
/// The addresses that the data of a deferred call must not hold.
pub const AVOIDED_START: u64 = CONTEXT + 0x128;
pub const AVOIDED_BYTES: u64 = CONTEXT + 0x130;
/// The process's count of page faults when it last tried to defer a call, and the count with which it may.
pub const FAULTS_SEEN: u64 = CONTEXT + 0x138;
pub const FAULTS_ALLOWED: u64 = CONTEXT + 0x140;
/// The start and end of each watched range, and then two zeros.
pub const WATCH_RANGES: u64 = CONTEXT + 0x400;
pub const WATCH_RANGES_LIMIT: usize = 64;
/// The top of a small stack for fixed routines.
pub const OWN_STACK: u64 = CONTEXT + 0x1000;
/// The first word on that stack.
pub const SAVED_FLAGS: u64 = OWN_STACK - 8;
/// A byte for each file descriptor: nonzero if it must stay off the fast path.
pub const SLOW_FDS: u64 = CONTEXT + 0x1000;
pub const SLOW_FDS_COUNT: usize = 1024;
/// Room for the output of a syscall that a routine makes for itself.
pub const OWN_OUTPUT: u64 = CONTEXT + 0x2000;
/// A byte for each value of an inode number's low bits: nonzero if writes to such a file must stay off the fast path.
pub const INODE_FILTER: u64 = CONTEXT + 0x8000;
pub const INODE_FILTER_BYTES: u64 = 0x8000;
/// A byte for each value of an address's low 16 bits: nonzero if an access there may be watched.
pub const WATCH_FILTER: u64 = CONTEXT + 0x1_0000;
/// For the low 16 bits of `rsp` before the last call there: the 32-bit address in the cache to which that returns.
pub const RETURN_TABLE: Range<u64> = CONTEXT + 0x2_0000..CONTEXT + 0x6_0020;
/// The fast path's log, or in a replay its queue of events.
pub const BUFFER: u64 = CONTEXT + 0x6_1000;
pub const BUFFER_BYTES: u64 = 1 << 20;
/// The 32-bit address of the first permit in each chain, and then the permits.
pub const PERMIT_BUCKETS: Range<u64> = BUFFER + BUFFER_BYTES..BUFFER + BUFFER_BYTES + 0x8000;
pub const PERMITS: Range<u64> = PERMIT_BUCKETS.end..SCRATCH.start;

/// Private memory for the scratch buffers of syscalls that may wait.
pub const SCRATCH: Range<u64> = 0x7020_0000..CACHE;

/// Translated code, which the program can only read and execute.
pub const CACHE: u64 = 0x7400_0000;
pub const CACHE_BYTES: u64 = 0x0b00_0000;
/// For each value of a 16-bit hash of the target, the first landing pad to try.
pub const BRANCH_TABLE: Range<u64> = CACHE..CACHE + 0x8_0000;
/// The second halves of indirect calls.
pub const CALL_STUBS: Range<u64> = BRANCH_TABLE.end..CACHE + 0xa_0000;
/// Code that is run once, for a single step.
pub const SINGLE_STEP: Range<u64> = CALL_STUBS.end..CACHE + 0x10_0000;
/// The translated blocks.
pub const HOT: Range<u64> = SINGLE_STEP.end..CACHE + 0x0800_0000;
/// Exits and constants.
pub const COLD: Range<u64> = HOT.end..CACHE + CACHE_BYTES;

/// The room that is kept free at the end of `HOT` and `COLD`. It is more than one region of translations can take.
pub const HEADROOM: u64 = 1 << 20;

/// As `orig_rax`, this makes the kernel skip a syscall.
pub const NO_SYSCALL: u64 = u64::MAX;

/// The descriptor of an anonymous mapping.
pub const NO_FD: u64 = u64::MAX;

pub const RDTSC: [u8; 2] = [0x0f, 0x31];
pub const RDTSCP: [u8; 3] = [0x0f, 0x01, 0xf9];

/// The `syscall` instruction, and its length.
pub const SYSCALL: [u8; 2] = [0x0f, 0x05];
pub const SYSCALL_BYTES: u64 = SYSCALL.len() as u64;

/// The `len` bytes from `at`, as far as there are addresses.
pub fn span(at: u64, len: u64) -> Range<u64> {
    at..at.saturating_add(len)
}

pub fn page_of(address: u64) -> u64 {
    address & !(PAGE - 1)
}

pub fn whole_pages(bytes: u64) -> u64 {
    page_of(bytes.saturating_add(PAGE - 1))
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}
