//! Compresses the body of a batch as it is written.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use lz4::liblz4::BlockChecksum;
use lz4::{BlockMode, BlockSize, ContentChecksum};

use super::snappy;
use crate::types::Codec;
use crate::wire::batch::HEADER_BYTES;

/// How much plain data gathers before the codec runs. Most batches are compressed in one go.
const GATHER_BYTES: usize = 256 << 10;
const IN_MEMORY: &str = "compressing into memory cannot fail";

/// Yields a whole batch: room for the header, then the body.
pub struct Deflater {
    codec: Codec,
    level: i32,
    /// Room for the header, then what the codec has not yet seen.
    gathered: Vec<u8>,
    encoder: Option<Box<Encoder>>,
}

impl Deflater {
    /// Level 0 is the codec's default. Snappy has only one level.
    pub fn new(codec: Codec, level: i32) -> Self {
        Self {
            codec,
            level,
            gathered: vec![0; HEADER_BYTES],
            encoder: None,
        }
    }

    /// Where to append the next plain bytes.
    #[inline]
    pub fn plain(&mut self) -> &mut Vec<u8> {
        if self.gathered.len() >= GATHER_BYTES {
            self.compress_gathered(None);
        }
        &mut self.gathered
    }

    /// The finished batch will be at least this large.
    pub fn min_bytes(&self) -> usize {
        match &self.encoder {
            Some(encoder) => encoder.output().len(),
            None if self.codec == Codec::None => self.gathered.len(),
            None => HEADER_BYTES,
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.compress_gathered(Some(self.gathered.len() - HEADER_BYTES));
        match self.encoder {
            Some(encoder) => encoder.finish().expect(IN_MEMORY),
            None => self.gathered,
        }
    }

    fn compress_gathered(&mut self, total_bytes: Option<usize>) {
        if self.encoder.is_none() {
            let encoder = Encoder::new(self.codec, self.level, total_bytes);
            self.encoder = encoder.expect(IN_MEMORY).map(Box::new);
        }
        if let Some(encoder) = &mut self.encoder {
            encoder
                .write(&self.gathered[HEADER_BYTES..])
                .expect(IN_MEMORY);
            self.gathered.truncate(HEADER_BYTES);
        }
    }
}

/// In Kafka the default level, 9, stands for LZ4's fast mode and all others for its thorough one.
pub fn is_fast_lz4(level: i32) -> bool {
    matches!(level, 0 | 9)
}

enum Encoder {
    Gzip(GzEncoder<Vec<u8>>),
    Snappy(Vec<u8>),
    Lz4(lz4::Encoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    fn new(codec: Codec, level: i32, total_bytes: Option<usize>) -> io::Result<Option<Self>> {
        let out = || vec![0; HEADER_BYTES];
        Ok(Some(match codec {
            Codec::None => return Ok(None),
            Codec::Gzip => {
                let level = match level {
                    1..=9 => Compression::new(level as u32),
                    _ => Compression::default(),
                };
                Self::Gzip(GzEncoder::new(out(), level))
            }
            Codec::Snappy => Self::Snappy([&out(), &snappy::XERIAL_HEADER[..]].concat()),
            Codec::Lz4 => {
                let mut frame = lz4::EncoderBuilder::new();
                frame
                    .level(if is_fast_lz4(level) { 0 } else { level as u32 })
                    .block_size(BlockSize::Max64KB)
                    .block_mode(BlockMode::Independent)
                    .block_checksum(BlockChecksum::NoBlockChecksum)
                    .checksum(ContentChecksum::NoChecksum);
                Self::Lz4(frame.build(out())?)
            }
            Codec::Zstd => {
                let mut encoder = zstd::Encoder::new(out(), level)?;
                // A known size lets zstd set up small tables. Otherwise the history is capped
                // at what the inflater accepts for a body of any size.
                match total_bytes {
                    Some(bytes) => encoder.set_pledged_src_size(Some(bytes as u64))?,
                    None => encoder.window_log(21)?,
                }
                Self::Zstd(encoder)
            }
        }))
    }

    fn write(&mut self, plain: &[u8]) -> io::Result<()> {
        match self {
            Self::Gzip(encoder) => encoder.write_all(plain),
            Self::Snappy(out) => snappy::write_blocks(plain, out),
            Self::Lz4(encoder) => encoder.write_all(plain),
            Self::Zstd(encoder) => encoder.write_all(plain),
        }
    }

    fn output(&self) -> &[u8] {
        match self {
            Self::Gzip(encoder) => encoder.get_ref(),
            Self::Snappy(out) => out,
            Self::Lz4(encoder) => encoder.writer(),
            Self::Zstd(encoder) => encoder.get_ref(),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Snappy(out) => Ok(out),
            Self::Lz4(encoder) => {
                let (out, finished) = encoder.finish();
                finished.map(|()| out)
            }
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}
