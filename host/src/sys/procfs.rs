//! What `/proc` says of a thread. The formats are those of proc(5).

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::layout::USER_END;

/// A file of `name: value` lines, such as `status`.
pub struct Fields(String);

impl Fields {
    /// `file` is relative to the thread's folder.
    pub fn read(tid: i32, file: &str) -> io::Result<Self> {
        let bytes = fs::read(format!("/proc/{tid}/{file}"))?;
        Ok(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace()
    }

    pub fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(self.words(name).next()?, radix).ok()
    }

    /// From `status`: the thread's id in each of its pid namespaces, the supervisor's first.
    pub fn namespace_ids(&self) -> Vec<i32> {
        self.words("NSpid").filter_map(|id| id.parse().ok()).collect()
    }

    /// From `status`: whether the process is the first of a pid namespace below the supervisor's.
    pub fn is_namespace_init(&self) -> bool {
        self.words("NStgid").skip(1).last() == Some("1")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunState {
    /// In a wait that a signal can end.
    Sleeping,
    Zombie,
    Other,
}

/// `None` if there is no such thread.
pub fn run_state(tid: i32) -> Option<RunState> {
    let mut line = [0; 64];
    let len = File::open(format!("/proc/{tid}/task/{tid}/stat")).ok()?.read(&mut line).ok()?;
    let name_end = line.iter().rposition(|&byte| byte == b')')?;
    Some(match line[..len].get(name_end + 2)? {
        b'S' => RunState::Sleeping,
        b'Z' => RunState::Zombie,
        _ => RunState::Other,
    })
}

/// The status that `waitpid` will give for a thread that is exiting.
pub fn exit_status(tid: i32) -> Option<i32> {
    const EXIT_CODE_FIELD: usize = 52;
    const FIRST_FIELD_AFTER_NAME: usize = 3;
    let line = Fields::read(tid, "stat").ok()?.0;
    let (_, rest) = line.rsplit_once(')')?;
    rest.split_whitespace().nth(EXIT_CODE_FIELD - FIRST_FIELD_AFTER_NAME)?.parse().ok()
}

pub fn thread_name(tid: i32) -> Vec<u8> {
    let mut line = fs::read(format!("/proc/{tid}/comm")).unwrap_or_default();
    line.pop();
    line
}

/// Every process that the supervisor can see.
pub fn processes() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// One line of `maps`: what the kernel keeps as one virtual memory area.
pub struct Area {
    pub range: Range<u64>,
    pub prot: i32,
    pub offset: u64,
    pub shared: bool,
    pub inode: u64,
    pub path: PathBuf,
}

impl Area {
    pub fn maps_the_same_as(&self, other: &Area) -> bool {
        let is_anonymous = self.path.as_os_str().is_empty();
        self.prot == other.prot
            && self.shared == other.shared
            && self.inode == other.inode
            && self.path == other.path
            && (is_anonymous || self.offset == other.offset)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        let access = text()?;
        let offset = hex(text()?)?;
        let _device = text()?;
        let inode = text()?.parse().ok()?;
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        let mut prot = libc::PROT_NONE;
        for (letter, bit) in [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)] {
            if access.contains(letter) {
                prot |= bit;
            }
        }
        Some(Self { range: hex(start)?..hex(end)?, prot, offset, shared: access.ends_with('s'), inode, path })
    }
}

pub fn areas(tid: i32) -> io::Result<Vec<Area>> {
    let maps = fs::read(format!("/proc/{tid}/maps"))?;
    let all = maps.split(|&byte| byte == b'\n').filter_map(Area::parse);
    Ok(all.filter(|area| area.range.end <= USER_END).collect())
}

/// The areas, each cut down to its part in `range`.
pub fn areas_within(tid: i32, range: &Range<u64>) -> io::Result<Vec<Area>> {
    let mut found = areas(tid)?;
    for area in &mut found {
        area.offset += range.start.saturating_sub(area.range.start);
        area.range = area.range.start.max(range.start)..area.range.end.min(range.end);
    }
    found.retain(|area| !area.range.is_empty());
    Ok(found)
}

/// The areas that have pages of the process's own, in memory or swapped out.
pub fn areas_with_private_pages(tid: i32) -> io::Result<Vec<Range<u64>>> {
    let mut areas = Vec::new();
    let mut range = None;
    for line in Fields::read(tid, "smaps")?.0.lines() {
        if let Some(area) = Area::parse(line.as_bytes()) {
            range = Some(area.range);
        } else if let Some(("Anonymous" | "Swap" | "Private_Hugetlb" | "Shared_Hugetlb", size)) =
            line.split_once(':')
            && size.trim() != "0 kB"
        {
            areas.extend(range.take());
        }
    }
    // Every process has a stack, unless it has just died.
    if areas.is_empty() { Err(io::Error::from_raw_os_error(libc::ESRCH)) } else { Ok(areas) }
}

/// The bytes that this machine can give out without swapping.
pub fn available_memory() -> u64 {
    let info = Fields(fs::read_to_string("/proc/meminfo").unwrap_or_default());
    info.number("MemAvailable", 10).unwrap_or(0) * 1024
}

/// The areas that a child of `fork` does not get as they are.
#[derive(Default)]
pub struct ForkAdvice {
    /// By `MADV_DONTFORK`.
    pub left_out: Vec<Range<u64>>,
    /// By `MADV_WIPEONFORK`.
    pub wiped: Vec<Range<u64>>,
}

pub fn fork_advice(tid: i32) -> io::Result<ForkAdvice> {
    let mut advice = ForkAdvice::default();
    let mut range = 0..0;
    for line in Fields::read(tid, "smaps")?.0.lines() {
        if let Some(area) = Area::parse(line.as_bytes()) {
            range = area.range;
        } else if let Some(flags) = line.strip_prefix("VmFlags:") {
            if flags.contains(" dc") {
                advice.left_out.push(range.clone());
            } else if flags.contains(" wf") {
                advice.wiped.push(range.clone());
            }
        }
    }
    Ok(advice)
}
