//! Describes the machine that a run was made on.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// Not every architecture names it.
    pub cpu_model: Option<String>,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub kernel: String,
    /// The type of the one under the broker's data, such as `ext4` or `tmpfs`.
    pub file_system: Option<String>,
}

impl Hardware {
    /// This machine. `data_dir` is the broker's, if that is known and exists.
    pub fn detect(data_dir: Option<&Path>) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let cpus = read("/proc/cpuinfo");
        let memory = rustix::system::sysinfo();
        let names = rustix::system::uname();
        Self {
            cpu_model: fields(&cpus, "model name").next().map(String::from),
            cpus: fields(&cpus, "processor").count(),
            memory_bytes: memory.totalram * u64::from(memory.mem_unit),
            kernel: format!("Linux {}", names.release().to_string_lossy()),
            file_system: data_dir
                .and_then(|directory| directory.canonicalize().ok())
                .and_then(|directory| file_system(&read("/proc/self/mounts"), &directory)),
        }
    }
}

fn fields<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .filter(move |(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

/// The deepest mount above `directory` counts, and the latest among equals.
fn file_system(mounts: &str, directory: &Path) -> Option<String> {
    mounts
        .lines()
        .filter_map(|line| {
            let mut columns = line.split(' ').skip(1);
            Some((columns.next()?.replace(r"\040", " "), columns.next()?))
        })
        .filter(|(mount_point, _)| directory.starts_with(mount_point))
        .max_by_key(|(mount_point, _)| mount_point.len())
        .map(|(_, kind)| kind.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mount_that_covers_a_directory_names_its_file_system() {
        let mounts = "a / ext4 rw\nb /my\\040data btrfs rw\nc /my\\040data xfs rw\nd /my tmpfs rw";
        let under = |path: &str| file_system(mounts, Path::new(path));
        assert_eq!(under("/my data/x").as_deref(), Some("xfs"));
        assert_eq!(under("/my").as_deref(), Some("tmpfs"));
        assert_eq!(under("/mystery").as_deref(), Some("ext4"));
    }

    #[test]
    fn this_machine_is_described() {
        let hardware = Hardware::detect(Some(Path::new("/proc")));
        assert_eq!(hardware.file_system.as_deref(), Some("proc"));
        assert!(hardware.cpus > 0 && hardware.memory_bytes > 1 << 20);
    }
}
