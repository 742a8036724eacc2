//! Every syscall, declared once: how it is recorded, which memory it writes, and which it sends.
//!
//! `table.rs` has the rows, and this file their types. The recorder logs the memory that a row names, so replay needs
//! to know no syscall at all.

mod commands;
pub mod output;
pub mod scratch;
pub mod sent;
mod table;
pub mod written;

use output::Output;
use sent::Sent;
pub use table::TABLE;

/// The place of a syscall's argument, from 0.
pub type Arg = usize;

#[derive(Clone, Copy, Debug)]
pub struct Syscall {
    pub number: u32,
    pub name: &'static str,
    pub handling: Handling,
    pub sends: Sent,
    pub outputs: &'static [Output],
}

#[derive(Clone, Copy, Debug)]
pub enum Handling {
    /// The kernel does it, and the result is logged.
    Plain,
    /// Like `Plain`, but it never waits for another task, so the program can log it without a stop.
    Fast,
    /// Like `Fast`, if this argument is a descriptor that is known not to wait.
    FastOnFd(Arg),
    /// Fast. The new descriptor is known not to wait, unless it may lead to a device or to memory.
    FastOpen { path: Arg, flags: Arg },
    /// Plain, but what it writes depends on the command in this argument.
    ByCommand(Arg, &'static Commands),
    /// The recorder has code for it, and lets no other thread run until it returns.
    Own,
    /// It is answered with an error that programs fall back from.
    Fails(i32),
    /// It ends the recording, for this reason.
    Refused(&'static str),
}

/// The commands of a syscall such as `ioctl`.
#[derive(Debug)]
pub struct Commands {
    /// The bits of the argument that hold the command. The others are flags.
    mask: u32,
    rows: &'static [Command],
}

#[derive(Debug)]
pub struct Command {
    number: u32,
    name: &'static str,
    pub output: Option<Output>,
}

impl Commands {
    pub fn find(&self, argument: u64) -> Option<&Command> {
        self.rows.iter().find(|command| command.number == argument as u32 & self.mask)
    }
}

/// A syscall that may need no stop.
pub struct FastCall {
    pub syscall: Syscall,
    /// For `ioctl` and `fcntl`: the command that the second argument must hold for the call to be fast.
    pub command: Option<u32>,
}

/// Every syscall, and every command of one, that the fast path may make.
pub fn fast_calls() -> Vec<FastCall> {
    let mut calls = Vec::new();
    for &syscall in TABLE {
        match syscall.handling {
            Handling::Fast | Handling::FastOnFd(_) | Handling::FastOpen { .. } => {
                calls.push(FastCall { syscall, command: None });
            }
            Handling::ByCommand(_, commands) => {
                for command in commands.rows.iter().filter(|it| commands::FAST.contains(&it.name)) {
                    let syscall = Syscall {
                        handling: Handling::FastOnFd(0),
                        outputs: command.output.as_slice(),
                        ..syscall
                    };
                    calls.push(FastCall { syscall, command: Some(command.number) });
                }
            }
            _ => {}
        }
    }
    calls
}

pub fn lookup(number: u32) -> Option<&'static Syscall> {
    let index = TABLE.binary_search_by_key(&number, |row| row.number).ok()?;
    Some(&TABLE[index])
}

pub fn name(number: u32) -> String {
    match lookup(number) {
        Some(row) => row.name.to_owned(),
        None => format!("syscall {number}"),
    }
}

#[cfg(test)]
mod tests {
    use super::output::Extent;
    use super::*;

    #[test]
    fn every_syscall_in_the_kernel_headers_has_its_row() {
        let header = std::fs::read_to_string("/usr/include/x86_64-linux-gnu/asm/unistd_64.h").unwrap();
        let defined = header.lines().filter_map(|line| line.strip_prefix("#define __NR_")?.split_once(' '));
        let known: Vec<_> = defined.map(|(name, number)| (name, number.parse::<u32>().unwrap())).collect();
        assert!(known.len() > 300 && TABLE.is_sorted_by_key(|row| row.number));
        // A syscall that is newer than the table is answered with `ENOSYS`.
        let newest = TABLE[TABLE.len() - 1].number;
        for (expected, number) in known.into_iter().filter(|(_, number)| *number <= newest) {
            assert_eq!(name(number), expected);
        }
    }

    #[test]
    fn commands_have_the_numbers_of_the_kernel_headers() {
        /// Debian 12's headers lack these.
        const NEWER: [&str; 2] = ["F_DUPFD_QUERY", "F_CREATED_QUERY"];
        let headers = "asm/termios.h asm/prctl.h linux/fcntl.h linux/fiemap.h linux/fs.h linux/futex.h linux/kd.h
            linux/msg.h linux/mtio.h linux/nsfs.h linux/prctl.h linux/random.h linux/sem.h linux/shm.h linux/sockios.h";
        let mut claims = Vec::new();
        for row in TABLE {
            if let Handling::ByCommand(_, commands) = row.handling {
                let rows = commands.rows.iter().filter(|it| !NEWER.contains(&it.name));
                claims.extend(rows.map(|it| format!("{} == {}", it.name, it.number)));
            }
        }
        crate::sys::abi::assert_in_c(&headers.split_whitespace().collect::<Vec<_>>(), &claims);
    }

    #[test]
    fn fast_rows_write_only_what_the_fast_path_can_copy() {
        for output in fast_calls().into_iter().flat_map(|call| call.syscall.outputs) {
            let fits =
                matches!(output.extent, Extent::Fixed { bytes: ..=512 } | Extent::Returned { item: 1, .. });
            assert!(fits, "{output:?}");
        }
    }

    #[test]
    fn the_manual_lists_what_is_not_recorded() {
        let mut groups = std::collections::BTreeMap::<String, Vec<&str>>::new();
        for row in TABLE {
            let answer = match row.handling {
                Handling::Fails(error) => format!("Fails with `{:?}`", nix::errno::Errno::from_raw(error)),
                Handling::Refused(_) => "Ends the recording".into(),
                _ => continue,
            };
            groups.entry(answer).or_default().push(row.name);
        }
        let rows: String =
            groups.iter().map(|(answer, names)| format!("| {answer} | {} |\n", names.join(", "))).collect();
        assert!(include_str!("../../../docs/host.md").contains(&rows), "docs/host.md should hold:\n{rows}");
    }
}
