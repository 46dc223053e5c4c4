//! Incremental fetch sessions (KIP-227).

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::ForgottenTopic;

use super::fetch::{batch_bytes, filled_topic, waiting};
use super::produce::batch_of;
use super::{Case, Versions, check, delete_records};
use crate::harness::requests::Topic;

const VERSIONS: Versions = 7..=18;

struct Session {
    id: i32,
    epoch: i32,
}

impl Session {
    fn open(case: &mut Case, request: FetchRequest) -> Self {
        let reply = case.ask("open", &request.with_session_epoch(0)).unwrap();
        Self {
            id: reply.session_id,
            epoch: 0,
        }
    }

    /// The session's next request, with these changes.
    fn next(&mut self, changes: FetchRequest) -> FetchRequest {
        self.epoch += 1;
        self.at(self.epoch, changes)
    }

    fn at(&self, epoch: i32, request: FetchRequest) -> FetchRequest {
        request.with_session_id(self.id).with_session_epoch(epoch)
    }
}

fn unchanged() -> FetchRequest {
    FetchRequest::default().with_min_bytes(1)
}

fn forgetting(topic: &Topic, partition: i32) -> FetchRequest {
    let forgotten = ForgottenTopic::default()
        .with_topic(topic.name.clone())
        .with_topic_id(topic.id)
        .with_partitions(vec![partition]);
    unchanged().with_forgotten_topics_data(vec![forgotten])
}

#[test]
fn replies_list_only_partitions_with_news() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 3, &[]);
        let mut session = Session::open(case, topic.fetch(&[(0, 0), (1, 0)]));
        case.ask("no news", &session.next(unchanged()));
        case.connection.append(&topic, 1, &batch_of(2));
        case.ask("new data", &session.next(unchanged()));
        case.ask("offset not moved", &session.next(unchanged()));
        case.ask("offset moved", &session.next(topic.fetch(&[(1, 2)])));
        case.ask("partition added", &session.next(topic.fetch(&[(2, 0)])));
        case.ask("out of range", &session.next(topic.fetch(&[(0, 5)])));
        case.ask("still out of range", &session.next(unchanged()));
        case.ask("forgotten", &session.next(forgetting(&topic, 0)));
        case.connection.append(&topic, 0, &batch_of(9));
        case.ask("data in the forgotten", &session.next(unchanged()));
    });
}

#[test]
fn a_new_high_watermark_is_news_without_data() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 2, &[]);
        let mut session = Session::open(case, topic.fetch(&[(0, 0), (1, 0)]));
        case.connection.append(&topic, 0, &batch_of(1));
        case.connection.append(&topic, 1, &batch_of(1));
        case.ask("room for one", &session.next(unchanged().with_max_bytes(1)));
    });
}

#[test]
fn partitions_that_return_data_move_to_the_back() {
    check(VERSIONS, |case| {
        let topic = filled_topic(case, "a", 3);
        let mut session = Session::open(case, topic.fetch(&[(0, 9), (1, 9), (2, 9)]));
        let rewound = topic.fetch(&[(0, 0), (1, 0), (2, 0)]);
        case.ask(
            "turn 1",
            &session.next(rewound.with_max_bytes(batch_bytes())),
        );
        for turn in 2..=4 {
            let request = session.next(unchanged().with_max_bytes(batch_bytes()));
            case.ask(&format!("turn {turn}"), &request);
        }
    });
}

#[test]
fn an_incremental_fetch_waits_on_the_whole_session() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 2, &[]);
        let mut session = Session::open(case, topic.fetch(&[(0, 0), (1, 0)]));
        let request = session.next(waiting(unchanged()));
        let parked = case.connection.send(case.version, &request);
        case.listen("before the write");
        case.connect().append(&topic, 1, &batch_of(1));
        case.hear("after the write", &parked);
    });
}

#[test]
fn checks_the_id_and_the_epoch() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let full = topic.fetch(&[(0, 0)]);
        let session = Session::open(case, full.clone());
        case.ask("epoch skipped", &session.at(2, unchanged()));
        case.ask("right epoch", &session.at(1, unchanged()));
        case.ask("epoch repeated", &session.at(1, unchanged()));
        let unknown = session
            .at(2, unchanged())
            .with_session_id(session.id ^ 1 << 30);
        case.ask("unknown id", &unknown);
        case.ask("close", &session.at(-1, full));
        case.ask("after closing", &session.at(2, unchanged()));
    });
}

#[test]
fn epoch_0_replaces_the_session() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 2, &[]);
        let old = Session::open(case, topic.fetch(&[(0, 0)]));
        let reply = case.ask("replace", &old.at(0, topic.fetch(&[(1, 0)])));
        let id = reply.unwrap().session_id;
        case.connection.append(&topic, 0, &batch_of(1));
        case.connection.append(&topic, 1, &batch_of(1));
        case.ask("the new one", &Session { id, epoch: 0 }.next(unchanged()));
    });
}

#[test]
fn names_and_ids_do_not_mix() {
    check(12..=13, |case| {
        let topic = case.topic("a", 1, &[]);
        let mut session = Session::open(case, topic.fetch(&[(0, 0)]));
        let other = if case.version == 12 { 13 } else { 12 };
        case.ask_at(
            other,
            "the other kind",
            &session.next(topic.fetch(&[(0, 0)])),
        );
    });
}

#[test]
fn a_new_log_start_is_news() {
    check(VERSIONS, |case| {
        let topic = filled_topic(case, "a", 2);
        let mut session = Session::open(case, topic.fetch(&[(0, 9), (1, 9)]));
        case.connection.call(2, &delete_records::trim(&topic, 1, 3));
        case.ask("after the trim", &session.next(unchanged()));
    });
}
