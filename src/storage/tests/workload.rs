//! Random work for a broker, and lives that end in random crashes.

use std::rc::Rc;

use super::broker::Broker;
use super::files::Crash;
use super::world::{Tally, World};
use crate::config::TopicConfig;
use crate::runtime::disk::BLOCK_BYTES;
use crate::storage::journal::INITIAL_BYTES;
use crate::storage::store::IDLE_MS;
use crate::types::{Codec, Offset, PartitionKey, ProducerId, Timestamp};
use crate::wire::check::CheckedBatch;
use crate::wire::records::BatchBuilder;

/// Makes the next batch.
pub type Shape = fn(&World) -> CheckedBatch;

/// Bytes that no other value has.
pub fn value(world: &World, size: u64) -> Vec<u8> {
    let word = world.random(0..u64::MAX).to_le_bytes();
    let mut value = word[..7].repeat(size as usize / 7 + 1);
    value.truncate(size as usize);
    value
}

pub fn sized_batch(world: &World, size: u64) -> CheckedBatch {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(world.now.get(), Some(b"k"), Some(&value(world, size)), &[]);
    builder.finish_checked()
}

pub fn mixed_batch(world: &World) -> CheckedBatch {
    let mut builder = BatchBuilder::new(Codec::None);
    let most = world.pick(&[40, 40, 600, 600, 5000, 30_000]);
    for _ in 0..world.random(1..4) {
        let time = Timestamp(world.now.get().0 - world.random(0..500) as i64);
        let value = value(world, world.random(0..most));
        builder.push(time, Some(b"k"), Some(&value), &[]);
    }
    if world.one_in(2) {
        let sequence = world.random(0..1000) as i32;
        builder.set_producer(ProducerId(world.random(0..4) as i64), 0, sequence);
    }
    builder.finish_checked()
}

/// Exactly one block, so that what an earlier life left behind would continue the log.
pub fn block_batch(world: &World) -> CheckedBatch {
    let batch = sized_batch(world, BLOCK_BYTES - 71);
    assert_eq!(batch.header.size() as u64, BLOCK_BYTES);
    batch
}

pub fn create_topics(world: &World) {
    for number in 0..world.random(1..6) {
        let config = TopicConfig {
            segment_bytes: world.pick(&[30_000, 200_000, 1_000_000]),
            segment_ms: world.pick(&[50_000, i64::MAX]),
            retention_ms: world.pick(&[None, None, Some(60_000)]),
            retention_bytes: world.pick(&[None, None, Some(100_000)]),
            ..TopicConfig::default()
        };
        world.create_topic(&format!("topic{number}"), config);
    }
}

/// Several lives, each on another number of cores, and a last one that checks what is left.
pub fn live_and_crash(world: &Rc<World>, shape: Shape) {
    for _ in 0..6 {
        // A crash in recovery, or several, and then one at any later point.
        while world.one_in(2) {
            world.files.state().changes_left = Some(world.random(0..40));
            world.live(world.random(1..4) as u16, async |_| {});
            world.crash(world.pick(&[Crash::Process, Crash::PowerLoss]));
        }
        let most = world.pick(&[60, 600]);
        world.live(world.random(1..4) as u16, async move |broker| {
            let world = &broker.world;
            world.files.state().changes_left = Some(world.random(1..most));
            broker.spawn(compact_for_ever);
            work(broker, shape, 150).await;
            broker.close().await;
        });
        world.crash(world.pick(&[Crash::Process, Crash::PowerLoss, Crash::PowerLoss]));
    }
    world.live(1, async |broker| {
        for key in broker.keys() {
            broker.apply_retention(key);
            broker.until(|| broker.leftovers(key).is_empty()).await;
        }
    });
}

pub async fn work(broker: &Rc<Broker>, shape: Shape, steps: usize) {
    let world = &broker.world;
    let pause = world.pick(&[3, 20, 100]);
    for _ in 0..steps {
        let key = world.pick(&broker.keys());
        let (start, end) = {
            let model = world.model(key).unwrap();
            (model.start, model.acknowledged)
        };
        let back = world.random(0..(end - start) as u64 + 1);
        let offset = Offset(end.0 - world.pick(&[back, back.min(3)]) as i64);
        match world.random(0..100) {
            0..55 => produce(broker, key, shape).await,
            55..78 => {
                let limit = world.pick(&[0, 100, 3000, 20_000, 500_000]);
                let limits = (limit, world.one_in(2));
                broker.spawn(async move |broker| drop(broker.read(key, offset, limits).await));
            }
            78..86 => {
                let model = world.model(key).unwrap();
                let record = model.records.get(offset.0 as usize);
                let target = record.map_or(world.now.get(), |record| record.timestamp);
                broker.spawn(async move |broker| broker.find_time(key, target).await);
            }
            86..91 => broker.apply_retention(key),
            91..96 => sweep(broker),
            96..99 => broker.spawn(async move |broker| broker.delete_records(key, offset).await),
            _ => broker.recreate(key).await,
        }
        world.pass_ms(world.random(0..100));
        broker.disk.executor.sleep(world.random(1..pause)).await;
        observe(broker);
    }
}

async fn compact_for_ever(broker: &Rc<Broker>) {
    let world = &broker.world;
    loop {
        for key in broker.keys() {
            broker.compact(key, world.pick(&[1, 600, 1 << 20])).await;
        }
        assert_eq!(world.tally.borrow().get("failed passes").unwrap_or(&0), &0);
        broker.disk.executor.sleep(100).await;
    }
}

async fn produce(broker: &Broker, key: PartitionKey, shape: Shape) {
    for _ in 0..broker.world.pick(&[1, 1, 2, 6]) {
        let batch = shape(&broker.world);
        let size = batch.header.size();
        while !broker.budget.has_room(size) {
            broker.world.count("waits for memory", true);
            for store in &broker.stores {
                store.relieve_memory(size);
            }
            broker.disk.executor.sleep(50).await;
        }
        broker.append(key, batch);
    }
}

fn sweep(broker: &Broker) {
    let world = &broker.world;
    world.pass_ms(world.pick(&[0, IDLE_MS as u64 + 1]));
    for store in &broker.stores {
        let warm = store.warm.borrow().len();
        store.sweep(world.now.get());
        world.count("cooled logs", store.warm.borrow().len() < warm);
    }
}

fn observe(broker: &Broker) {
    let world = &broker.world;
    for store in &broker.stores {
        let counters = &store.counters;
        world.count("bypass", counters.bypass_bytes.get() > 0);
        world.count("write-back", counters.writeback_bytes.get() > 0);
        world.count("reused journals", counters.checkpoints.get() > 2);
        let mut journal = store.journal.borrow_mut();
        world.count(
            "grown journals",
            journal.idle_half().size >= INITIAL_BYTES * 2,
        );
        world.count("exhausted journals", journal.is_exhausted());
        let descriptors = store.open_descriptors.get();
        assert!(descriptors <= world.options.descriptors);
        world.count("descriptor cap", descriptors == world.options.descriptors);
    }
    for log in broker.keys().into_iter().map(|key| broker.log(key)) {
        let log = log.borrow();
        let (first, active) = (&log.segments[0], log.active());
        let index = &first.summary.index;
        let is_evicted = log.standing.warm && active.tail.start() > 0;
        let mut neighbours = log.segments.array_windows();
        let has_gap = neighbours.any(|[a, b]| a.summary.next_offset < b.summary.base_offset);
        world.count("gaps between segments", has_gap);
        world.count("drafts in use", first.is_draft);
        world.count(
            "compacted index files",
            first.summary.revision > 0 && index.size() > 8,
        );
        world.count("sealed segments", first.sealed);
        world.count("removed segments", log.files_version() > 0);
        world.count("index files", index.unsaved() == 0 && index.size() > 8);
        world.count("evictions", is_evicted && log.last_read != Timestamp::NONE);
        world.count("reserved space", active.extending);
    }
}

/// Runs `run` on each world, and sums what they counted.
pub fn run_all(worlds: impl Iterator<Item = World>, run: impl Fn(&Rc<World>)) -> Tally {
    let mut total = Tally::new();
    for world in worlds.map(Rc::new) {
        let _note = world.note_seed();
        run(&world);
        for (event, count) in world.tally.take() {
            *total.entry(event).or_default() += count;
        }
    }
    total
}

pub fn assert_reached(tally: &Tally, events: &[&str]) {
    for event in events {
        assert!(tally.get(event) > Some(&0), "no {event} in {tally:#?}");
    }
}
