//! Reads the records of a stored or fetched batch. Checksums are the caller's to verify.

use std::io;
use std::ops::ControlFlow;

use super::batch::{BatchHeader, HEADER_BYTES};
pub use super::builder::BatchBuilder;
use super::builder::write_record;
use super::codec::{Deflater, Inflater, Inflating, MAX_INFLATED_BYTES, ReadError};
use super::parse::{Input, Streamed, parse, scan, split_record};
use crate::types::{Codec, Offset, Timestamp};

#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
}

/// Iterates over a record's headers.
#[derive(Clone, Debug)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        self.0.header().map(|(name, value)| Header { name, value })
    }
}

/// Keeps its buffers from batch to batch. They grow with the largest record, not with the batch.
#[derive(Default)]
pub struct RecordReader {
    inflater: Inflater,
    /// A record that spans windows of the inflater.
    joined: Vec<u8>,
}

impl RecordReader {
    pub fn read<'a>(&'a mut self, header: &BatchHeader, body: &'a [u8]) -> io::Result<Records<'a>> {
        Ok(Records {
            stream: open(&mut self.inflater, header, body)?,
            joined: &mut self.joined,
            header: *header,
            left: header.record_count(),
        })
    }

    /// [`retain`] with this reader's buffers.
    pub fn retain(
        &mut self,
        header: &BatchHeader,
        body: &[u8],
        delete_horizon: Option<Timestamp>,
        mut keep: impl FnMut(&Record<'_>) -> bool,
    ) -> io::Result<Vec<u8>> {
        let mut header = *header;
        let mut records = self.read(&header, body)?;
        let mut out = Deflater::new(header.codec().ok_or(ReadError::UnknownCodec)?, 0);
        header.set_delete_horizon(delete_horizon.or(header.delete_horizon()));
        let (mut kept, mut max_timestamp) = (0, Timestamp::NONE);
        while let Some(record) = records.next_record()? {
            if keep(&record) {
                kept += 1;
                max_timestamp = max_timestamp.max(record.timestamp);
                write_record(
                    out.plain(),
                    record.timestamp.0.wrapping_sub(header.base_timestamp().0),
                    record.offset.0.wrapping_sub(header.base_offset().0) as i32,
                    record.key,
                    record.value,
                    record.headers,
                );
            }
        }
        header.set_record_count(kept);
        let mut batch = if kept == 0 {
            header.set_codec(Codec::None);
            vec![0; HEADER_BYTES]
        } else {
            header.set_max_timestamp(max_timestamp);
            out.finish()
        };
        header.seal_into(&mut batch);
        Ok(batch)
    }
}

/// The records of one batch.
pub struct Records<'a> {
    stream: Inflating<'a>,
    joined: &'a mut Vec<u8>,
    header: BatchHeader,
    left: i32,
}

impl Records<'_> {
    /// Not an `Iterator`, because a record borrows the buffer that the next one overwrites.
    pub fn next_record(&mut self) -> io::Result<Option<Record<'_>>> {
        if self.left <= 0 {
            self.stream.expect_end()?;
            return Ok(None);
        }
        self.left -= 1;
        let mut window = self.stream.fill()?;
        let filled = window.len();
        let record = match split_record(&mut window).map(<[u8]>::len) {
            Some(length) => {
                let used = filled - window.len();
                &self.stream.consume(used)[used - length..]
            }
            None => {
                self.joined.clear();
                let join = |piece: &[u8]| {
                    self.joined.extend_from_slice(piece);
                    Some(())
                };
                Streamed::open(&mut self.stream)
                    .and_then(|record| record.copy_rest(join))
                    .ok_or_else(|| self.stream.fault())?;
                &self.joined[..]
            }
        };
        let fields = parse(record).ok_or(ReadError::Malformed)?;
        Ok(Some(Record {
            offset: self.header.offset_at(fields.offset_delta),
            timestamp: self.header.timestamp_at(fields.timestamp_delta),
            key: fields.key,
            value: fields.value,
            headers: Headers(fields.headers),
        }))
    }
}

/// The first record at or after the offset `from` whose timestamp is at least `target`.
pub fn first_at_or_after(
    header: &BatchHeader,
    body: &[u8],
    target: Timestamp,
    from: Offset,
) -> io::Result<Option<(Offset, Timestamp)>> {
    let mut inflater = Inflater::default();
    let mut stream = open(&mut inflater, header, body)?;
    Ok(scan(&mut stream, header.record_count(), |record| {
        let offset = header.offset_at(record.offset_delta);
        let timestamp = header.timestamp_at(record.timestamp_delta);
        if offset >= from && timestamp >= target {
            ControlFlow::Break((offset, timestamp))
        } else {
            ControlFlow::Continue(())
        }
    })?)
}

/// A whole batch with only the records that `keep` chooses, for compaction.
///
/// The offset range, the producer's fields, the codec and each record's offset and timestamp stay.
/// So does an earlier delete horizon, unless one is given. As in Kafka, the max timestamp becomes
/// that of the kept records, and a batch with none is a bare header with its old max timestamp.
pub fn retain(
    header: &BatchHeader,
    body: &[u8],
    delete_horizon: Option<Timestamp>,
    keep: impl FnMut(&Record<'_>) -> bool,
) -> io::Result<Vec<u8>> {
    RecordReader::default().retain(header, body, delete_horizon, keep)
}

fn open<'a>(
    inflater: &'a mut Inflater,
    header: &BatchHeader,
    body: &'a [u8],
) -> Result<Inflating<'a>, ReadError> {
    let codec = header.codec().ok_or(ReadError::UnknownCodec)?;
    // An emptied batch may name a codec and yet have no body.
    let codec = if body.is_empty() { Codec::None } else { codec };
    inflater.open(codec, body, MAX_INFLATED_BYTES)
}
