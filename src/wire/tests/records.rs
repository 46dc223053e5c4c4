//! Building, reading, searching and compacting batches.

use kafka_protocol::records::{RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};

use super::*;
use crate::types::{LeaderEpoch, Offset, ProducerId};
use crate::wire::batch::batches;
use crate::wire::records::{first_at_or_after, retain};
use crate::wire::varint;

#[test]
fn varints_round_trip_at_every_width() {
    let edges = (0..63).flat_map(|bit| [1i64 << bit, (1 << bit) - 1, -(1 << bit), -(1 << bit) - 1]);
    for value in edges.chain([i64::MIN, i64::MAX]) {
        let mut bytes = Vec::new();
        varint::write(&mut bytes, value);
        assert_eq!(bytes.len(), varint::size(value));
        let (mut long, mut int) = (bytes.iter().copied(), bytes.iter().copied());
        assert_eq!(varint::read_long(|| long.next()), Some(value));
        assert_eq!(varint::read_int(|| int.next()), i32::try_from(value).ok());
    }
}

#[test]
fn records_come_back_from_every_codec() {
    for seed in 0..24 {
        for codec in CODECS {
            let batch = builder(codec, &sample(seed)).finish_checked();
            assert_eq!(batch.header.codec(), Some(codec));
            assert!(
                read(&batch.header, &batch.body).unwrap() == sample(seed),
                "{seed} {codec:?}"
            );
        }
    }
}

#[test]
fn kafka_protocol_and_this_module_read_each_other() {
    for seed in 0..24 {
        let records = sample(seed);
        let mut ours = builder(Codec::None, &records);
        ours.set_producer(ProducerId(7), 3, 100);
        let decoded = RecordBatchDecoder::decode(&mut ours.finish())
            .unwrap()
            .records;
        assert_eq!(decoded.len(), records.len());
        for (theirs, ours) in decoded.iter().zip(&records) {
            assert_eq!(
                (theirs.offset, theirs.timestamp),
                (ours.offset, ours.timestamp.0)
            );
            assert_eq!((theirs.producer_id, theirs.producer_epoch), (7, 3));
            assert_eq!(theirs.sequence, 100 + ours.offset as i32);
            assert!(theirs.key.as_deref() == ours.key.as_deref());
            assert!(theirs.value.as_deref() == ours.value.as_deref());
        }
        let mut theirs = Vec::new();
        let options = RecordEncodeOptions {
            version: 2,
            compression: kafka_protocol::records::Compression::None,
        };
        RecordBatchEncoder::encode(&mut theirs, &decoded, &options).unwrap();
        let batch = check(theirs.into(), &RULES).unwrap();
        assert!(
            read(&batch.header, &batch.body).unwrap() == records,
            "seed {seed}"
        );
    }
}

#[test]
fn offset_and_epoch_change_without_a_new_checksum() {
    let records = sample(1);
    let mut batch = builder(Codec::None, &records).finish_checked();
    batch.header.set_base_offset(Offset(500));
    batch.header.set_leader_epoch(LeaderEpoch(9));
    assert_eq!(batch.header.leader_epoch(), LeaderEpoch(9));
    assert_eq!(
        batch.header.next_offset(),
        Offset(500 + records.len() as i64)
    );
    assert_eq!(read(&batch.header, &batch.body).unwrap()[0].offset, 500);
}

#[test]
fn sequences_wrap_inside_a_batch() {
    let mut header = BatchHeader::blank();
    header.set_last_offset_delta(3);
    assert_eq!((header.producer_id(), header.last_sequence()), (None, -1));
    header.set_producer(ProducerId(0), 0, i32::MAX - 1);
    assert_eq!(
        (header.producer_id(), header.last_sequence()),
        (Some(ProducerId(0)), 1)
    );
}

#[test]
fn a_cut_off_batch_ends_the_walk() {
    let (first, second) = (
        build(Codec::None, &sample(1)),
        build(Codec::Lz4, &sample(2)),
    );
    let log = [&first[..], &second].concat();
    for end in 0..=log.len() {
        let whole = usize::from(end >= first.len()) + usize::from(end == log.len());
        assert_eq!(batches(&log[..end]).count(), whole);
    }
}

#[test]
fn time_lookup_finds_the_first_match_in_offset_order() {
    for seed in 0..40 {
        let records = sample(seed);
        let batch = builder(CODECS[seed as usize % 5], &records).finish_checked();
        let mut rng = Rng::with_seed(seed);
        for _ in 0..5 {
            let near = records[rng.usize(..records.len())].timestamp;
            let (target, from) = (Timestamp(near.0 + rng.i64(0..=1)), rng.i64(0..5));
            let expected = records
                .iter()
                .find(|r| r.offset >= from && r.timestamp >= target);
            assert_eq!(
                first_at_or_after(&batch.header, &batch.body, target, Offset(from)).unwrap(),
                expected.map(|r| (Offset(r.offset), r.timestamp)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn compaction_keeps_offsets_timestamps_and_the_producer() {
    for seed in 0..40 {
        let (codec, mut records) = (CODECS[seed as usize % 5], sample(seed));
        let mut batch = builder(codec, &records);
        batch.set_producer(ProducerId(4), 2, 77);
        let CheckedBatch { mut header, body } = batch.finish_checked();
        header.set_base_offset(Offset(1000));
        let horizon = (seed % 2 == 0).then_some(Timestamp(NOW.0 + 86_400_000));

        let kept = retain(&header, &body, horizon, |record| record.offset.0 % 3 == 1).unwrap();
        let (new, body) = batches(&kept).next().unwrap();
        records.iter_mut().for_each(|record| record.offset += 1000);
        records.retain(|record| record.offset % 3 == 1);
        assert!(read(&new, body).unwrap() == records, "seed {seed}");
        assert_eq!(
            Some(new.max_timestamp()),
            records.iter().map(|r| r.timestamp).max()
        );
        assert_eq!((new.codec(), new.delete_horizon()), (Some(codec), horizon));

        let emptied = retain(&new, body, None, |_| false).unwrap();
        let (empty, body) = batches(&emptied).next().unwrap();
        assert!(body.is_empty() && read(&empty, body).unwrap().is_empty());
        assert_eq!(empty.delete_horizon(), horizon);
        assert_eq!(empty.last_offset(), header.last_offset());
        assert_eq!(empty.last_sequence(), header.last_sequence());
        assert_eq!(empty.producer_id(), Some(ProducerId(4)));
    }
}
