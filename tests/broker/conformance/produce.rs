//! Produce: acknowledgements, the checks on a batch, codecs and timestamps.

use bytes::Bytes;
use kafka_protocol::messages::ProduceResponse;

use super::summary::{Names, Summary, list, time, unless_error};
use super::{Case, Versions, api_versions, check};
use crate::harness::batch::{CONTROL, LOG_APPEND_TIME, now_ms, put_varint};
use crate::harness::requests::{LATEST, Topic};
use crate::harness::{Batch, Codec, Record};

pub const VERSIONS: Versions = 3..=13;
const HOUR_MS: i64 = 3_600_000;

impl Summary for ProduceResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.responses.iter().flat_map(|topic| {
            topic.partition_responses.iter().map(|p| {
                let details = format!("offset={}", p.base_offset);
                let name = names.topic(&topic.name, topic.topic_id);
                format!("{name}/{} {}", p.index, unless_error(p.error_code, details))
            })
        }))
    }
}

/// A batch of one-letter records with these timestamps.
pub fn stamped(timestamps: &[i64]) -> Batch {
    let records = timestamps.iter().zip(b'a'..);
    let records: Vec<_> = records.map(|(&t, v)| Record::new([v]).at(t)).collect();
    Batch::new(&records)
}

pub fn batch_of(count: usize) -> Batch {
    stamped(&vec![1000; count])
}

/// Writes to partition 0.
pub fn write(case: &mut Case, step: &str, topic: &Topic, batch: &Batch) {
    case.ask(step, &topic.produce(&[(0, batch.encode())]));
}

pub fn note_end(case: &mut Case, topic: &Topic) {
    let reply = case.connection.call(7, &topic.list_offsets(&[(0, LATEST)]));
    case.note("end offset", reply.topics[0].partitions[0].offset);
}

fn altered(mut batch: Batch, change: impl FnOnce(&mut Batch)) -> Batch {
    change(&mut batch);
    batch
}

fn patched(batch: &Batch, position: usize, patch: &[u8]) -> Bytes {
    let mut bytes = batch.encode().to_vec();
    bytes[position..][..patch.len()].copy_from_slice(patch);
    bytes.into()
}

/// For faults to which Kafka has no particular answer: any error will do.
fn note_refusal(case: &mut Case, step: &str, topic: &Topic, batch: &Batch) {
    let reply = case.call(&topic.produce(&[(0, batch.encode())]));
    let refused = reply.responses[0].partition_responses[0].error_code != 0;
    case.note(step, if refused { "refused" } else { "accepted" });
}

fn note_stored_times(case: &mut Case, topic: &Topic) {
    for batch in case.connection.read_batches(topic, 0, 0) {
        let records = batch.records().into_iter();
        let times: Vec<_> = records.map(|(_, record)| time(record.timestamp)).collect();
        let appended = batch.attributes & LOG_APPEND_TIME != 0;
        let max = time(batch.max_timestamp);
        case.note(
            &format!("stored at {}", batch.base_offset),
            format_args!("append_time={appended} max={max} {}", times.join(",")),
        );
    }
}

fn codecs(version: i16) -> impl Iterator<Item = Codec> {
    let all = Codec::ALL.into_iter();
    all.filter(move |&codec| codec != Codec::Zstd || version >= 7)
}

#[test]
fn assigns_consecutive_offsets() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let request = topic.produce(&[(0, batch_of(3).encode())]);
        let reply = case.ask("acks=all", &request).unwrap();
        let written = &reply.responses[0].partition_responses[0];
        case.note("log start offset", written.log_start_offset);
        case.note("append time", written.log_append_time_ms);
        case.ask("acks=1", &request.clone().with_acks(1));
        case.ask("acks=all again", &request);
        note_end(case, &topic);
    });
}

#[test]
fn acks_0_gets_no_reply_and_a_failure_closes() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let to = |partition| topic.produce(&[(partition, batch_of(2).encode())]);
        case.connection.send(case.version, &to(0).with_acks(0));
        case.listen("acks=0");
        case.ask("the next write", &to(0));
        case.connection.send(case.version, &to(1).with_acks(0));
        case.await_close("acks=0 to an unknown partition");
        let damaged = topic.produce(&[(0, patched(&batch_of(1), 17, &[0; 4]))]);
        case.connection.send(case.version, &damaged.with_acks(0));
        case.await_close("acks=0 with a bad checksum");
    });
}

#[test]
fn refuses_other_acks() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        for acks in [2, -2] {
            let request = topic.produce(&[(0, batch_of(1).encode())]);
            case.ask(&format!("acks={acks}"), &request.with_acks(acks));
        }
        note_end(case, &topic);
    });
}

#[test]
fn every_partition_has_its_own_outcome() {
    check(VERSIONS, |case| {
        let (topic, missing) = (case.topic("a", 3, &[]), case.missing_topic());
        let (good, bad) = (batch_of(1).encode(), patched(&batch_of(1), 17, &[0; 4]));
        let mut parts = [0, 1, 2, 3, -1].map(|partition| (partition, good.clone()));
        parts[1].1 = bad;
        let mut request = topic.produce(&parts);
        let other = missing.produce(&[(0, good)]);
        request.topic_data.extend(other.topic_data);
        case.ask("mixed", &request);
        case.ask("no topic", &request.with_topic_data(Vec::new()));
    });
}

#[test]
fn pipelined_writes_keep_their_order() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 2, &[]);
        let pending = [1, 2, 3, 4, 5].map(|count| {
            let batch = batch_of(count).encode();
            let request = topic.produce(&[(0, batch.clone()), (1, batch)]);
            case.connection.send(case.version, &request)
        });
        let end = case.connection.send(7, &topic.list_offsets(&[(1, LATEST)]));
        for (index, write) in pending.iter().enumerate() {
            case.hear(&format!("write {index}"), write);
        }
        case.hear("the end, asked behind them", &end);
    });
}

#[test]
fn refuses_a_bad_batch_header() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let with = |change: fn(&mut Batch)| altered(batch_of(2), change);
        for (step, batch) in [
            ("no record", batch_of(0)),
            ("base offset 5", with(|b| b.base_offset = 5)),
            ("control flag", with(|b| b.attributes |= CONTROL)),
            ("count above the delta", with(|b| b.count = 3)),
            ("count below the delta", with(|b| b.count = 1)),
            ("negative count", with(|b| b.count = -1)),
            ("negative delta", with(|b| b.last_offset_delta = -2)),
            (
                "producer without a sequence",
                batch_of(2).sequenced(7, 0, -1),
            ),
        ] {
            write(case, step, &topic, &batch);
        }
        for (step, batch) in [
            ("magic 1", with(|b| b.magic = 1)),
            ("magic 3", with(|b| b.magic = 3)),
            ("codec 7", with(|b| b.attributes = 7)),
        ] {
            note_refusal(case, step, &topic, &batch);
        }
        note_end(case, &topic);
    });
}

#[test]
fn refuses_anything_but_one_whole_batch() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let (batch, whole) = (batch_of(2), batch_of(2).encode());
        for (step, records) in [
            ("bad checksum", patched(&batch, 17, &[0; 4])),
            ("damaged record", patched(&batch, whole.len() - 2, b"?")),
            ("two batches", [&whole[..], &whole[..]].concat().into()),
            ("no bytes", Bytes::new()),
            ("ten bytes", whole.slice(..10)),
            ("cut off", whole.slice(..whole.len() - 1)),
            ("a length of 1 GiB", patched(&batch, 8, &[0x40, 0, 0, 0])),
            ("negative length", patched(&batch, 8, &[0xff; 4])),
        ] {
            case.ask(step, &topic.produce(&[(0, records)]));
        }
        note_end(case, &topic);
    });
}

#[test]
fn refuses_records_that_contradict_their_batch() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let record = |delta| Record::new("x").at(1000).encode(1000, delta);
        let mut endless = Vec::new();
        put_varint(&mut endless, i32::MAX.into());
        let mut cut = [record(0), record(1)].concat();
        cut.pop();
        for (fault, payload) in [
            ("a record too few", record(0)),
            (
                "a record too many",
                [record(0), record(1), record(2)].concat(),
            ),
            ("a cut record", cut),
            ("a record of 2 GiB", [record(0), endless].concat()),
        ] {
            let batch = altered(batch_of(2), |b| b.payload = payload);
            write(case, fault, &topic, &batch);
            let step = format!("{fault}, compressed");
            note_refusal(case, &step, &topic, &batch.compressed(Codec::Gzip));
        }
        note_end(case, &topic);
    });
}

#[test]
fn stores_every_codec_as_sent() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let mut odd = Record::new("").keyed("").at(1002);
        odd.value = None;
        odd.headers = vec![("h".into(), Some("v".into())), ("h".into(), None)];
        // Larger than one block of the framed codecs.
        let large = Record::new("0123456789".repeat(10_000)).at(1000);
        let records = [large, Record::new("v").keyed("k").at(1001), odd];
        let mut sent = Vec::new();
        for codec in Codec::ALL {
            let batch = Batch::new(&records).compressed(codec);
            write(case, &format!("{codec:?}"), &topic, &batch);
            sent.push(batch);
        }
        for (stored, sent) in case.connection.read_batches(&topic, 0, 0).iter().zip(sent) {
            let as_sent = altered(stored.clone(), |b| {
                (b.base_offset, b.leader_epoch) = (0, -1)
            });
            let step = format!("{:?} is unchanged", sent.codec());
            case.note(&step, as_sent == sent);
        }
    });
}

#[test]
fn refuses_a_payload_that_its_codec_cannot_read() {
    check(7..=13, |case| {
        let topic = case.topic("a", 1, &[]);
        for codec in Codec::ALL.into_iter().skip(1) {
            let good = batch_of(20).compressed(codec);
            let noise = altered(good.clone(), |b| b.payload = b"\x09no such stream".to_vec());
            note_refusal(case, &format!("{codec:?} noise"), &topic, &noise);
            let cut = altered(good, |b| b.payload.truncate(b.payload.len() / 2));
            note_refusal(case, &format!("{codec:?} cut off"), &topic, &cut);
        }
        note_end(case, &topic);
    });
}

#[test]
fn refuses_a_batch_that_inflates_without_end() {
    check(13..=13, |case| {
        let topic = case.topic("a", 1, &[]);
        let zeros = Codec::Zstd.compress(&vec![0; 16 << 20]);
        let mut bomb = batch_of(1).compressed(Codec::Zstd);
        bomb.payload.extend(zeros.repeat(1024));
        note_refusal(case, "a record, then 16 GiB of zeros", &topic, &bomb);
        case.ask_at(3, "the next request", &api_versions::request());
        note_end(case, &topic);
    });
}

#[test]
fn a_topic_with_its_own_codec_recompresses() {
    check(9..=9, |case| {
        for setting in ["uncompressed", "gzip", "snappy", "lz4", "zstd"] {
            let topic = case.topic(setting, 1, &[("compression.type", setting)]);
            let batch = stamped(&[1000, 3000, 2000]);
            for codec in Codec::ALL {
                let sent = batch.clone().compressed(codec);
                case.connection.append(&topic, 0, &sent);
            }
            let values = |b: &Batch| -> Vec<_> { b.records().into_iter().map(|r| r.1).collect() };
            let stored = case.connection.read_batches(&topic, 0, 0);
            let ids: Vec<_> = stored.iter().map(|b| b.codec().id()).collect();
            let intact = stored.iter().all(|b| values(b) == values(&batch));
            case.note(setting, format_args!("codecs={ids:?} intact={intact}"));
        }
    });
}

#[test]
fn limits_the_size_of_a_batch() {
    check(VERSIONS, |case| {
        let sized = |value_bytes| Batch::new(&[Record::new(vec![b'x'; value_bytes]).at(1000)]);
        let limit = sized(1000).encode().len().to_string();
        let small = case.topic("small", 1, &[("max.message.bytes", &limit)]);
        write(case, "at the limit", &small, &sized(1000));
        write(case, "a byte more", &small, &sized(1001));
        let packed = sized(50_000).compressed(Codec::Gzip);
        write(case, "larger only when inflated", &small, &packed);
        let usual = case.topic("usual", 1, &[]);
        write(case, "1,048,588 bytes", &usual, &sized(1_048_516));
        write(case, "1,048,589 bytes", &usual, &sized(1_048_517));
    });
}

#[test]
fn a_compacted_topic_needs_keys() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[("cleanup.policy", "compact")]);
        let keyed = Record::new("v").keyed("k");
        let mixed = Batch::new(&[keyed.clone(), Record::new("v")]);
        write(case, "keyless", &topic, &mixed);
        write(case, "compressed", &topic, &mixed.compressed(Codec::Lz4));
        write(case, "keyed", &topic, &Batch::new(&[keyed]));
    });
}

#[test]
fn overwrites_the_leader_epoch() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        for epoch in [-1, 0, 99] {
            let batch = altered(batch_of(1), |b| b.leader_epoch = epoch);
            write(case, &format!("epoch {epoch}"), &topic, &batch);
        }
        let stored = case.connection.read_batches(&topic, 0, 0);
        let epochs = stored.iter().map(|batch| batch.leader_epoch.to_string());
        case.note("stored epochs", list(epochs));
    });
}

#[test]
fn derives_the_max_timestamp_from_the_records() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        for codec in codecs(case.version) {
            for claimed in [-1, 9000] {
                let batch = altered(stamped(&[2000, 3000, 1000]), |b| b.max_timestamp = claimed);
                let step = format!("{codec:?} claims {claimed}");
                write(case, &step, &topic, &batch.compressed(codec));
            }
        }
        note_stored_times(case, &topic);
    });
}

#[test]
fn log_append_time_stamps_the_batch() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[("message.timestamp.type", "LogAppendTime")]);
        let mut reported = Vec::new();
        for codec in [Codec::None, Codec::Gzip] {
            let batch = stamped(&[1000, now_ms() + 2 * HOUR_MS]).compressed(codec);
            let request = topic.produce(&[(0, batch.encode())]);
            let reply = case.ask(&format!("{codec:?}"), &request).unwrap();
            reported.push(reply.responses[0].partition_responses[0].log_append_time_ms);
        }
        note_stored_times(case, &topic);
        let stored = case.connection.read_batches(&topic, 0, 0);
        let same = stored.iter().map(|batch| batch.max_timestamp).eq(reported);
        case.note("the replies gave the stored times", same);
    });
}

#[test]
fn limits_timestamps() {
    check(VERSIONS, |case| {
        let usual = case.topic("usual", 1, &[]);
        let strict = case.topic(
            "strict",
            1,
            &[("message.timestamp.before.max.ms", "3600000")],
        );
        let now = now_ms();
        let ahead = stamped(&[now, now + 2 * HOUR_MS]);
        let claiming = altered(batch_of(1), |b| b.attributes |= LOG_APPEND_TIME);
        for (step, topic, batch) in [
            ("two hours ahead", &usual, ahead.clone()),
            (
                "the same, compressed",
                &usual,
                ahead.compressed(Codec::Gzip),
            ),
            ("half an hour ahead", &usual, stamped(&[now + HOUR_MS / 2])),
            ("none", &usual, stamped(&[-1])),
            ("claims append time", &usual, claiming),
            ("two hours behind", &strict, stamped(&[now - 2 * HOUR_MS])),
            (
                "half an hour behind",
                &strict,
                stamped(&[now - HOUR_MS / 2]),
            ),
        ] {
            write(case, step, topic, &batch);
        }
    });
}

#[test]
fn min_insync_replicas_is_capped_by_the_replica_count() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[("min.insync.replicas", "2")]);
        write(case, "acks=all", &topic, &batch_of(1));
        note_end(case, &topic);
    });
}
