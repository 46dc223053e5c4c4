//! Snappy in both of Kafka's forms: one raw block, or blocks in the xerial library's framing.

use super::{ReadError, room};

/// The magic number, then the version and the oldest compatible version.
pub const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's densest element turns 3 bytes into 64.
const MAX_RATIO: usize = 22;

pub struct Blocks<'a> {
    input: &'a [u8],
    framed: bool,
}

impl<'a> Blocks<'a> {
    pub fn open(body: &'a [u8]) -> Self {
        match body.split_at_checked(XERIAL_HEADER.len()) {
            Some((header, input)) if header.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) => {
                Self {
                    input,
                    framed: true,
                }
            }
            _ => Self {
                input: body,
                framed: false,
            },
        }
    }

    /// Inflates the next block into `buffer` and returns its size, or `None` at the end. A block
    /// larger than `max_bytes` is only measured.
    pub fn next(
        &mut self,
        buffer: &mut Vec<u8>,
        max_bytes: usize,
    ) -> Result<Option<usize>, ReadError> {
        if self.input.is_empty() {
            return Ok(None);
        }
        let block = self.split_block().ok_or(ReadError::Damaged)?;
        let size = snap::raw::decompress_len(block).map_err(|_| ReadError::Damaged)?;
        if size > block.len() * MAX_RATIO {
            return Err(ReadError::Damaged);
        }
        if size <= max_bytes {
            snap::raw::Decoder::new()
                .decompress(block, room(buffer, size))
                .map_err(|_| ReadError::Damaged)?;
        }
        Ok(Some(size))
    }

    fn split_block(&mut self) -> Option<&'a [u8]> {
        if !self.framed {
            return Some(std::mem::take(&mut self.input));
        }
        let (length, rest) = self.input.split_first_chunk()?;
        self.input = rest;
        self.input.split_off(..u32::from_be_bytes(*length) as usize)
    }
}

/// Appends `plain` to `out` as framed blocks.
pub fn write_blocks(plain: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
    let mut encoder = snap::raw::Encoder::new();
    for block in plain.chunks(XERIAL_BLOCK_BYTES) {
        let start = out.len() + size_of::<u32>();
        out.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let size = encoder.compress(block, &mut out[start..])?;
        out[start - size_of::<u32>()..start].copy_from_slice(&(size as u32).to_be_bytes());
        out.truncate(start + size);
    }
    Ok(())
}
