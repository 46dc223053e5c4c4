//! Reads an LZ4 frame block by block.
//!
//! `lz4_flex`'s own frame reader clears a buffer of the frame's block size for each frame. Go
//! clients declare 4 MiB blocks, which would cost more than inflating a typical batch.

use std::hash::Hasher;

use lz4_flex::block::{DecompressError, decompress_into};
use twox_hash::XxHash32;

use super::{ReadError, room};

const MAGIC: u32 = 0x184d_2204;
/// Version 1, independent blocks and no dictionary: all that Java consumers can read.
const REQUIRED_FLAGS: u8 = 0x60;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const STORED_BLOCK: u32 = 1 << 31;

pub struct Blocks<'a> {
    input: &'a [u8],
    max_block_bytes: usize,
    block_checksums: bool,
    declared_bytes: Option<u64>,
    inflated_bytes: u64,
    content_hash: Option<XxHash32>,
}

impl<'a> Blocks<'a> {
    pub fn open(body: &'a [u8]) -> Option<Self> {
        let descriptor = body.strip_prefix(&MAGIC.to_le_bytes())?;
        let (&[flags, block_size], mut input) = descriptor.split_first_chunk()?;
        let optional_flags = BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM;
        if flags & !optional_flags != REQUIRED_FLAGS || block_size & !0x30 != 0x40 {
            return None;
        }
        let declared_bytes = match flags & CONTENT_SIZE {
            0 => None,
            _ => Some(u64::from_le_bytes(*input.split_off(..8)?.first_chunk()?)),
        };
        let hash = XxHash32::oneshot(0, &descriptor[..descriptor.len() - input.len()]);
        Some(Self {
            input: input.strip_prefix(&[(hash >> 8) as u8])?,
            max_block_bytes: 1 << (8 + 2 * (block_size >> 4)),
            block_checksums: flags & BLOCK_CHECKSUMS != 0,
            declared_bytes,
            inflated_bytes: 0,
            content_hash: (flags & CONTENT_CHECKSUM != 0).then(|| XxHash32::with_seed(0)),
        })
    }

    /// Inflates the next block into `buffer` and returns its size, or `None` at the end. For a
    /// block larger than `max_bytes` it returns only some size above that.
    pub fn next(
        &mut self,
        buffer: &mut Vec<u8>,
        max_bytes: usize,
    ) -> Result<Option<usize>, ReadError> {
        let word = self.word().ok_or(ReadError::Damaged)?;
        if word == 0 {
            return self.ends_well().then_some(None).ok_or(ReadError::Damaged);
        }
        let block = self.split_block(word).ok_or(ReadError::Damaged)?;
        let size = if word & STORED_BLOCK != 0 {
            room(buffer, block.len()).copy_from_slice(block);
            block.len()
        } else {
            match decompress_into(block, room(buffer, self.max_block_bytes.min(max_bytes))) {
                Ok(size) => size,
                Err(DecompressError::OutputTooSmall { .. }) if max_bytes < self.max_block_bytes => {
                    return Ok(Some(max_bytes + 1));
                }
                Err(_) => return Err(ReadError::Damaged),
            }
        };
        self.inflated_bytes += size as u64;
        if let Some(hash) = &mut self.content_hash {
            hash.write(&buffer[..size]);
        }
        Ok(Some(size))
    }

    fn split_block(&mut self, word: u32) -> Option<&'a [u8]> {
        let block = self.input.split_off(..(word & !STORED_BLOCK) as usize)?;
        let intact = !self.block_checksums || self.word()? == XxHash32::oneshot(0, block);
        (intact && block.len() <= self.max_block_bytes).then_some(block)
    }

    fn ends_well(&mut self) -> bool {
        let hash = self.content_hash.as_ref().map(XxHash32::finish_32);
        hash.is_none_or(|hash| self.word() == Some(hash))
            && self
                .declared_bytes
                .is_none_or(|bytes| bytes == self.inflated_bytes)
            && self.input.is_empty()
    }

    fn word(&mut self) -> Option<u32> {
        let (word, rest) = self.input.split_first_chunk()?;
        self.input = rest;
        Some(u32::from_le_bytes(*word))
    }
}
