//! Reads the limits on memory that a container or a scheduler has put on this process.

use std::fs::read_to_string;
use std::path::Path;

/// One version of the kernel's interface.
struct Hierarchy {
    /// What precedes the group's path in its line of `/proc/self/cgroup`.
    label: &'static str,
    mount: &'static str,
    limit_file: &'static str,
    /// The line of `memory.stat` with the memory in use, but for the cache of files, which the kernel can take back.
    used_field: &'static str,
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy { label: "0::/", mount: "", limit_file: "memory.max", used_field: "anon " },
    Hierarchy {
        label: ":memory:/",
        mount: "memory",
        limit_file: "memory.limit_in_bytes",
        used_field: "total_rss ",
    },
];

/// The least that any of this process's groups may still take. `u64::MAX` if none has a limit.
pub fn memory_left() -> u64 {
    left_in(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").unwrap_or_default())
}

fn left_in(root: &Path, memberships: &str) -> u64 {
    let mut least = u64::MAX;
    for hierarchy in &HIERARCHIES {
        let Some((_, group)) = memberships.lines().find_map(|line| line.split_once(hierarchy.label)) else {
            continue;
        };
        for group in Path::new(group).ancestors() {
            let left = hierarchy.left(&root.join(hierarchy.mount).join(group));
            least = least.min(left.unwrap_or(u64::MAX));
        }
    }
    least
}

impl Hierarchy {
    /// `None` if the group has no limit.
    fn left(&self, folder: &Path) -> Option<u64> {
        let limit: u64 = read_to_string(folder.join(self.limit_file)).ok()?.trim().parse().ok()?;
        let statistics = read_to_string(folder.join("memory.stat")).unwrap_or_default();
        let used = statistics.lines().find_map(|line| line.strip_prefix(self.used_field)?.parse().ok());
        Some(limit.saturating_sub(used.unwrap_or(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_of_an_outer_group_counts() {
        let root = tempfile::tempdir().unwrap();
        let job = root.path().join("job");
        std::fs::create_dir_all(job.join("step")).unwrap();
        for (name, text) in
            [("step/memory.max", "max\n"), ("memory.max", "900\n"), ("memory.stat", "anon 200\nfile 600\n")]
        {
            std::fs::write(job.join(name), text).unwrap();
        }
        assert_eq!(left_in(root.path(), "0::/job/step\n"), 700);
        assert_eq!(left_in(root.path(), "0::/\n"), u64::MAX);
    }
}
