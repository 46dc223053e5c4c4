//! Presents a batch's body as a series of windows of plain bytes, whatever its codec.

use flate2::{Decompress, FlushDecompress, Status};
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::{ReadError, lz4, room, snappy};
use crate::types::Codec;

/// The window of gzip and zstd. Snappy and LZ4 yield a block at a time.
const WINDOW_BYTES: usize = 256 << 10;
/// LZ4's largest block. Only a raw snappy block needs more, and that memory is given back.
const KEPT_BUFFER_BYTES: usize = 4 << 20;
/// Enough for the 8 MiB of history that zstd uses up to level 19.
const KEPT_ZSTD_BYTES: usize = 10 << 20;
/// Higher levels declare up to 128 MiB of history even for a small batch. It is touched only as
/// output is produced, so such a frame is allowed, but only this much output.
const LONG_HISTORY_LIMIT_BYTES: usize = 16 << 20;

/// What is reused from batch to batch. It allocates on first use.
#[derive(Default)]
pub struct Inflater {
    buffer: Vec<u8>,
    zstd: Option<DCtx<'static>>,
}

impl Inflater {
    /// Reading fails once a compressed `body` has yielded more than `limit_bytes`.
    #[inline]
    pub fn open<'a>(
        &'a mut self,
        codec: Codec,
        body: &'a [u8],
        limit_bytes: usize,
    ) -> Result<Inflating<'a>, ReadError> {
        let decoder = match codec {
            Codec::None => Decoder::Finished,
            // A reset would take flate2's context out of gzip mode, so it cannot be reused.
            Codec::Gzip => Decoder::Gzip(Box::new(Decompress::new_gzip(15)), body),
            Codec::Snappy => Decoder::Snappy(snappy::Blocks::open(body)),
            Codec::Lz4 => Decoder::Lz4(lz4::Blocks::open(body).ok_or(ReadError::Damaged)?),
            Codec::Zstd => {
                let context = self.zstd.get_or_insert_with(DCtx::create);
                context
                    .reset(ResetDirective::SessionOnly)
                    .map_err(|_| ReadError::Damaged)?;
                Decoder::Zstd(body)
            }
        };
        let plain = (codec == Codec::None).then_some(body);
        Ok(Inflating {
            reused: self,
            decoder,
            plain,
            start: 0,
            end: plain.map_or(0, <[u8]>::len),
            inflated_bytes: 0,
            limit_bytes,
            fault: ReadError::Malformed,
        })
    }
}

/// Each variant holds the input that it has yet to read.
enum Decoder<'a> {
    Gzip(Box<Decompress>, &'a [u8]),
    Snappy(snappy::Blocks<'a>),
    Lz4(lz4::Blocks<'a>),
    Zstd(&'a [u8]),
    Finished,
}

/// One body that is being read.
pub struct Inflating<'a> {
    reused: &'a mut Inflater,
    decoder: Decoder<'a>,
    /// An uncompressed body, which is its own single window.
    plain: Option<&'a [u8]>,
    /// The unread part of the window is `start..end`.
    start: usize,
    end: usize,
    inflated_bytes: usize,
    limit_bytes: usize,
    fault: ReadError,
}

impl Inflating<'_> {
    /// The unread part of the window, refilled if it is used up. Empty only at the end.
    #[inline]
    pub fn fill(&mut self) -> Result<&[u8], ReadError> {
        while self.start == self.end && !matches!(self.decoder, Decoder::Finished) {
            self.inflate_window()
                .inspect_err(|&fault| self.fault = fault)?;
        }
        Ok(&self.plain.unwrap_or(&self.reused.buffer)[self.start..self.end])
    }

    /// Marks the next `bytes` of the window as read, and returns them.
    #[inline]
    pub fn consume(&mut self, bytes: usize) -> &[u8] {
        self.start += bytes;
        &self.plain.unwrap_or(&self.reused.buffer)[self.start - bytes..self.start]
    }

    pub fn byte(&mut self) -> Option<u8> {
        let byte = *self.fill().ok()?.first()?;
        self.start += 1;
        Some(byte)
    }

    /// Hands the next `bytes` to `sink`, in as many pieces as they span windows.
    pub fn copy(
        &mut self,
        mut bytes: usize,
        mut sink: impl FnMut(&[u8]) -> Option<()>,
    ) -> Option<()> {
        while bytes > 0 {
            let piece = self.fill().ok()?.len().min(bytes);
            if piece == 0 {
                return None;
            }
            sink(self.consume(piece))?;
            bytes -= piece;
        }
        Some(())
    }

    /// Why a read gave `None`.
    pub fn fault(&self) -> ReadError {
        self.fault
    }

    /// Checks that nothing is left, which also makes the codec check its trailer.
    #[inline]
    pub fn expect_end(&mut self) -> Result<(), ReadError> {
        self.fill()?
            .is_empty()
            .then_some(())
            .ok_or(ReadError::Malformed)
    }

    pub fn inflated_bytes(&self) -> usize {
        self.inflated_bytes
    }

    fn inflate_window(&mut self) -> Result<(), ReadError> {
        let Inflater { buffer, zstd } = &mut *self.reused;
        let max_bytes = self.limit_bytes.saturating_sub(self.inflated_bytes);
        // One byte more than the limit tells a body that just fits from one that does not.
        let window_bytes = WINDOW_BYTES.min(max_bytes.saturating_add(1));
        let block = |size: Option<usize>| (size.unwrap_or(0), size.is_none());
        let (size, finished) = match &mut self.decoder {
            Decoder::Gzip(context, input) => {
                inflate_gzip(context, input, room(buffer, window_bytes))?
            }
            Decoder::Snappy(blocks) => block(blocks.next(buffer, max_bytes)?),
            Decoder::Lz4(blocks) => block(blocks.next(buffer, max_bytes)?),
            Decoder::Zstd(input) => {
                let context = zstd.as_mut().expect("made when the body was opened");
                let step = inflate_zstd(context, input, room(buffer, window_bytes))?;
                if context.sizeof() > KEPT_ZSTD_BYTES {
                    self.limit_bytes = self.limit_bytes.min(LONG_HISTORY_LIMIT_BYTES);
                }
                step
            }
            Decoder::Finished => (0, true),
        };
        self.inflated_bytes += size;
        if self.inflated_bytes > self.limit_bytes {
            return Err(ReadError::TooLarge {
                limit_bytes: self.limit_bytes,
            });
        }
        if finished {
            self.decoder = Decoder::Finished;
        }
        (self.start, self.end) = (0, size);
        Ok(())
    }
}

impl Drop for Inflating<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.plain.is_none() {
            self.reused
                .zstd
                .take_if(|context| context.sizeof() > KEPT_ZSTD_BYTES);
            if self.reused.buffer.len() > KEPT_BUFFER_BYTES {
                self.reused.buffer = Vec::new();
            }
        }
    }
}

/// Returns the bytes written and whether they were the last.
fn inflate_gzip(
    context: &mut Decompress,
    input: &mut &[u8],
    out: &mut [u8],
) -> Result<(usize, bool), ReadError> {
    let (read_before, written_before) = (context.total_in(), context.total_out());
    let status = context.decompress(input, out, FlushDecompress::None);
    *input = &input[(context.total_in() - read_before) as usize..];
    let written = (context.total_out() - written_before) as usize;
    match status {
        // librdkafka reads no further than the first member of a gzip stream.
        Ok(Status::StreamEnd) if input.is_empty() => Ok((written, true)),
        Ok(Status::Ok | Status::BufError) if written > 0 => Ok((written, false)),
        _ => Err(ReadError::Damaged),
    }
}

/// Returns the bytes written and whether they were the last.
fn inflate_zstd(
    context: &mut DCtx<'_>,
    input: &mut &[u8],
    out: &mut [u8],
) -> Result<(usize, bool), ReadError> {
    let (mut source, mut target) = (InBuffer::around(input), OutBuffer::around(out));
    let status = context.decompress_stream(&mut target, &mut source);
    let (read, written) = (source.pos(), target.pos());
    *input = &input[read..];
    match status {
        Ok(0) => Ok((written, input.is_empty())),
        Ok(_) if read + written > 0 => Ok((written, false)),
        _ => Err(ReadError::Damaged),
    }
}
