//! Producers that outrun the disk, and clients that hold memory without using it.

use std::thread;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use crate::harness::connection::{encode_request, frame};
use crate::harness::load::Load;
use crate::harness::requests::{Topic, text};
use crate::harness::{
    Batch, Broker, Codec, Connection, NoReply, PATIENCE, Record, eventually, status_number,
};

const MIB: u64 = 1 << 20;
const BUDGET: u64 = 16 * MIB;
const SMALL_BUDGET: (&str, &str) = ("memory.bytes", "16777216");
const SMALL_SOCKETS: (&str, &str) = ("socket.send.buffer.bytes", "4096");
/// Leaves the shortage of memory as the only reason to close a connection.
const NO_TIMEOUT: (&str, &str) = ("request.timeout.ms", "3600000");

/// Runs the jobs at once, each on a connection of its own. Returns the budget's highest reading.
fn peak_during(
    broker: &mut Broker,
    jobs: impl IntoIterator<Item = impl FnOnce(&mut Connection) + Send>,
) -> u64 {
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for job in jobs {
            let mut connection = broker.connect();
            threads.push(scope.spawn(move || job(&mut connection)));
        }
        let mut peak = 0;
        while !threads.iter().all(|thread| thread.is_finished()) {
            peak = broker.counters().memory_bytes.max(peak);
        }
        peak
    })
}

fn peak_resident_bytes(broker: &Broker) -> u64 {
    status_number(&broker.proc_dir(), "VmHWM") << 10
}

#[test]
fn the_budget_holds_under_a_flood_and_nothing_is_lost() {
    let mut broker = Broker::start(&[SMALL_BUDGET]);
    let mut admin = broker.connect();
    let shapes = [
        (300, 200, 30),
        (100, 3000, 30),
        (1, 12_000, 600),
        (8, 200_000, 10),
        (7, 1_000_000, 3),
    ];
    let loads = shapes.map(|(partitions, value_bytes, count)| {
        let name = format!("flood-{value_bytes}");
        (Load::new(&mut admin, &name, partitions, value_bytes), count)
    });
    // Encoded ahead, so that the senders are as fast as the sockets.
    let floods = loads.each_ref().map(|(load, count)| {
        let encode = |offset| frame(&encode_request(0, 9, &load.request(offset).with_acks(0)));
        let bytes = (0..*count).map(encode).collect::<Vec<_>>().concat();
        move |connection: &mut Connection| {
            connection.send_bytes(&bytes);
            load.end(connection);
        }
    });
    let peak = peak_during(&mut broker, floods);
    // Batches are copied into their tails while their requests still count.
    assert!(peak < BUDGET * 3 / 2, "{peak} bytes");
    for (load, count) in &loads {
        load.verify(&mut admin, *count);
    }
}

#[test]
fn connections_that_wait_for_memory_do_not_hold_it_all() {
    let broker = Broker::start(&[SMALL_BUDGET, ("socket.listen.backlog.size", "512")]);
    let mut admin = broker.connect();
    let load = Load::new(&mut admin, "crowd", 1, 100_000);
    // Each has a request read ahead, behind a fetch that never ends.
    let quiet = admin.create_topic("quiet", 1, &[]);
    let parked = quiet.fetch(&[(0, 0)]).with_max_wait_ms(i32::MAX);
    let bytes = [
        frame(&encode_request(1, 12, &parked)),
        frame(&encode_request(2, 9, &load.request(0))),
    ];
    let mut crowd: Vec<_> = (0..400).map(|_| broker.connect()).collect();
    for connection in &mut crowd {
        connection.send_bytes(&bytes.concat()[..65_000]);
    }
    let large = Load::new(&mut admin, "large", 7, 1_000_000);
    large.write(&mut admin, 0..2, 1);
}

/// A request of a few bytes, which a topic that stores no compressed batch turns into megabytes.
fn expanding(connection: &mut Connection, partitions: i32) -> (Topic, Vec<(i32, Bytes)>) {
    let settings = [("compression.type", "uncompressed")];
    let topic = connection.create_topic("expanding", partitions, &settings);
    let batch = Batch::new(&[Record::new(vec![0; 1_000_000])]);
    let batch = batch.compressed(Codec::Zstd).encode();
    let parts = (0..partitions).map(|partition| (partition, batch.clone()));
    (topic, parts.collect())
}

#[test]
fn batches_that_the_broker_expands_count_against_the_budget() {
    let mut broker = Broker::start(&[SMALL_BUDGET]);
    let mut connection = broker.connect();
    let (topic, parts) = expanding(&mut connection, 1);
    // With a reader about, the tail keeps the batch.
    connection.read_batches(&topic, 0, 0);
    connection.call(9, &topic.produce(&parts));
    assert!(broker.counters().memory_bytes >= 1_000_000);

    let request = frame(&encode_request(0, 9, &topic.produce(&parts).with_acks(0)));
    let load = Load {
        topic,
        partitions: 0..1,
        value_bytes: 0,
    };
    let flood = |connection: &mut Connection| {
        connection.send_bytes(&request.repeat(100));
        eventually("every batch", || {
            (load.end(connection) == 101).then_some(())
        });
    };
    let peak = peak_during(&mut broker, [flood]);
    assert!(peak < BUDGET * 3 / 2, "{peak} bytes");
}

#[test]
fn one_request_cannot_expand_beyond_the_budget() {
    let broker = Broker::start(&[SMALL_BUDGET]);
    let mut connection = broker.connect();
    let (topic, parts) = expanding(&mut connection, 400);
    let before = peak_resident_bytes(&broker);
    let reply = connection.call(9, &topic.produce(&parts));
    let written = &reply.responses[0].partition_responses;
    let taken = written.iter().take_while(|it| it.error_code == 0).count();
    assert!((1..8).contains(&taken), "{taken} batches");
    let retry = ResponseError::RequestTimedOut.code();
    assert!(written[taken..].iter().all(|it| it.error_code == retry));
    assert!(peak_resident_bytes(&broker) - before < 8 * BUDGET);
}

#[test]
fn long_checks_leave_threads_for_the_disk() {
    let broker = Broker::start(&[]);
    let mut admin = broker.connect();
    let topic = admin.create_topic("heavy", 1, &[]);
    let batch = Batch::new(&[Record::new(vec![0; 30 << 20])]);
    let parts = vec![(0, batch.compressed(Codec::Zstd).encode()); 4];
    let threads = || status_number(&broker.proc_dir(), "Threads");
    let before = threads();
    let mut crowd: Vec<_> = (0..30).map(|_| broker.connect()).collect();
    let sent = crowd
        .iter_mut()
        .map(|it| it.send(9, &topic.produce(&parts)));
    for (pending, connection) in sent.collect::<Vec<_>>().iter().zip(&mut crowd) {
        let reply = connection.receive(pending).unwrap();
        assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
    }
    assert!(threads() < before + 10, "{before} became {}", threads());
}

/// Announces a Produce request of `bytes`, and sends its beginning.
fn half_sent(broker: &Broker, bytes: u64) -> Connection {
    let mut connection = broker.connect();
    connection.send_bytes(&[&(bytes as u32).to_be_bytes()[..], &[0; 100]].concat());
    connection
}

#[test]
fn half_sent_huge_requests_leave_room_for_others() {
    let mut broker = Broker::start(&[SMALL_BUDGET, NO_TIMEOUT]);
    let stalled: Vec<_> = (0..8).map(|_| half_sent(&broker, 7 * MIB)).collect();
    eventually("the reservation", || {
        (broker.counters().memory_bytes > 7 * MIB).then_some(())
    });
    let mut connection = broker.connect();
    let load = Load::new(&mut connection, "others", 2, 500_000);
    load.write(&mut connection, 0..5, 4);
    assert!(broker.counters().memory_bytes < 14 * MIB);
    drop(stalled);
    Load::new(&mut connection, "huge", 7, 1_000_000).write(&mut connection, 0..2, 1);
}

#[test]
fn half_sent_requests_that_fill_the_budget_are_closed() {
    let mut broker = Broker::start(&[SMALL_BUDGET, NO_TIMEOUT]);
    let mut connection = broker.connect();
    let load = Load::new(&mut connection, "others", 3, 1_000_000);
    let _stalled: Vec<_> = (0..15).map(|_| half_sent(&broker, MIB)).collect();
    eventually("the reservations", || {
        (broker.counters().memory_bytes > 15 * MIB).then_some(())
    });
    let mut writer = broker.connect();
    thread::scope(|scope| {
        scope.spawn(|| load.write(&mut writer, 0..3, 1));
        // Requests other than Produce do not wait for memory.
        connection.create_topic("meanwhile", 1, &[]);
    });
}

#[test]
fn a_half_sent_request_of_any_size_is_closed_at_its_deadline() {
    let broker = Broker::start(&[("request.timeout.ms", "200")]);
    for mut stalled in [1000, MIB, 50 * MIB].map(|bytes| half_sent(&broker, bytes)) {
        assert_eq!(stalled.await_reply(PATIENCE), Err(NoReply::Closed));
    }
}

/// Fills a new topic's tail with `mib` MiB, and asks for them without ever reading.
fn never_reading(broker: &Broker, name: &str, mib: i32) -> Connection {
    let (mut writer, mut reader) = (broker.connect(), broker.connect());
    let load = Load::new(&mut writer, name, mib, 1_000_000);
    load.verify(&mut writer, 0);
    (0..mib).for_each(|partition| load.only(partition).write(&mut writer, 0..1, 1));
    let starts: Vec<_> = (0..mib).map(|partition| (partition, 0)).collect();
    reader.send(12, &load.topic.fetch(&starts));
    reader.await_reply(PATIENCE).unwrap();
    reader
}

#[test]
fn a_reader_that_never_reads_is_closed_at_its_deadline() {
    let broker = Broker::start(&[SMALL_SOCKETS, ("request.timeout.ms", "1000")]);
    let reader = never_reading(&broker, "unread", 4);
    eventually("the close", || reader.is_closed_by_broker().then_some(()));
}

#[test]
fn readers_that_hold_the_budget_are_closed_for_a_producer() {
    let broker = Broker::start(&[SMALL_BUDGET, SMALL_SOCKETS, NO_TIMEOUT]);
    let unread = |number| never_reading(&broker, &format!("unread-{number}"), 2);
    // Together they leave the budget short of tight, and too little for a request of 7 MB.
    let readers: Vec<_> = (0..5).map(unread).collect();
    let mut connection = broker.connect();
    Load::new(&mut connection, "others", 7, 1_000_000).write(&mut connection, 0..3, 1);
    eventually("a close", || {
        let mut readers = readers.iter();
        readers.any(Connection::is_closed_by_broker).then_some(())
    });
}

#[test]
fn a_fetch_cannot_make_the_broker_keep_names_without_end() {
    let broker = Broker::start(&[]);
    let mut connection = broker.connect();
    let mut request = connection.create_topic("known", 1, &[]).fetch(&[(0, 0)]);
    let unknown = |number| {
        let name = text(&format!("{number:030000}"));
        request.topics[0].clone().with_topic(name)
    };
    let unknown: Vec<_> = (0..100).map(unknown).collect();
    request.topics.extend(unknown);
    let request = request.with_max_wait_ms(i32::MAX).with_session_epoch(0);
    let session = connection.call(12, &request).session_id;
    let next = request.with_session_id(session).with_session_epoch(1);
    let gone = ResponseError::FetchSessionIdNotFound.code();
    assert_eq!(connection.call(12, &next).error_code, gone);
}
