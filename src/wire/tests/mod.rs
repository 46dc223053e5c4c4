//! Seeded records and hand-made batches for the tests of this module.

mod check;
mod codecs;
mod frame;
mod records;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::ResponseError;

use super::batch::{BatchHeader, HEADER_BYTES};
use super::check::{BatchRules, CheckError, CheckedBatch, Checker};
use super::records::{BatchBuilder, Header, RecordReader};
use crate::types::{Codec, Timestamp, TimestampType};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];
const RULES: BatchRules = BatchRules {
    max_batch_bytes: 8 << 20,
    max_record_bytes: usize::MAX,
    require_keys: false,
    timestamp_type: TimestampType::CreateTime,
    before_max_ms: i64::MAX,
    after_max_ms: 3_600_000,
    store_as: None,
    level: 0,
    allow_zstd: true,
};

#[derive(Clone, Debug, PartialEq)]
struct Owned {
    offset: i64,
    timestamp: Timestamp,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// One seed in eight has values that span the inflater's windows.
fn sample(seed: u64) -> Vec<Owned> {
    let rng = &mut Rng::with_seed(seed);
    let max_value_bytes = if seed % 8 == 7 { 400_000 } else { 300 };
    let field = |rng: &mut Rng, max_bytes: usize| {
        let word: Vec<u8> = (0..7).map(|_| rng.u8(..)).collect();
        let mut bytes = word.repeat(max_bytes / 7 + 1);
        bytes.truncate(rng.usize(..=max_bytes));
        (rng.u8(..5) > 0).then_some(bytes)
    };
    (0..rng.i64(1..20))
        .map(|offset| Owned {
            offset,
            timestamp: Timestamp(NOW.0 + rng.i64(-100_000..100_000)),
            key: field(rng, 20),
            value: field(rng, max_value_bytes),
            headers: (0..rng.u8(..3))
                .map(|n| (vec![b'a' + n], field(rng, 10)))
                .collect(),
        })
        .collect()
}

fn builder(codec: Codec, records: &[Owned]) -> BatchBuilder {
    let mut builder = BatchBuilder::new(codec);
    for record in records {
        let headers = record.headers.iter().map(|(name, value)| Header {
            name,
            value: value.as_deref(),
        });
        let headers: Vec<_> = headers.collect();
        builder.push(
            record.timestamp,
            record.key.as_deref(),
            record.value.as_deref(),
            &headers,
        );
    }
    builder
}

fn build(codec: Codec, records: &[Owned]) -> Bytes {
    builder(codec, records).finish()
}

fn read(header: &BatchHeader, body: &[u8]) -> std::io::Result<Vec<Owned>> {
    assert!(header.crc_matches(body));
    assert_eq!(header.size(), HEADER_BYTES + body.len());
    let mut reader = RecordReader::default();
    let mut records = reader.read(header, body)?;
    let mut all = Vec::new();
    while let Some(record) = records.next_record()? {
        all.push(Owned {
            offset: record.offset.0,
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record
                .headers
                .map(|h| (h.name.into(), h.value.map(Vec::from)))
                .collect(),
        });
    }
    Ok(all)
}

/// `batch` after `change`, with a length and a checksum that are right again.
fn altered(batch: &[u8], change: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Bytes {
    let mut header = BatchHeader::read(batch).unwrap();
    let mut body = batch[HEADER_BYTES..].to_vec();
    change(&mut header, &mut body);
    header.seal(&body);
    [&header.0, &body[..]].concat().into()
}

fn check(batch: Bytes, rules: &BatchRules) -> Result<CheckedBatch, CheckError> {
    Checker::default().check(batch, rules, NOW, &mut { usize::MAX })
}

#[track_caller]
fn refusal(batch: Bytes, rules: &BatchRules) -> ResponseError {
    match check(batch, rules) {
        Err(CheckError::Refused { code, .. }) => code,
        other => panic!("not refused: {:?}", other.map(|batch| batch.header)),
    }
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, rng.u8(..)),
            _ if at == bytes.len() => {}
            2 => bytes[at] = 0xff,
            _ => bytes[at] = rng.u8(..),
        }
    }
}
