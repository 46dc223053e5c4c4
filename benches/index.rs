//! The cost of a lookup in the index of a 1 GiB segment, in memory and in a cached file.

use corelog::runtime::LinuxFiles;
use corelog::runtime::disk::{Access, FileSystem};
use corelog::storage::index::{Entry, Index, MIN_INTERVAL_BYTES, Target};
use corelog::types::{Offset, Timestamp};
use criterion::{Criterion, criterion_group, criterion_main};

const ENTRIES: i64 = (1 << 30) / MIN_INTERVAL_BYTES as i64;
/// Offsets, and milliseconds, from one entry to the next.
const STRIDE: i64 = 500;

fn lookup(criterion: &mut Criterion) {
    let mut in_memory = Index::default();
    for number in 0..ENTRIES {
        let entry = Entry {
            offset: Offset(number * STRIDE),
            max_timestamp_before: Timestamp(number * STRIDE - 1),
            position: (number as u64 * MIN_INTERVAL_BYTES) as u32,
        };
        in_memory.offer(entry, MIN_INTERVAL_BYTES);
    }
    let (home, files) = (tempfile::tempdir().unwrap(), LinuxFiles::new(0).unwrap());
    let path = home.path().join("index");
    let mut saved = in_memory.clone();
    saved.save(&files, &path).unwrap();

    let mut group = criterion.benchmark_group("index");
    let mut rng = fastrand::Rng::with_seed(1);
    for (place, index) in [("memory", &in_memory), ("file", &saved)] {
        for by_time in [false, true] {
            let kind = if by_time { "time" } else { "offset" };
            group.bench_function(format!("{place}/{kind}"), |bencher| {
                bencher.iter(|| {
                    let wanted = rng.i64(0..ENTRIES * STRIDE);
                    let search = index.search(match by_time {
                        true => Target::Time(Timestamp(wanted)),
                        false => Target::Offset(Offset(wanted)),
                    });
                    let position = search.finish(|| files.open(&path, Access::Read));
                    assert_eq!(position, (wanted / STRIDE) as u64 * MIN_INTERVAL_BYTES);
                });
            });
        }
    }
    group.finish();
}

criterion_group!(benches, lookup);
criterion_main!(benches);
