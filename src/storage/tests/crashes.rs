//! Whenever the machine crashes or the disk fails, what was acknowledged stays.

use std::rc::Rc;

use super::broker::Broker;
use super::files::Crash;
use super::seeds;
use super::workload::{
    Shape, assert_reached, block_batch, create_topics, live_and_crash, mixed_batch, run_all,
    sized_batch, work,
};
use super::world::{Tally, World};
use crate::config::{Durability, TopicConfig};
use crate::storage::store::IDLE_MS;
use crate::types::{Offset, PartitionKey};

const EVENTS: &[&str] = &[
    "acknowledged starts",
    "backlog reads",
    "bypass",
    "clean stops",
    "cooled logs",
    "crashes in recovery",
    "cut tails",
    "deleted topics",
    "descriptor cap",
    "evictions",
    "exhausted journals",
    "expiries",
    "grown journals",
    "index files",
    "removed segments",
    "reserved space",
    "reused journals",
    "sealed segments",
    "tail reads",
    "times found",
    "void reads",
    "waits for memory",
    "write-back",
];

fn crash_often(seeds: std::ops::Range<u64>, durability: Durability, shape: Shape) -> Tally {
    run_all(seeds.map(|seed| World::new(seed, durability)), |world| {
        create_topics(world);
        live_and_crash(world, shape);
    })
}

#[test]
fn crashes_lose_nothing_that_was_acknowledged() {
    let tally = crash_often(seeds(0..60), Durability::PowerLoss, mixed_batch);
    assert_reached(&tally, EVENTS);
}

#[test]
fn what_recovery_cut_never_comes_back() {
    let tally = crash_often(seeds(100..140), Durability::PowerLoss, block_batch);
    assert_reached(&tally, &["cut tails", "bypass"]);
}

#[test]
fn without_flushes_only_power_loss_costs_records() {
    let tally = crash_often(seeds(200..230), Durability::ProcessCrash, mixed_batch);
    assert_reached(&tally, &["cut tails", "bypass", "acknowledged starts"]);
    crash_often(seeds(230..245), Durability::ProcessCrash, block_batch);
}

#[test]
#[should_panic(expected = "an acknowledged record is lost")]
fn a_disk_that_ignores_flushes_is_found_out() {
    let worlds = (0..20).map(|seed| World::new(seed, Durability::PowerLoss));
    run_all(worlds, |world| {
        let key = world.create_topic("topic", TopicConfig::default());
        world.live(1, async move |broker| {
            broker.world.files.state().ignores_flushes = true;
            broker.append(key, sized_batch(&broker.world, 100));
            broker.commit(key).await;
        });
        world.crash(Crash::PowerLoss);
        world.live(1, async |_| {});
    });
}

#[test]
fn a_store_acknowledges_nothing_after_a_failed_write_or_flush() {
    let worlds = seeds(300..360).map(|seed| World::new(seed, Durability::PowerLoss));
    run_all(worlds, |world| {
        create_topics(world);
        world.live(1, async |broker| {
            let (world, store) = (&broker.world, &broker.stores[0]);
            world.files.state().writes_until_failure = Some(world.random(0..120));
            broker.spawn(async |broker| work(broker, mixed_batch, usize::MAX).await);
            broker.until(|| world.files.state().has_failed).await;
            broker.disk.executor.sleep(1000).await;
            assert!(broker.failed.get().is_some(), "the failure went unnoticed");
            let promises =
                || [&store.counters.commits, &store.counters.checkpoints].map(|it| it.get());
            let before = promises();
            broker.disk.executor.sleep(2000).await;
            assert_eq!(promises(), before);
        });
        world.crash(world.pick(&[Crash::Process, Crash::PowerLoss]));
        world.live(2, async |_| {});
    });
}

#[test]
fn a_long_run_of_appends_to_one_log_takes_several_commits() {
    let world = Rc::new(World::new(1, Durability::PowerLoss));
    let key = world.create_topic("topic", TopicConfig::default());
    world.live(1, async move |broker| {
        for _ in 0..10 {
            broker.append(key, sized_batch(&broker.world, 1_000_000));
        }
        broker.commit(key).await;
        assert_eq!(broker.store(key).counters.commits.get(), 2);
    });
    world.crash(Crash::PowerLoss);
    world.live(1, async |_| {});
}

#[test]
fn idle_logs_give_back_all_memory_and_descriptors() {
    let worlds = seeds(400..420).map(|seed| World::new(seed, Durability::PowerLoss));
    run_all(worlds, |world| {
        create_topics(world);
        world.live(1, async |broker| {
            let (world, store) = (&broker.world, &broker.stores[0]);
            work(broker, mixed_batch, 100).await;
            world.pass_ms(IDLE_MS as u64 + 1);
            let is_cold = || {
                store.sweep(world.now.get());
                store.warm.borrow().is_empty()
            };
            broker.until(is_cold).await;
            broker.disk.executor.sleep(20_000).await;
            assert_eq!(broker.budget.used(), 0);
            assert_eq!(store.open_descriptors.get(), 0);
            assert_eq!(store.unwritten_bytes.get(), 0);
            assert_eq!(store.cache.borrow().bytes, 0);
        });
    });
}

#[test]
fn a_long_active_segment_is_searched_through_its_index_file() {
    let world = Rc::new(World::new(1, Durability::PowerLoss));
    let key = world.create_topic("topic", TopicConfig::default());
    for _ in 0..2 {
        world.live(1, async move |broker| {
            let (world, log) = (&broker.world, broker.log(key));
            for _ in 0..80 {
                world.pass_ms(10);
                broker.append(key, sized_batch(world, 66_000));
                broker.commit(key).await;
            }
            broker.store(key).checkpoint().await;
            assert!(log.borrow().active().summary.index.unsaved() < 64);
            let records = world.model(key).unwrap().records.clone();
            for record in records {
                broker.read(key, record.offset, (1, true)).await.unwrap();
                broker.find_time(key, record.timestamp).await;
            }
        });
        world.crash(Crash::PowerLoss);
    }
}

/// The process crashes within `changes` of the end of `prepare`, and the power fails in recovery.
fn crash_twice(changes: u64, prepare: impl AsyncFn(&Broker, PartitionKey) + Copy + 'static) {
    let worlds = seeds(0..250).map(|seed| World::new(seed, Durability::PowerLoss));
    run_all(worlds, |world| {
        let key = world.create_topic("topic", TopicConfig::default());
        world.live(1, async move |broker| {
            let world = &broker.world;
            broker.append(key, sized_batch(world, 100));
            broker.store(key).checkpoint().await;
            prepare(broker, key).await;
            world.files.state().changes_left = Some(world.random(1..changes));
            broker.disk.executor.sleep(10_000).await;
        });
        world.crash(Crash::Process);
        world.files.state().changes_left = Some(world.random(1..10));
        world.live(1, async |_| {});
        world.crash(Crash::PowerLoss);
        world.live(1, async |_| {});
    });
}

#[test]
fn replay_does_not_rewrite_a_block_on_the_word_of_an_unflushed_frame() {
    crash_twice(2, async |broker, key| {
        broker.append(key, sized_batch(&broker.world, 100));
    });
}

#[test]
fn recovery_removes_nothing_on_the_word_of_an_unflushed_checkpoint() {
    crash_twice(8, async |broker, key| {
        broker.log(key).borrow_mut().roll();
        broker.store(key).touch(&broker.log(key));
        broker.store(key).checkpoint().await;
        broker.world.model(key).unwrap().start = Offset(1);
        broker.store(key).advance_start(&broker.log(key), Offset(1));
    });
}
