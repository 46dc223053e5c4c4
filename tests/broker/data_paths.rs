//! Which way bytes take to the disk and back, as the counters and the files show it.

use std::fs;
use std::thread;

use kafka_protocol::messages::{DeleteTopicsRequest, FetchRequest};
use rustix::fs::OFlags;
use rustix::process::Signal;

use crate::harness::connection::{encode_request, frame};
use crate::harness::load::Load;
use crate::harness::requests::TIMEOUT_MS;
use crate::harness::{Batch, Broker, PATIENCE, eventually};

const LARGE: usize = 256 << 10;
/// Of [`LARGE`] values: more than socket buffers hold.
const BACKLOG: i64 = 64;

#[test]
fn pipelined_requests_share_commits() {
    let mut broker = Broker::start(&[]);
    let mut connection = broker.connect();
    let load = Load::new(&mut connection, "shared", 1, 10);
    let requests = (0..100).flat_map(|it| frame(&encode_request(it, 9, &load.request(it.into()))));
    connection.send_bytes(&requests.collect::<Vec<_>>());
    (0..100).for_each(|_| drop(connection.receive_frame().unwrap()));
    let together = broker.counters().commits;
    assert!((1..50).contains(&together), "{together} commits");
    load.write(&mut connection, 100..120, 1);
    assert_eq!(broker.counters().commits, together + 20);
    load.verify(&mut connection, 120);
}

#[test]
fn small_appends_are_journaled_and_large_ones_are_not() {
    let mut broker = Broker::start(&[]);
    let mut connection = broker.connect();
    Load::new(&mut connection, "small", 1, 1000).write(&mut connection, 0..20, 1);
    let small = broker.counters();
    assert!(small.bypass_bytes == 0 && small.journal_bytes >= 20_000);

    // The journal serves until the segment's file is open.
    let load = Load::new(&mut connection, "large", 1, LARGE);
    let mut written = 0;
    let before = eventually("the first bypass", || {
        load.write(&mut connection, written..written + 1, 1);
        written += 1;
        Some(broker.counters()).filter(|it| it.bypass_bytes > 0)
    });
    load.write(&mut connection, written..written + 20, 1);
    let after = broker.counters();
    assert!(after.bypass_bytes - before.bypass_bytes >= 18 * LARGE as u64);
    assert!(after.journal_bytes - before.journal_bytes < 3 * LARGE as u64);
    broker.kill();
    broker.restart(&[]);
    load.verify(&mut broker.connect(), written + 20);
}

#[test]
fn segments_and_journals_are_written_with_direct_io() {
    let broker = Broker::start(&[]);
    let mut connection = broker.connect();
    Load::new(&mut connection, "direct", 1, LARGE).write(&mut connection, 0..8, 1);
    let flags_of = |name: &str| -> Vec<OFlags> {
        let descriptors = fs::read_dir(broker.proc_dir().join("fd")).unwrap();
        let flags = descriptors.filter_map(|descriptor| {
            let descriptor = descriptor.ok()?;
            let target = fs::read_link(descriptor.path()).ok()?;
            let info = broker.proc_dir().join("fdinfo");
            let info = fs::read_to_string(info.join(descriptor.file_name())).ok()?;
            let octal = info.split_once("flags:")?.1.split_whitespace().next()?;
            let flags = OFlags::from_bits_retain(u32::from_str_radix(octal, 8).unwrap());
            target.ends_with(name).then_some(flags)
        });
        flags.collect()
    };
    for name in ["direct-0/00000000000000000000.log", "journal/core-0.a"] {
        // Creating a file takes a plain descriptor for a moment.
        eventually(&format!("direct descriptors of {name}"), || {
            let all = flags_of(name);
            let are_direct = all.iter().all(|flags| flags.contains(OFlags::DIRECT));
            // `O_DSYNC` is one of the two bits of `O_SYNC`.
            (are_direct && all.iter().any(|flags| flags.intersects(OFlags::SYNC))).then_some(())
        });
    }
}

#[test]
fn a_waiting_reader_is_woken_and_served_from_the_tail() {
    let mut broker = Broker::start(&[]);
    let (mut writer, mut reader) = (broker.connect(), broker.connect());
    let load = Load::new(&mut writer, "tail", 2, LARGE);
    let mut received = 0;
    for partition in 0..2 {
        load.only(partition).verify(&mut reader, 0);
        for offset in 0..10 {
            let request = load.topic.fetch(&[(partition, offset)]);
            let pending = reader.send(12, &request.with_max_wait_ms(i32::MAX));
            load.only(partition)
                .write(&mut writer, offset..offset + 1, 1);
            let reply = reader.receive(&pending).unwrap();
            let records = reply.responses[0].partitions[0].records.as_ref().unwrap();
            let next = load.check(partition, offset, &Batch::decode_all(records));
            assert_eq!(next, offset + 1);
            received += records.len() as u64;
        }
    }
    let counters = broker.counters();
    assert_eq!(counters.tail_bytes, received);
    assert_eq!(counters.sendfile_bytes + counters.direct_read_bytes, 0);
}

/// A broker with one sealed segment that holds the backlog, and nothing of it in memory.
fn broker_with_backlog() -> (Broker, Load) {
    let segment_bytes = (BACKLOG as usize * (LARGE + 100)).to_string();
    let mut broker = Broker::start(&[("log.segment.bytes", &segment_bytes)]);
    let mut connection = broker.connect();
    let load = Load::new(&mut connection, "backlog", 1, LARGE);
    load.write(&mut connection, 0..BACKLOG + 1, 4);
    broker.stop();
    broker.restart(&[]);
    (broker, load)
}

fn whole_backlog(load: &Load) -> FetchRequest {
    let mut request = load.topic.fetch(&[(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    request
}

#[test]
fn a_backlog_goes_by_sendfile_and_the_newest_stored_bytes_do_not() {
    let (mut broker, load) = broker_with_backlog();
    load.verify(&mut broker.connect(), BACKLOG + 1);
    let counters = broker.counters();
    assert!(counters.sendfile_bytes >= BACKLOG as u64 * LARGE as u64);
    let last_batch = load.batch(0, BACKLOG).len() as u64;
    assert_eq!(counters.direct_read_bytes, last_batch);
    assert_eq!(counters.tail_bytes, 0);
}

#[test]
fn a_slow_reader_gets_its_backlog_though_the_topic_is_replaced_and_another_reader_leaves() {
    let (mut broker, load) = broker_with_backlog();
    let (mut slow, mut leaving) = (broker.connect(), broker.connect());
    let pending = slow.send(12, &whole_backlog(&load));
    leaving.send(12, &whole_backlog(&load));
    slow.await_reply(PATIENCE).unwrap();
    leaving.await_reply(PATIENCE).unwrap();
    drop(leaving);

    let mut admin = broker.connect();
    let delete = DeleteTopicsRequest::default()
        .with_topic_names(vec![load.topic.name.clone()])
        .with_timeout_ms(TIMEOUT_MS);
    assert_eq!(admin.call(5, &delete).responses[0].error_code, 0);
    Load::new(&mut admin, "backlog", 1, LARGE - 1).write(&mut admin, 0..8, 4);
    eventually("the removal of the old files", || {
        let mut trash = fs::read_dir(broker.data_dir().join("deleted")).unwrap();
        trash.next().is_none().then_some(())
    });
    assert!(broker.counters().sendfile_bytes < BACKLOG as u64 * LARGE as u64);

    let reply = slow.receive(&pending).unwrap();
    let records = reply.responses[0].partitions[0].records.as_ref().unwrap();
    assert_eq!(load.check(0, 0, &Batch::decode_all(records)), BACKLOG);
    eventually("the last descriptor of the old segment to close", || {
        let descriptors = fs::read_dir(broker.proc_dir().join("fd")).unwrap();
        let mut targets = descriptors.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
        let is_held = targets.any(|it| it.to_string_lossy().ends_with(".log (deleted)"));
        (!is_held).then_some(())
    });
}

/// Requires that the partition's files hold whole batches and no other byte. Returns how many.
fn stored_records(broker: &Broker, load: &Load, partition: i32) -> i64 {
    let directory = format!("{}-{partition}", load.topic.name.as_str());
    let files = fs::read_dir(broker.data_dir().join(directory)).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.retain(|path| path.extension().unwrap() == "log");
    files.sort();
    files.iter().fold(0, |first, path| {
        let bytes = fs::read(path).unwrap();
        let batches = Batch::decode_all(&bytes);
        let size: usize = batches.iter().map(|batch| batch.encode().len()).sum();
        assert_eq!(bytes.len(), size, "the length of {path:?}");
        load.check(partition, first, &batches)
    })
}

#[test]
fn a_clean_stop_leaves_exact_segments_also_under_load() {
    for (signal, value_bytes) in [(Signal::TERM, 3000), (Signal::INT, 70_001)] {
        let mut broker = Broker::start(&[("log.segment.bytes", "1048576")]);
        let (mut writer, mut watcher) = (broker.connect(), broker.connect());
        let quiet = Load::new(&mut writer, "quiet", 2, value_bytes);
        quiet.write(&mut writer, 0..20, 4);
        let busy = Load::new(&mut writer, "busy", 4, value_bytes);
        let acknowledged = thread::scope(|scope| {
            let writer = scope.spawn(|| busy.write_until_refused(&mut writer, 0..i64::MAX, 8));
            eventually("some load", || (busy.end(&mut watcher) > 40).then_some(()));
            broker.signal(signal);
            writer.join().unwrap()
        });
        assert!(broker.wait().success());
        assert!((0..2).all(|partition| stored_records(&broker, &quiet, partition) == 20));
        assert!((0..4).all(|partition| stored_records(&broker, &busy, partition) >= acknowledged));
        broker.restart(&[]);
        busy.verify(&mut broker.connect(), acknowledged);
    }
}
