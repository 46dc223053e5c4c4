//! The cost of framing a group commit, and of reading the frame back in recovery.

use std::hint::black_box;

use corelog::runtime::disk::block_ceil;
use corelog::storage::frame::{Frame, FrameWriter, HEADER_BYTES, Place, RANGE_HEADER_BYTES};
use corelog::types::{Offset, PartitionId, PartitionKey, TopicId};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use uuid::Uuid;

const SALT: u32 = 0x5A17;

fn write(blocks: &mut [u8], partitions: usize, bytes: &[u8]) {
    let mut frame = FrameWriter::new(blocks);
    for partition in 0..partitions {
        let place = Place {
            key: PartitionKey {
                topic: TopicId(Uuid::from_u128(1)),
                partition: PartitionId(partition as i32),
            },
            segment: Offset(0),
            position: 0,
        };
        frame.add(place, bytes.len()).copy_from_slice(bytes);
    }
    frame.finish(SALT, 0, true);
}

fn framing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("journal");
    for (partitions, range_bytes) in [(1, 200), (16, 1024), (256, 1024), (6, 60 << 10)] {
        let bytes = vec![7; range_bytes];
        let size = HEADER_BYTES + partitions * (RANGE_HEADER_BYTES + range_bytes);
        let mut blocks = vec![0; block_ceil(size as u64) as usize];
        write(&mut blocks, partitions, &bytes);
        group.throughput(Throughput::Bytes((partitions * range_bytes) as u64));
        group.bench_function(format!("write/{partitions}x{range_bytes}"), |bencher| {
            bencher.iter(|| write(black_box(&mut blocks), partitions, &bytes));
        });
        group.bench_function(format!("read/{partitions}x{range_bytes}"), |bencher| {
            bencher.iter(|| {
                let frame = Frame::read(black_box(&blocks), SALT, 0).unwrap();
                assert_eq!(frame.ranges().count(), partitions);
            });
        });
    }
    group.finish();
}

criterion_group!(benches, framing);
criterion_main!(benches);
