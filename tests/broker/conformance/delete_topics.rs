//! DeleteTopics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::metadata::await_topic;
use super::summary::{Names, Summary, error, list};
use super::{Case, Versions, check};
use crate::harness::requests::{EARLIEST, LATEST, TIMEOUT_MS, Topic};
use crate::harness::{Batch, Record};

const VERSIONS: Versions = 1..=6;

impl Summary for DeleteTopicsResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.responses.iter().map(|topic| {
            let name = topic.name.as_ref().map_or("null".into(), |n| names.of(n));
            let id = names.id(topic.topic_id);
            format!("{name} id={id} {}", error(topic.error_code))
        }))
    }
}

/// Deletes a topic as a step towards something else.
pub fn delete(case: &mut Case, topic: &Topic) {
    case.connection.call(5, &by_name(5, &[topic]));
    await_gone(case, topic);
}

fn await_gone(case: &mut Case, topic: &Topic) {
    let unknown = ResponseError::UnknownTopicOrPartition.code();
    await_topic(case, &topic.name, unknown);
}

fn by_name(version: i16, topics: &[&Topic]) -> DeleteTopicsRequest {
    let names = topics.iter().map(|topic| topic.name.clone());
    if version >= 6 {
        let states = names.map(|name| DeleteTopicState::default().with_name(Some(name)));
        request(states.collect())
    } else {
        request(Vec::new()).with_topic_names(names.collect())
    }
}

fn request(topics: Vec<DeleteTopicState>) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default()
        .with_topics(topics)
        .with_timeout_ms(TIMEOUT_MS)
}

#[test]
fn deletes_by_name() {
    check(VERSIONS, |case| {
        let (topic, missing) = (case.topic("a", 2, &[]), case.missing_topic());
        case.ask("twice", &by_name(case.version, &[&topic, &topic]));
        case.ask("delete", &by_name(case.version, &[&topic, &missing]));
        await_gone(case, &topic);
        case.ask("again", &by_name(case.version, &[&topic]));
    });
}

#[test]
fn deletes_by_id() {
    check(6..=6, |case| {
        let (topic, missing) = (case.topic("a", 1, &[]), case.missing_topic());
        let nothing = DeleteTopicState::default().with_name(None);
        let by_id = nothing.clone().with_topic_id(topic.id);
        for (step, state) in [
            ("neither name nor id", nothing.clone()),
            ("both", by_id.clone().with_name(Some(topic.name.clone()))),
            ("unknown", nothing.with_topic_id(missing.id)),
            ("known", by_id),
        ] {
            case.ask(step, &request(vec![state]));
        }
        await_gone(case, &topic);
    });
}

#[test]
fn a_topic_that_is_made_again_is_empty_and_has_a_new_id() {
    check(6..=6, |case| {
        let old = case.topic("a", 1, &[]);
        let batch = Batch::new(&[Record::new("old")]);
        case.connection.append(&old, 0, &batch);
        delete(case, &old);
        let new = case.topic("a", 1, &[]);
        case.note("same id", old.id == new.id);
        case.ask_at(7, "start", &new.list_offsets(&[(0, EARLIEST)]));
        case.ask_at(7, "end", &new.list_offsets(&[(0, LATEST)]));
        case.ask_at(13, "fetch by the old id", &old.fetch(&[(0, 0)]));
        let write = old.produce(&[(0, batch.encode())]);
        case.ask_at(13, "produce by the old id", &write);
    });
}
