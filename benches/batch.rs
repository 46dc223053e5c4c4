//! The cost of checking a produced batch, for the shapes that the workloads send.

use corelog::types::{Codec, Timestamp, TimestampType};
use corelog::wire::check::{BatchRules, Checker};
use corelog::wire::records::BatchBuilder;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const RULES: BatchRules = BatchRules {
    max_batch_bytes: 1_048_588,
    max_record_bytes: usize::MAX,
    require_keys: false,
    timestamp_type: TimestampType::CreateTime,
    before_max_ms: i64::MAX,
    after_max_ms: 3_600_000,
    store_as: None,
    level: 0,
    allow_zstd: true,
};

fn json(rng: &mut fastrand::Rng, bytes: usize) -> String {
    let mut text = String::new();
    while text.len() < bytes {
        let (device, reading) = (rng.u16(..1000), rng.u32(..100_000));
        text += &format!(r#"{{"device":"sensor-{device}","reading":{reading},"ok":true}}"#);
    }
    text.truncate(bytes);
    text
}

fn check(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("check");
    let shapes = [
        (Codec::None, 1, 100),
        (Codec::None, 148, 100),
        (Codec::None, 512, 1024),
        (Codec::Gzip, 128, 512),
        (Codec::Snappy, 128, 512),
        (Codec::Lz4, 128, 512),
        (Codec::Zstd, 128, 512),
    ];
    for (codec, records, value_bytes) in shapes {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut builder = BatchBuilder::new(codec);
        for _ in 0..records {
            builder.push(NOW, None, Some(json(&mut rng, value_bytes).as_bytes()), &[]);
        }
        let batch = builder.finish();
        let mut checker = Checker::default();
        group.throughput(Throughput::Elements(records));
        group.bench_function(format!("{codec:?}/{records}x{value_bytes}"), |bencher| {
            bencher.iter(|| {
                checker
                    .check(batch.clone(), &RULES, NOW, &mut { usize::MAX })
                    .unwrap()
            });
        });
    }
    group.finish();
}

criterion_group!(benches, check);
criterion_main!(benches);
