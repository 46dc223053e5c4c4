//! Reads a segment's file from front to back, checking every batch.

use std::io;

use crate::runtime::disk::File;
use crate::wire::batch::{BatchHeader, HEADER_BYTES};

const READ_BYTES: usize = 1 << 20;

pub struct Scan<'a> {
    file: &'a dyn File,
    size: u64,
    /// Where the next batch starts.
    position: u64,
    /// The bytes from `position` on are `window[consumed..]`.
    window: Vec<u8>,
    consumed: usize,
}

impl<'a> Scan<'a> {
    pub fn new(file: &'a dyn File, position: u64) -> io::Result<Self> {
        Ok(Self {
            file,
            size: file.size()?,
            position,
            window: Vec::new(),
            consumed: 0,
        })
    }

    /// The next batch and its body. `None` at the end, or where bytes are not a sound batch.
    pub fn next_batch(&mut self) -> io::Result<Option<(BatchHeader, &[u8])>> {
        let Some(header) = self.peek(HEADER_BYTES, 4096)?.and_then(BatchHeader::read) else {
            return Ok(None);
        };
        let batch = self.peek(header.size(), READ_BYTES)?;
        if !batch.is_some_and(|batch| header.crc_matches(&batch[HEADER_BYTES..])) {
            return Ok(None);
        }
        self.position += header.size() as u64;
        self.consumed += header.size();
        let body = self.consumed + HEADER_BYTES - header.size()..self.consumed;
        Ok(Some((header, &self.window[body])))
    }

    fn peek(&mut self, size: usize, read_ahead: usize) -> io::Result<Option<&[u8]>> {
        let left = self.size.saturating_sub(self.position) as usize;
        if size <= left && self.window.len() - self.consumed < size {
            self.window.drain(..std::mem::take(&mut self.consumed));
            let kept = self.window.len();
            self.window.resize((size + read_ahead).min(left), 0);
            let read = self
                .file
                .read_at(&mut self.window[kept..], self.position + kept as u64)?;
            self.window.truncate(kept + read);
        }
        Ok(self.window[self.consumed..].get(..size))
    }
}
