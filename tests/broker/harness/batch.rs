//! Record batches, built and read without the broker's code. Any field can be given a wrong value.

use std::io::{Read, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, Bytes};

pub const LOG_APPEND_TIME: i16 = 1 << 3;
pub const TRANSACTIONAL: i16 = 1 << 4;
pub const CONTROL: i16 = 1 << 5;
const CODEC_BITS: i16 = 0b111;
/// The magic of xerial's snappy framing, then its two versions.
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
/// Base offset and length, which the length does not count.
const PREFIX_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None,
    Gzip,
    /// One raw block, as librdkafka and franz-go send it.
    SnappyRaw,
    /// Framed blocks, as Java and kafka-python send them.
    SnappyXerial,
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub timestamp: i64,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub magic: i8,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: i32,
    /// The records, compressed as the attributes say.
    pub payload: Vec<u8>,
}

impl Codec {
    pub const ALL: [Self; 6] = [
        Self::None,
        Self::Gzip,
        Self::SnappyRaw,
        Self::SnappyXerial,
        Self::Lz4,
        Self::Zstd,
    ];

    pub fn id(self) -> i16 {
        match self {
            Self::None => 0,
            Self::Gzip => 1,
            Self::SnappyRaw | Self::SnappyXerial => 2,
            Self::Lz4 => 3,
            Self::Zstd => 4,
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::SnappyRaw => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Self::SnappyXerial => {
                let mut framed = XERIAL_HEADER.to_vec();
                for chunk in plain.chunks(32 * 1024) {
                    let block = Self::SnappyRaw.compress(chunk);
                    framed.put_u32(block.len() as u32);
                    framed.put_slice(&block);
                }
                framed
            }
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Zstd => zstd::encode_all(plain, 0).unwrap(),
        }
    }

    fn decompress(self, packed: &[u8]) -> Vec<u8> {
        fn read_all(mut reader: impl Read) -> Vec<u8> {
            let mut plain = Vec::new();
            reader.read_to_end(&mut plain).unwrap();
            plain
        }
        match self {
            Self::None => packed.to_vec(),
            Self::Gzip => read_all(flate2::read::GzDecoder::new(packed)),
            Self::SnappyRaw => snap::raw::Decoder::new().decompress_vec(packed).unwrap(),
            Self::SnappyXerial => {
                let mut blocks = &packed[XERIAL_HEADER.len()..];
                let mut plain = Vec::new();
                while blocks.has_remaining() {
                    let length = blocks.get_u32() as usize;
                    plain.extend(Self::SnappyRaw.decompress(&blocks.copy_to_bytes(length)));
                }
                plain
            }
            Self::Lz4 => read_all(lz4_flex::frame::FrameDecoder::new(packed)),
            Self::Zstd => zstd::decode_all(packed).unwrap(),
        }
    }
}

impl Record {
    /// A keyless record with the current time.
    pub fn new(value: impl AsRef<[u8]>) -> Self {
        Self {
            key: None,
            value: Some(Bytes::copy_from_slice(value.as_ref())),
            timestamp: now_ms(),
            headers: Vec::new(),
        }
    }

    pub fn keyed(self, key: impl AsRef<[u8]>) -> Self {
        let key = Some(Bytes::copy_from_slice(key.as_ref()));
        Self { key, ..self }
    }

    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }

    /// The record as it stands in a batch, with its length in front.
    pub fn encode(&self, base_timestamp: i64, offset_delta: i32) -> Vec<u8> {
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp - base_timestamp);
        put_varint(&mut body, offset_delta.into());
        put_field(&mut body, self.key.as_deref());
        put_field(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (name, value) in &self.headers {
            put_field(&mut body, Some(name));
            put_field(&mut body, value.as_deref());
        }
        let mut bytes = Vec::new();
        put_field(&mut bytes, Some(&body));
        bytes
    }
}

impl Batch {
    /// A valid, uncompressed batch from no particular producer.
    pub fn new(records: &[Record]) -> Self {
        let base_timestamp = records.first().map_or(-1, |first| first.timestamp);
        let encoded = records.iter().zip(0..);
        Self {
            base_offset: 0,
            leader_epoch: -1,
            magic: 2,
            attributes: 0,
            last_offset_delta: records.len() as i32 - 1,
            base_timestamp,
            max_timestamp: records.iter().map(|r| r.timestamp).max().unwrap_or(-1),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: records.len() as i32,
            payload: encoded
                .flat_map(|(record, delta)| record.encode(base_timestamp, delta))
                .collect(),
        }
    }

    pub fn compressed(self, codec: Codec) -> Self {
        Self {
            attributes: self.attributes | codec.id(),
            payload: codec.compress(&self.payload),
            ..self
        }
    }

    pub fn sequenced(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Self {
        Self {
            producer_id,
            producer_epoch,
            base_sequence,
            ..self
        }
    }

    /// The bytes, with a right length and checksum whatever the fields hold.
    pub fn encode(&self) -> Bytes {
        let mut checked = Vec::new();
        checked.put_i16(self.attributes);
        checked.put_i32(self.last_offset_delta);
        checked.put_i64(self.base_timestamp);
        checked.put_i64(self.max_timestamp);
        checked.put_i64(self.producer_id);
        checked.put_i16(self.producer_epoch);
        checked.put_i32(self.base_sequence);
        checked.put_i32(self.count);
        checked.put_slice(&self.payload);
        let mut bytes = Vec::new();
        bytes.put_i64(self.base_offset);
        bytes.put_i32(checked.len() as i32 + 9);
        bytes.put_i32(self.leader_epoch);
        bytes.put_i8(self.magic);
        bytes.put_u32(crc32c::crc32c(&checked));
        bytes.put_slice(&checked);
        bytes.into()
    }

    /// Reads batches and checks their checksums. Like a client, it drops a cut-off one at the end.
    pub fn decode_all(mut bytes: &[u8]) -> Vec<Self> {
        let mut batches = Vec::new();
        while bytes.len() >= PREFIX_BYTES {
            let base_offset = bytes.get_i64();
            let length = bytes.get_i32() as usize;
            let Some(mut body) = bytes.split_off(..length) else {
                break;
            };
            let (leader_epoch, magic, crc) = (body.get_i32(), body.get_i8(), body.get_u32());
            assert_eq!(crc, crc32c::crc32c(body), "checksum at {base_offset}");
            batches.push(Self {
                base_offset,
                leader_epoch,
                magic,
                attributes: body.get_i16(),
                last_offset_delta: body.get_i32(),
                base_timestamp: body.get_i64(),
                max_timestamp: body.get_i64(),
                producer_id: body.get_i64(),
                producer_epoch: body.get_i16(),
                base_sequence: body.get_i32(),
                count: body.get_i32(),
                payload: body.to_vec(),
            });
        }
        batches
    }

    pub fn last_offset(&self) -> i64 {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub fn codec(&self) -> Codec {
        let id = self.attributes & CODEC_BITS;
        match Codec::ALL.into_iter().find(|codec| codec.id() == id) {
            Some(Codec::SnappyRaw) if self.payload.starts_with(XERIAL_HEADER) => {
                Codec::SnappyXerial
            }
            codec => codec.expect("a known codec"),
        }
    }

    /// The records with their offsets, as a consumer sees them.
    pub fn records(&self) -> Vec<(i64, Record)> {
        let mut plain = Bytes::from(self.codec().decompress(&self.payload));
        let records = (0..self.count).map(|_| {
            let body = &mut get_field(&mut plain).unwrap();
            body.advance(1);
            let created = self.base_timestamp + get_varint(body);
            let offset = self.base_offset + get_varint(body);
            let record = Record {
                key: get_field(body),
                value: get_field(body),
                timestamp: match self.attributes & LOG_APPEND_TIME {
                    0 => created,
                    _ => self.max_timestamp,
                },
                headers: (0..get_varint(body))
                    .map(|_| (get_field(body).unwrap(), get_field(body)))
                    .collect(),
            };
            (offset, record)
        });
        records.collect()
    }
}

pub fn now_ms() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    since_epoch.as_millis() as i64
}

pub fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn get_varint(bytes: &mut Bytes) -> i64 {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(field.unwrap_or_default());
}

fn get_field(bytes: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(get_varint(bytes)).ok()?;
    Some(bytes.split_to(length))
}
