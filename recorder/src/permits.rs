//! Turns a plugin's pattern into a permit for the host's recorder, with the values of the call that is being made.

use libc::user_regs_struct;
use rewarp_api::plugin::{Pattern, Place, Rule};
use rewarp_host::record::{Continuation, Copied, Permit, Program, Test};
use rewarp_schema::HostAddr;
use zerocopy::{FromBytes, IntoBytes};

/// `registers` are those with which the call began. `None` if the pattern names bytes that the call does not have.
pub fn permit_of(
    pattern: &Pattern,
    program: &dyn Program,
    registers: &user_regs_struct,
    outcome: Continuation,
) -> Option<Permit> {
    let &user_regs_struct { rdi, rsi, rdx, rcx, r8, r9, rsp, .. } = registers;
    let mut seen = [rdi, rsi, rdx, rcx, r8, r9, rsp].as_bytes().to_vec();
    let mut copies = pattern.copies.iter();
    let mut tests = Vec::new();
    for (&Place(place), rule) in &pattern.rules {
        // Only the copies that have rules are read, which saves a syscall for each of a kernel's arguments.
        while seen.len() <= place {
            let copy = copies.next()?;
            let (at, _) = u64::read_from_prefix(seen.get(copy.pointer.0..)?).ok()?;
            let start = seen.len();
            seen.resize(start + copy.len, 0);
            program.read(HostAddr(at), &mut seen[start..]).ok()?;
        }
        let (value, _) = u32::read_from_prefix(&seen[place..]).ok()?;
        let allowed = match rule {
            Rule::Same => value..=value,
            Rule::Within(allowed) => allowed.clone(),
        };
        tests.push(Test { place, allowed });
    }
    let copies =
        pattern.copies.iter().map(|it| Copied { pointer: it.pointer.0, len: it.len, is_scanned: it.is_data });
    Some(Permit { copies: copies.collect(), tests, outcome })
}
