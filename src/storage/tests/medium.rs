//! What a simulated file system holds now, and what of it is sure to outlast a power cut.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;

use crate::runtime::disk::BLOCK_BYTES;

const BLOCK: usize = BLOCK_BYTES as usize;
const SECTOR: usize = 512;

/// Numbers a file or a directory.
pub type Inode = usize;
/// A directory, and a name in it.
pub type Name = (Inode, String);
/// Changes of names that last together or not at all.
type Change = Vec<(Name, Option<Inode>)>;

#[derive(Clone, Default)]
pub struct Names {
    pub current: BTreeMap<Name, Inode>,
    durable: BTreeMap<Name, Inode>,
    unflushed: Vec<Change>,
}

fn apply(names: &mut BTreeMap<Name, Inode>, change: &Change) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

impl Names {
    pub fn change(&mut self, change: Change) {
        apply(&mut self.current, &change);
        self.unflushed.push(change);
    }

    /// A rename between directories takes earlier changes of its other name along.
    pub fn flush(&mut self, directory: Inode) {
        let mut reached = BTreeSet::new();
        let mut flushed = Vec::new();
        for index in (0..self.unflushed.len()).rev() {
            let mut names = self.unflushed[index].iter().map(|(name, _)| name);
            if names.any(|name| name.0 == directory || reached.contains(name)) {
                let change = self.unflushed.remove(index);
                reached.extend(change.iter().map(|(name, _)| name.clone()));
                flushed.push(change);
            }
        }
        for change in flushed.iter().rev() {
            apply(&mut self.durable, change);
        }
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        for change in self.unflushed.drain(..).filter(|_| rng.bool()) {
            apply(&mut self.durable, &change);
        }
        self.current = self.durable.clone();
    }
}

#[derive(Clone, Default)]
pub struct Contents {
    pub current: Vec<u8>,
    durable: Vec<u8>,
    /// Blocks that are not flushed, and whether a write, not a change of size, made them so.
    unflushed: BTreeMap<usize, bool>,
}

/// [`Vec::resize`] goes byte by byte in a debug build.
fn resize(bytes: &mut Vec<u8>, size: usize) {
    bytes.truncate(size);
    bytes.extend_from_slice(&vec![0; size - bytes.len()]);
}

fn blocks(range: Range<usize>) -> Range<usize> {
    range.start / BLOCK..range.end.div_ceil(BLOCK)
}

impl Contents {
    pub fn write(&mut self, bytes: &[u8], position: usize) {
        let range = position..position + bytes.len();
        self.set_size(self.current.len().max(range.end));
        self.current[range.clone()].copy_from_slice(bytes);
        self.unflushed.extend(blocks(range).map(|it| (it, true)));
    }

    pub fn set_size(&mut self, size: usize) {
        if size < self.current.len() {
            for block in blocks(size..self.current.len()) {
                self.unflushed.entry(block).or_default();
            }
        }
        resize(&mut self.current, size);
    }

    pub fn flush(&mut self) {
        resize(&mut self.durable, self.current.len());
        for block in std::mem::take(&mut self.unflushed).into_keys() {
            self.keep(block * BLOCK..(block + 1) * BLOCK);
        }
    }

    /// Flushes these blocks and enough of the size to reach them, and nothing else.
    pub fn flush_range(&mut self, range: Range<usize>) {
        let size = self.durable.len().max(range.end);
        resize(&mut self.durable, size);
        self.keep(range.clone());
        for block in blocks(range) {
            self.unflushed.remove(&block);
        }
    }

    fn keep(&mut self, range: Range<usize>) {
        let end = range.end.min(self.durable.len()).min(self.current.len());
        if range.start < end {
            self.durable[range.start..end].copy_from_slice(&self.current[range.start..end]);
        }
    }

    /// With `garbage`, a block that was being written may hold neither its old nor its new bytes.
    pub fn lose_power(&mut self, rng: &mut Rng, garbage: bool) {
        if rng.bool() {
            resize(&mut self.durable, self.current.len());
        }
        let (kept, torn) = rng.choice([(0, 0), (8, 0), (6, 1), (3, 3)]).unwrap();
        for (block, is_written) in std::mem::take(&mut self.unflushed) {
            let fate = rng.u8(..8);
            for start in (block * BLOCK..(block + 1) * BLOCK).step_by(SECTOR) {
                let is_torn = (kept..kept + torn).contains(&fate);
                if fate < kept || (is_torn && rng.bool()) {
                    self.keep(start..start + SECTOR);
                } else if is_torn && garbage && is_written && start < self.durable.len() {
                    let end = self.durable.len().min(start + SECTOR);
                    self.durable[start..end].fill(rng.u8(..));
                }
            }
        }
        self.current = self.durable.clone();
    }
}
