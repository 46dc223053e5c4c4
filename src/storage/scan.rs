//! Reads a segment's file from front to back, checking every batch.

use std::io;

use crate::runtime::disk::File;
use crate::wire::batch::{BatchHeader, HEADER_BYTES};

/// Small enough that a commit does not wait long behind a read of compaction's.
const READ_BYTES: usize = 64 << 10;

pub struct Scan {
    file: Box<dyn File>,
    size: u64,
    /// Where the next batch starts.
    position: u64,
    /// The bytes from `position` on are `window[consumed..]`.
    window: Vec<u8>,
    consumed: usize,
}

impl Scan {
    pub fn new(file: Box<dyn File>, position: u64) -> io::Result<Self> {
        Ok(Self {
            size: file.size()?,
            file,
            position,
            window: Vec::new(),
            consumed: 0,
        })
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next batch and its body. `None` at the end, or where bytes are not a sound batch.
    pub fn next_batch(&mut self) -> io::Result<Option<(BatchHeader, &[u8])>> {
        let Some(header) = self.peek(HEADER_BYTES)?.and_then(BatchHeader::read) else {
            return Ok(None);
        };
        let batch = self.peek(header.size())?;
        if !batch.is_some_and(|batch| header.crc_matches(&batch[HEADER_BYTES..])) {
            return Ok(None);
        }
        self.position += header.size() as u64;
        self.consumed += header.size();
        let body = self.consumed + HEADER_BYTES - header.size()..self.consumed;
        Ok(Some((header, &self.window[body])))
    }

    fn peek(&mut self, size: usize) -> io::Result<Option<&[u8]>> {
        let left = self.size.saturating_sub(self.position) as usize;
        if size <= left && self.window.len() - self.consumed < size {
            self.window.drain(..std::mem::take(&mut self.consumed));
            for at in (self.window.len()..size).step_by(READ_BYTES) {
                let start = self.position + at as u64;
                let end = start + READ_BYTES.min(left - at) as u64;
                self.window.append(&mut self.file.read_range(start..end)?);
            }
        }
        Ok(self.window[self.consumed..].get(..size))
    }
}
