//! The forms in which other clients compress, and bodies that inflate too far.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;
use crate::wire::builder::write_record_start;
use crate::wire::check::MAX_INFLATED_BYTES;
use crate::wire::varint;

fn compressed(seed: u64, codec: Codec, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Bytes {
    altered(&build(Codec::None, &sample(seed)), |header, body| {
        header.set_codec(codec);
        *body = compress(body);
    })
}

fn lz4(frame: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn zstd(window_log: u32, plain: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_forms_of_other_clients_are_read() {
    for seed in [1, 7] {
        let batches = [
            compressed(seed, Codec::Snappy, |plain| {
                snap::raw::Encoder::new().compress_vec(plain).unwrap()
            }),
            compressed(seed, Codec::Lz4, |plain| {
                let frame = FrameInfo::new()
                    .block_size(BlockSize::Max4MB)
                    .content_size(Some(plain.len() as u64));
                lz4(frame.block_checksums(true).content_checksum(true), plain)
            }),
            compressed(seed, Codec::Zstd, |plain| zstd(27, plain)),
            compressed(seed, Codec::Zstd, |plain| {
                [zstd(20, &plain[..9]), zstd(20, &plain[9..])].concat()
            }),
        ];
        for batch in batches {
            let batch = check(batch, &RULES).unwrap();
            assert!(read(&batch.header, &batch.body).unwrap() == sample(seed));
        }
    }
}

#[test]
fn what_a_consumer_could_not_read_is_refused() {
    let linked = FrameInfo::new().block_mode(BlockMode::Linked);
    let mut batches = vec![
        compressed(1, Codec::Lz4, |plain| lz4(linked, plain)),
        compressed(1, Codec::Zstd, |plain| zstd(28, plain)),
        compressed(1, Codec::Snappy, |_| vec![0xff, 0xff, 0xff, 0x7f, 0]),
        compressed(1, Codec::Lz4, |plain| {
            let mut frame = lz4(FrameInfo::new().content_checksum(true), plain);
            *frame.last_mut().unwrap() ^= 1;
            frame
        }),
    ];
    for &codec in &CODECS[1..] {
        let good = build(codec, &sample(1));
        batches.push(altered(&good, |_, body| body.clear()));
        batches.push(altered(&good, |_, body| body.truncate(body.len() - 1)));
        batches.push(altered(&good, |_, body| body.push(0)));
    }
    for batch in batches {
        assert_eq!(refusal(batch, &RULES), ResponseError::InvalidRecord);
    }
}

/// One well-formed record whose value is `mebibytes` of zeros.
fn zeros(window_log: u32, mebibytes: usize) -> Bytes {
    let (mut start, value_bytes) = (Vec::new(), mebibytes << 20);
    write_record_start(
        &mut start,
        0,
        0,
        varint::size(value_bytes as i64) + value_bytes + 2,
    );
    varint::write(&mut start, -1);
    varint::write(&mut start, value_bytes as i64);
    let mebibyte = zstd(window_log, &vec![0; 1 << 20]);
    altered(&build(Codec::Zstd, &sample(1)[..1]), |_, body| {
        *body = [
            zstd(window_log, &start),
            mebibyte.repeat(mebibytes),
            zstd(window_log, &[0]),
        ]
        .concat();
    })
}

#[test]
fn inflating_stops_at_the_limit() {
    let limit = MAX_INFLATED_BYTES >> 20;
    assert!(check(zeros(23, limit - 1), &RULES).is_ok());
    assert_eq!(
        refusal(zeros(23, limit), &RULES),
        ResponseError::MessageTooLarge
    );
}

#[test]
fn a_long_zstd_history_lowers_the_limit() {
    assert!(check(zeros(27, 15), &RULES).is_ok());
    assert_eq!(
        refusal(zeros(27, 16), &RULES),
        ResponseError::MessageTooLarge
    );
}
