//! The one parser of records, over bytes in memory or a stream that is being inflated.
//!
//! ```text
//! record: length, attributes (1 byte), timestamp delta, offset delta, key, value, count, headers
//! header: name, value
//! ```
//! Numbers are varints. A key, name or value is a length and that many bytes; -1 means null.

use std::ops::ControlFlow;

use super::codec::{Inflating, ReadError};
use super::varint;

/// The bytes of one record.
pub trait Input {
    /// What a run of bytes yields: itself in memory, and nothing in a stream, which skips it.
    type Span;

    fn byte(&mut self) -> Option<u8>;
    fn span(&mut self, bytes: usize) -> Option<Self::Span>;
    fn rest(&self) -> Self::Span;
    fn bytes_left(&self) -> usize;

    #[inline(always)]
    fn int(&mut self) -> Option<i32> {
        varint::read_int(|| self.byte())
    }

    #[inline(always)]
    fn length(&mut self) -> Option<usize> {
        self.int()?.try_into().ok()
    }

    #[inline(always)]
    fn nullable(&mut self) -> Option<Option<Self::Span>> {
        match self.int()? {
            -1 => Some(None),
            length => self.span(length.try_into().ok()?).map(Some),
        }
    }

    /// Reads a record's attributes, timestamp delta and offset delta, and returns the deltas.
    #[inline(always)]
    fn deltas(&mut self) -> Option<(i64, i32)> {
        self.byte()?;
        Some((varint::read_long(|| self.byte())?, self.int()?))
    }

    #[inline(always)]
    fn header(&mut self) -> Option<(Self::Span, Option<Self::Span>)> {
        Some((self.nullable()??, self.nullable()?))
    }
}

impl<'a> Input for &'a [u8] {
    type Span = &'a [u8];

    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.split_off_first().copied()
    }

    #[inline(always)]
    fn span(&mut self, bytes: usize) -> Option<&'a [u8]> {
        let (span, rest) = self.split_at_checked(bytes)?;
        *self = rest;
        Some(span)
    }

    #[inline(always)]
    fn rest(&self) -> &'a [u8] {
        self
    }

    #[inline(always)]
    fn bytes_left(&self) -> usize {
        self.len()
    }
}

/// The next record of a stream, read without holding it in memory.
pub struct Streamed<'s, 'a> {
    stream: &'s mut Inflating<'a>,
    left: usize,
}

impl<'s, 'a> Streamed<'s, 'a> {
    pub fn open(stream: &'s mut Inflating<'a>) -> Option<Self> {
        let left = varint::read_int(|| stream.byte())?.try_into().ok()?;
        Some(Self { stream, left })
    }

    /// Hands what is left of the record to `sink`, piece by piece.
    pub fn copy_rest(self, sink: impl FnMut(&[u8]) -> Option<()>) -> Option<()> {
        self.stream.copy(self.left, sink)
    }
}

impl Input for Streamed<'_, '_> {
    type Span = ();

    fn byte(&mut self) -> Option<u8> {
        self.left = self.left.checked_sub(1)?;
        self.stream.byte()
    }

    fn span(&mut self, bytes: usize) -> Option<()> {
        self.left = self.left.checked_sub(bytes)?;
        self.stream.copy(bytes, |_| Some(()))
    }

    fn rest(&self) {}

    fn bytes_left(&self) -> usize {
        self.left
    }
}

pub struct Fields<Span> {
    /// Without the length itself.
    pub size: usize,
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<Span>,
    pub value: Option<Span>,
    /// The headers, without their count.
    pub headers: Span,
}

impl Fields<&[u8]> {
    #[inline(always)]
    fn outline(self) -> Fields<()> {
        Fields {
            size: self.size,
            timestamp_delta: self.timestamp_delta,
            offset_delta: self.offset_delta,
            key: self.key.map(drop),
            value: self.value.map(drop),
            headers: (),
        }
    }
}

/// `None` unless `record`, which lacks its length, is exactly one well-formed record.
#[inline(always)]
pub fn parse<I: Input>(mut record: I) -> Option<Fields<I::Span>> {
    let size = record.bytes_left();
    let (timestamp_delta, offset_delta) = record.deltas()?;
    let key = record.nullable()?;
    let value = record.nullable()?;
    let header_count = record.length()?;
    let headers = record.rest();
    for _ in 0..header_count {
        record.header()?;
    }
    (record.bytes_left() == 0).then_some(Fields {
        size,
        timestamp_delta,
        offset_delta,
        key,
        value,
        headers,
    })
}

/// Takes the first record off `window` if all of it is there.
#[inline(always)]
pub fn split_record<'a>(window: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = *window;
    let length = rest.length()?;
    let record = rest.span(length)?;
    *window = rest;
    Some(record)
}

/// Shows `visit` the outline of each record, in constant memory, until it breaks. The stream
/// must hold exactly `count` records.
#[inline]
pub fn scan<T>(
    stream: &mut Inflating<'_>,
    count: i32,
    mut visit: impl FnMut(Fields<()>) -> ControlFlow<T>,
) -> Result<Option<T>, ReadError> {
    let mut left = count;
    while left > 0 {
        let mut window = stream.fill()?;
        let filled = window.len();
        while left > 0
            && let Some(record) = split_record(&mut window)
        {
            let fields = parse(record).ok_or(ReadError::Malformed)?;
            left -= 1;
            if let ControlFlow::Break(found) = visit(fields.outline()) {
                return Ok(Some(found));
            }
        }
        let used = filled - window.len();
        stream.consume(used);
        if left > 0 {
            left -= 1;
            if let ControlFlow::Break(found) = visit(parse_across_windows(stream)?) {
                return Ok(Some(found));
            }
        }
    }
    stream.expect_end().map(|()| None)
}

#[cold]
fn parse_across_windows(stream: &mut Inflating<'_>) -> Result<Fields<()>, ReadError> {
    Streamed::open(stream)
        .and_then(parse)
        .ok_or_else(|| stream.fault())
}
