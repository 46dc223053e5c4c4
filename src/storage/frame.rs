//! A journal frame: byte ranges of many segments in one write.
//!
//! ```text
//! frame = "CLJF" crc32c:u32 version:u32 size:u32 sequence:u64 flushed:u8 range* zeros
//! range = topic:16 partition:i32 segment:i64 position:u32 size:u32 bytes
//! ```
//! A frame starts on a block and is padded to the next. Its checksum covers everything after
//! itself and starts from the boot's salt, so nothing that was written before can pass for one.

use bytes::{Buf, BufMut};
use uuid::Uuid;

use super::stored::FORMAT_VERSION;
use crate::types::{Offset, PartitionId, PartitionKey, TopicId};
use crate::wire::checksum::crc32c_append;

const MAGIC: [u8; 4] = *b"CLJF";
const CHECKED_FROM: usize = 8;
pub const HEADER_BYTES: usize = 25;
pub const RANGE_HEADER_BYTES: usize = 36;

/// Where a range belongs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub key: PartitionKey,
    pub segment: Offset,
    pub position: u64,
}

pub struct FrameWriter<'a> {
    blocks: &'a mut [u8],
    size: usize,
}

impl<'a> FrameWriter<'a> {
    pub fn new(blocks: &'a mut [u8]) -> Self {
        Self {
            blocks,
            size: HEADER_BYTES,
        }
    }

    /// Adds a range, and returns the room for its bytes.
    pub fn add(&mut self, place: Place, size: usize) -> &mut [u8] {
        let mut room = &mut self.blocks[self.size..][..RANGE_HEADER_BYTES + size];
        self.size += room.len();
        room.put_slice(place.key.topic.0.as_bytes());
        room.put_i32(place.key.partition.0);
        room.put_i64(place.segment.0);
        room.put_u32(place.position as u32);
        room.put_u32(size as u32);
        room
    }

    /// `flushed` says that every earlier commit is on stable storage.
    pub fn finish(self, salt: u32, sequence: u64, flushed: bool) {
        let (frame, padding) = self.blocks.split_at_mut(self.size);
        padding.fill(0);
        let (mut unchecked, checked) = frame.split_at_mut(CHECKED_FROM);
        let mut header = &mut *checked;
        header.put_u32(FORMAT_VERSION);
        header.put_u32(self.size as u32);
        header.put_u64(sequence);
        header.put_u8(flushed.into());
        unchecked.put_slice(&MAGIC);
        unchecked.put_u32(crc32c_append(salt, checked));
    }
}

pub struct Frame<'a> {
    /// Without the padding.
    pub size: usize,
    pub sequence: u64,
    pub flushed: bool,
    ranges: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `bytes`, if it is whole and its sequence is at least `oldest`.
    pub fn read(bytes: &'a [u8], salt: u32, oldest: u64) -> Option<Self> {
        let mut header = bytes.get(..HEADER_BYTES)?.strip_prefix(&MAGIC)?;
        let (crc, version, size) = (
            header.get_u32(),
            header.get_u32(),
            header.get_u32() as usize,
        );
        let (sequence, flushed) = (header.get_u64(), header.get_u8() != 0);
        let ranges = bytes.get(HEADER_BYTES..size)?;
        let is_sound = version == FORMAT_VERSION
            && sequence >= oldest
            && crc == crc32c_append(salt, &bytes[CHECKED_FROM..size]);
        is_sound.then_some(Self {
            size,
            sequence,
            flushed,
            ranges,
        })
    }

    pub fn ranges(&self) -> impl Iterator<Item = (Place, &'a [u8])> + use<'a> {
        let mut rest = self.ranges;
        std::iter::from_fn(move || {
            let mut header = rest.split_off(..RANGE_HEADER_BYTES)?;
            let topic = TopicId(Uuid::from_u128(header.get_u128()));
            let key = PartitionKey {
                topic,
                partition: PartitionId(header.get_i32()),
            };
            let (segment, position) = (Offset(header.get_i64()), header.get_u32().into());
            Some((
                Place {
                    key,
                    segment,
                    position,
                },
                rest.split_off(..header.get_u32() as usize)?,
            ))
        })
    }
}
