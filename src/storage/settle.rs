//! Puts a log's files in the state that a snapshot describes, ready to be flushed.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::layout::{INDEX, SEGMENT, segment_file};
use super::segment::Summary;
use crate::runtime::disk::{Access, FileSystem};

/// Fewer index entries than this travel in the checkpoint and cost no flush of their own.
const MIN_SAVED_ENTRIES: usize = 64;

/// The paths that must be flushed before a checkpoint may count on them.
#[derive(Debug, Default)]
pub struct Unflushed(BTreeSet<PathBuf>);

impl Unflushed {
    pub fn add(&mut self, path: PathBuf) {
        self.0.insert(path);
    }

    /// For a file that may be new, in a partition's directory that may be new.
    pub fn add_with_names(&mut self, path: PathBuf) {
        self.0
            .extend(path.ancestors().take(3).map(Path::to_path_buf));
    }

    pub fn flush(self, files: &dyn FileSystem) -> io::Result<()> {
        files.flush(&Vec::from_iter(self.0))
    }
}

/// What to do to a segment whose bytes are all in its file.
#[derive(Clone, Copy, Debug)]
pub struct Settlement {
    /// No more will be appended.
    pub seal: bool,
    /// Cut off padding and reserved space.
    pub trim: bool,
    pub name_is_durable: bool,
}

impl Settlement {
    pub fn carry_out(
        self,
        files: &dyn FileSystem,
        directory: &Path,
        summary: &mut Summary,
        unflushed: &mut Unflushed,
    ) -> io::Result<()> {
        let path = segment_file(directory, summary.base_offset, SEGMENT);
        if self.trim {
            files.open(&path, Access::Write)?.set_size(summary.size)?;
        }
        if self.name_is_durable {
            unflushed.add(path)
        } else {
            unflushed.add_with_names(path)
        }
        if summary.index.unsaved() >= if self.seal { 1 } else { MIN_SAVED_ENTRIES } {
            let path = segment_file(directory, summary.base_offset, INDEX);
            summary.index.save(files, &path)?;
            // If a crash loses its name, recovery builds the index again.
            unflushed.add(path);
        }
        Ok(())
    }
}
