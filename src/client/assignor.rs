//! What the members of a classic consumer group tell each other, and the `range` assignment.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::{Decodable, Encodable, Message};

use super::error::{ClientError, Result};
use super::text;
use crate::types::PartitionId;

pub const PROTOCOL_TYPE: &str = "consumer";
/// The one assignor that Java, librdkafka and most other clients all offer by default.
pub const RANGE: &str = "range";

/// Partitions by topic.
pub type Assignment = BTreeMap<String, Vec<PartitionId>>;

/// Gives each subscriber of a topic a run of its partitions. The first get the longer runs.
/// `subscriptions` are in the order of the members' ids, and so is the result.
pub fn assign_ranges(
    subscriptions: &[Vec<String>],
    partition_counts: &BTreeMap<String, usize>,
) -> Vec<Assignment> {
    let mut subscribers = BTreeMap::<_, Vec<_>>::new();
    for (member, topics) in subscriptions.iter().enumerate() {
        topics
            .iter()
            .for_each(|topic| subscribers.entry(topic).or_default().push(member));
    }
    let mut assignments = vec![Assignment::new(); subscriptions.len()];
    for (topic, members) in subscribers {
        let count = partition_counts.get(topic).copied().unwrap_or(0);
        let mut partitions = (0..count as i32).map(PartitionId);
        for (rank, &member) in members.iter().enumerate() {
            let share = count / members.len() + usize::from(rank < count % members.len());
            assignments[member]
                .entry(topic.clone())
                .or_default()
                .extend(partitions.by_ref().take(share));
        }
    }
    assignments
}

pub fn encode_subscription(topic: &str) -> Bytes {
    encode(&ConsumerProtocolSubscription::default().with_topics(vec![text(topic)]))
}

pub fn decode_subscription(bytes: Bytes) -> Result<Vec<String>> {
    let subscription: ConsumerProtocolSubscription = decode(bytes)?;
    Ok(subscription
        .topics
        .iter()
        .map(ToString::to_string)
        .collect())
}

pub fn encode_assignment(assignment: &Assignment) -> Bytes {
    let topics = assignment.iter().map(|(topic, partitions)| {
        TopicPartition::default()
            .with_topic(text(topic))
            .with_partitions(partitions.iter().map(|id| id.0).collect())
    });
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect()))
}

pub fn decode_assignment(bytes: Bytes) -> Result<Assignment> {
    let topics = decode::<ConsumerProtocolAssignment>(bytes)?
        .assigned_partitions
        .into_iter();
    Ok(topics
        .map(|topic| {
            (
                topic.topic.to_string(),
                topic.partitions.into_iter().map(PartitionId).collect(),
            )
        })
        .collect())
}

fn encode<T: Message + Encodable>(message: &T) -> Bytes {
    let mut out = BytesMut::new();
    out.put_i16(T::VERSIONS.max);
    message
        .encode(&mut out, T::VERSIONS.max)
        .expect("the names came from the wire, so they fit on it");
    out.freeze()
}

/// Later versions only add fields at the end, and version 0 has all that is needed here.
fn decode<T: Decodable + Default>(mut bytes: Bytes) -> Result<T> {
    match bytes.try_get_i16() {
        Ok(_) => T::decode(&mut bytes, 0)
            .map_err(|_| ClientError::BadReply("a group member's data is malformed".into())),
        Err(_) => Ok(T::default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_is_split_among_its_subscribers() {
        let subscriptions = [vec!["a", "gone"], vec!["a", "b"], vec!["b", "a"]]
            .map(|topics| topics.into_iter().map(String::from).collect());
        let counts = BTreeMap::from([("a".into(), 5), ("b".into(), 1)]);
        let assignments = assign_ranges(&subscriptions, &counts);
        let of = |member: usize, topic: &str| {
            Vec::from_iter(assignments[member][topic].iter().map(|id| id.0))
        };
        assert_eq!(
            [of(0, "a"), of(1, "a"), of(2, "a")],
            [vec![0, 1], vec![2, 3], vec![4]]
        );
        assert_eq!(
            [of(1, "b"), of(2, "b"), of(0, "gone")],
            [vec![0], vec![], vec![]]
        );
        assert_eq!(
            decode_assignment(encode_assignment(&assignments[1])).unwrap(),
            assignments[1]
        );
    }
}
