//! Kafka's rules for a produced batch.

use ResponseError::*;

use super::*;
use crate::types::{Offset, ProducerId};

fn at_times(times: &[i64]) -> Bytes {
    let mut builder = BatchBuilder::new(Codec::None);
    for &time in times {
        builder.push(Timestamp(time), None, Some(b"value"), &[]);
    }
    builder.finish()
}

#[test]
fn a_good_batch_is_neither_changed_nor_copied() {
    let mut checker = Checker::default();
    for seed in 0..16 {
        for codec in CODECS {
            let sent = build(codec, &sample(seed));
            let batch = checker
                .check(sent.clone(), &RULES, NOW, &mut { usize::MAX })
                .unwrap();
            assert_eq!(batch.header.0, sent[..HEADER_BYTES]);
            assert_eq!(
                batch.body.as_ptr_range(),
                sent[HEADER_BYTES..].as_ptr_range()
            );
        }
    }
}

#[test]
fn each_fault_gets_its_error_code() {
    let good = at_times(&[NOW.0; 3]);
    let header = |change: fn(&mut BatchHeader)| altered(&good, |header, _| change(header));
    let body = |change: fn(&mut Vec<u8>)| altered(&good, |_, body| change(body));
    let counted = |count| {
        altered(&good, |header, _| {
            header.set_record_count(count);
            header.set_last_offset_delta(count - 1);
        })
    };
    let overwritten = |at: usize, byte| {
        let mut batch = good.to_vec();
        batch[at] = byte;
        Bytes::from(batch)
    };
    let cases = [
        ("nothing", Bytes::new(), InvalidRecord),
        ("cut off", good.slice(..good.len() - 1), InvalidRecord),
        ("two batches", good.repeat(2).into(), InvalidRecord),
        ("old format", overwritten(16, 1), InvalidRecord),
        ("future format", overwritten(16, 3), CorruptMessage),
        ("negative length", overwritten(8, 0x80), CorruptMessage),
        ("short length", overwritten(11, 20), CorruptMessage),
        ("checksum", overwritten(70, b'!'), CorruptMessage),
        (
            "base offset",
            header(|h| h.set_base_offset(Offset(1))),
            InvalidRecord,
        ),
        (
            "offset range",
            header(|h| h.set_last_offset_delta(5)),
            InvalidRecord,
        ),
        ("control", header(|h| h.0[22] |= 0x20), InvalidRecord),
        ("codec 5", header(|h| h.0[22] |= 5), InvalidRecord),
        (
            "sequence",
            header(|h| h.set_producer(ProducerId(1), 0, -1)),
            InvalidRecord,
        ),
        ("no records", counted(0), InvalidRecord),
        ("undercounted", counted(2), InvalidRecord),
        ("overcounted", counted(i32::MAX), InvalidRecord),
        ("spare byte", body(|b| b.push(0)), InvalidRecord),
        ("record length", body(|b| b[0] += 2), InvalidRecord),
        ("key length -2", body(|b| b[4] = 3), InvalidRecord),
    ];
    for (name, batch, code) in cases {
        assert_eq!(refusal(batch, &RULES), code, "{name}");
    }
}

#[test]
fn a_fragment_after_the_batch_is_dropped() {
    let good = at_times(&[NOW.0]);
    let batch = check([&good, &good[..30]].concat().into(), &RULES).unwrap();
    assert_eq!(batch.body, good[HEADER_BYTES..]);
}

#[test]
fn the_size_limit_applies_as_sent_and_as_stored() {
    let (plain, zstd) = (
        build(Codec::None, &sample(7)),
        build(Codec::Zstd, &sample(7)),
    );
    let limit = |max_batch_bytes| BatchRules {
        max_batch_bytes,
        store_as: Some(Codec::None),
        ..RULES
    };
    for batch in [plain.clone(), zstd] {
        assert!(check(batch.clone(), &limit(plain.len())).is_ok());
        assert_eq!(refusal(batch, &limit(plain.len() - 1)), MessageTooLarge);
    }
}

#[test]
fn only_compressed_records_have_an_inflated_limit() {
    let mut records = sample(1);
    records[0].value = Some(vec![0; 1000]);
    let rules = |max_record_bytes| BatchRules {
        max_record_bytes,
        ..RULES
    };
    assert_eq!(
        refusal(build(Codec::Lz4, &records), &rules(1000)),
        InvalidRecord
    );
    assert!(check(build(Codec::Lz4, &records), &rules(1100)).is_ok());
    assert!(check(build(Codec::None, &records), &rules(1000)).is_ok());
}

#[test]
fn a_higher_level_compresses_better() {
    let mut dice = fastrand::Rng::with_seed(1);
    let words: Vec<_> = (0..10_000)
        .map(|_| format!("word-{} ", dice.u8(..)))
        .collect();
    let mut records = sample(1);
    records[0].value = Some(words.concat().into_bytes());
    for (codec, low, high) in [
        (Codec::Gzip, 1, 9),
        (Codec::Lz4, 9, 17),
        (Codec::Zstd, 1, 19),
    ] {
        let size = |level| {
            let rules = BatchRules {
                store_as: Some(codec),
                level,
                ..RULES
            };
            check(build(Codec::None, &records), &rules)
                .unwrap()
                .body
                .len()
        };
        assert!(size(high) < size(low), "{codec:?}");
    }
}

#[test]
fn zstd_needs_a_recent_request() {
    let rules = BatchRules {
        allow_zstd: false,
        ..RULES
    };
    assert_eq!(
        refusal(build(Codec::Zstd, &sample(1)), &rules),
        UnsupportedCompressionType
    );
}

#[test]
fn faulty_records_are_named_up_to_a_limit() {
    let named = |batch, rules: BatchRules| match check(batch, &rules) {
        Err(CheckError::Refused { code, records, .. }) => {
            (code, records.iter().map(|r| r.0).collect::<Vec<_>>())
        }
        _ => panic!("not refused"),
    };
    let times = [-11, -10, 20, 21].map(|ms| NOW.0 + ms);
    let narrow = BatchRules {
        before_max_ms: 10,
        after_max_ms: 20,
        ..RULES
    };
    assert_eq!(
        named(at_times(&times), narrow),
        (InvalidTimestamp, vec![0, 3])
    );
    assert!(check(at_times(&[Timestamp::NONE.0]), &narrow).is_ok());
    let compacted = BatchRules {
        require_keys: true,
        ..RULES
    };
    assert_eq!(
        named(at_times(&[NOW.0; 500]), compacted),
        (InvalidRecord, (0..100).collect())
    );
}

#[test]
fn the_max_timestamp_comes_from_the_records() {
    for codec in CODECS {
        let good = build(codec, &sample(3));
        let unset = altered(&good, |header, _| header.set_max_timestamp(Timestamp::NONE));
        assert_eq!(check(unset, &RULES).unwrap().header.0, good[..HEADER_BYTES]);
    }
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let rules = BatchRules {
        timestamp_type: TimestampType::LogAppendTime,
        ..RULES
    };
    let sent = at_times(&[5, i64::MAX]);
    let batch = check(sent.clone(), &rules).unwrap();
    let times: Vec<_> = read(&batch.header, &batch.body)
        .unwrap()
        .iter()
        .map(|r| r.timestamp)
        .collect();
    assert_eq!(times, [NOW, NOW]);
    let marked = altered(&sent, |header, _| {
        header.set_timestamp_type(TimestampType::LogAppendTime)
    });
    assert_eq!(refusal(marked, &rules), InvalidTimestamp);
}

#[test]
fn wrong_offset_deltas_are_renumbered() {
    let good = at_times(&[NOW.0; 3]);
    let batch = check(altered(&good, |_, body| body[3] = 10), &RULES).unwrap();
    assert_eq!([&batch.header.0, &batch.body[..]].concat(), good);
}

#[test]
fn recompression_keeps_the_records() {
    for seed in [2, 7] {
        for (from, to) in CODECS
            .into_iter()
            .flat_map(|from| CODECS.map(|to| (from, to)))
        {
            let rules = BatchRules {
                store_as: Some(to),
                level: 2,
                ..RULES
            };
            let batch = check(build(from, &sample(seed)), &rules).unwrap();
            assert_eq!(batch.header.codec(), Some(to));
            assert!(
                read(&batch.header, &batch.body).unwrap() == sample(seed),
                "{from:?} to {to:?}"
            );
        }
    }
}

#[test]
fn the_allowance_is_spent_exactly_and_never_gives_a_wrong_verdict() {
    let mut checker = Checker::default();
    for (codec, store_as) in CODECS
        .into_iter()
        .flat_map(|c| [(c, None), (c, Some(Codec::Lz4))])
    {
        let (batch, rules) = (build(codec, &sample(7)), BatchRules { store_as, ..RULES });
        let mut run = |mut allowance: usize| {
            let result = checker.check(batch.clone(), &rules, NOW, &mut allowance);
            (result.err(), allowance)
        };
        let cost = usize::MAX - run(usize::MAX).1;
        assert_eq!(cost == 0, codec == Codec::None && store_as.is_none());
        for allowance in [0, cost / 20, cost / 2, cost.saturating_sub(1)] {
            assert_eq!(
                run(allowance),
                ((cost > 0).then_some(CheckError::OverAllowance), 0)
            );
        }
        assert_eq!(run(cost), (None, 0));
    }
}

#[test]
fn a_mutated_batch_is_accepted_only_if_it_can_be_read() {
    let mut checker = Checker::default();
    for seed in 0..5000 {
        let rng = &mut Rng::with_seed(seed);
        let good = build(CODECS[rng.usize(..5)], &sample(seed % 7));
        let mut raw = good.to_vec();
        mutate(&mut raw, rng);
        let sealed = altered(&good, |header, body| match rng.u8(..4) {
            0 => header.0[rng.usize(21..HEADER_BYTES)] = rng.u8(..),
            _ => mutate(body, rng),
        });
        let readable = read(
            &BatchHeader::read(&sealed).unwrap(),
            &sealed[HEADER_BYTES..],
        )
        .is_ok();
        for (batch, may_pass) in [(raw.into(), true), (sealed, readable)] {
            if let Ok(batch) = checker.check(batch, &RULES, NOW, &mut { usize::MAX }) {
                assert!(may_pass, "seed {seed}");
                let records = read(&batch.header, &batch.body).unwrap();
                assert!(
                    records
                        .iter()
                        .map(|r| r.offset)
                        .eq(0..=batch.header.last_offset().0)
                );
            }
        }
        assert!(
            checker
                .check(good, &RULES, NOW, &mut { usize::MAX })
                .is_ok(),
            "seed {seed}"
        );
    }
}
