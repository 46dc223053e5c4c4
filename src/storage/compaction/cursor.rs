//! Reads the batches of consecutive sealed segments.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::runtime::disk::{Access, FileSystem};
use crate::storage::damage;
use crate::storage::layout::{SEGMENT, segment_file};
use crate::storage::scan::Scan;
use crate::storage::segment::Summary;
use crate::wire::batch::BatchHeader;

pub struct Cursor {
    directory: Arc<Path>,
    segments: VecDeque<Summary>,
    /// Of the first segment.
    scan: Option<Scan>,
}

pub struct Batch<'a> {
    pub header: BatchHeader,
    pub body: &'a [u8],
    pub segment: &'a Summary,
}

impl Cursor {
    pub fn new(directory: Arc<Path>, segments: Vec<Summary>) -> Self {
        Self {
            directory,
            segments: segments.into(),
            scan: None,
        }
    }

    pub fn next_batch(&mut self, files: &dyn FileSystem) -> io::Result<Option<Batch<'_>>> {
        let is_finished = |scan: &mut Scan| scan.position() == self.segments[0].size;
        if self.scan.take_if(is_finished).is_some() {
            self.segments.pop_front();
        }
        let Some(segment) = self.segments.front() else {
            return Ok(None);
        };
        let path = || segment_file(&self.directory, segment.base_offset, SEGMENT);
        // Direct reads leave the page cache to consumers.
        let open = || Scan::new(files.open(&path(), Access::ReadDirect)?, 0);
        let scan = self.scan.take().map_or_else(open, Ok)?;
        let position = scan.position();
        let batch = self.scan.insert(scan).next_batch()?;
        let (header, body) =
            batch.ok_or_else(|| damage(&path(), position, "no sound batch starts here"))?;
        Ok(Some(Batch {
            header,
            body,
            segment,
        }))
    }
}
