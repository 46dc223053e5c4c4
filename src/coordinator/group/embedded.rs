//! The subscriptions and assignments that consumers put inside classic requests.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicName,
};
use kafka_protocol::protocol::{Decodable, Encodable, Message};

use super::Env;
use super::record::{Partitions, Protocol, by_topic};
use super::text::Name;
use crate::types::{PartitionId, PartitionKey};
use crate::wire::frame::decode_embedded;

/// The protocol type of groups whose members send these formats. Other types are opaque.
pub const CONSUMER: &str = "consumer";

pub struct Subscription {
    version: i16,
    pub fields: ConsumerProtocolSubscription,
}

impl Subscription {
    /// A consumer repeats the same subscription under each of its protocols.
    pub fn parse(protocols: &[Protocol]) -> Option<Self> {
        let (version, fields) = parse(&protocols.first()?.metadata)?;
        Some(Self { version, fields })
    }

    pub fn owned(&self, env: &Env) -> Partitions {
        let owned = self.fields.owned_partitions.iter();
        resolve(env, owned.map(|owned| (&owned.topic.0, &owned.partitions)))
    }

    /// Encodes an assignment in the version that this subscriber speaks.
    pub fn assignment<'a>(
        &self,
        env: &Env,
        partitions: impl IntoIterator<Item = &'a PartitionKey>,
    ) -> Bytes {
        let topics = by_topic(partitions)
            .into_iter()
            .filter_map(|(id, partitions)| {
                let name = TopicName(env.topic_name(id)?);
                Some(
                    TopicPartition::default()
                        .with_topic(name)
                        .with_partitions(partitions),
                )
            });
        let mut out = self.version.to_be_bytes().to_vec();
        ConsumerProtocolAssignment::default()
            .with_assigned_partitions(topics.collect())
            .encode(&mut out, self.version)
            .expect("subscriptions and assignments have the same versions");
        out.into()
    }
}

/// `None` if the bytes are malformed, or hold state of a client-side assignor that the broker's
/// assignors could not carry on.
pub fn parse_assignment(env: &Env, bytes: &Bytes) -> Option<Partitions> {
    if bytes.is_empty() {
        return Some(Partitions::new());
    }
    let (_, assignment) = parse::<ConsumerProtocolAssignment>(bytes)?;
    let topics = assignment.assigned_partitions.iter();
    let partitions = resolve(env, topics.map(|topic| (&topic.topic.0, &topic.partitions)));
    assignment
        .user_data
        .is_none_or(|data| data.is_empty())
        .then_some(partitions)
}

fn parse<M: Message + Decodable>(bytes: &Bytes) -> Option<(i16, M)> {
    let mut bytes = bytes.clone();
    // Later versions only append fields.
    let version = bytes.try_get_i16().ok()?.min(M::VERSIONS.max);
    Some((version, decode_embedded::<M>(bytes, version).ok()?))
}

/// Leaves out partitions that do not exist.
fn resolve<'a>(env: &Env, topics: impl Iterator<Item = (&'a Name, &'a Vec<i32>)>) -> Partitions {
    let mut keys = Partitions::new();
    for (name, partitions) in topics {
        let Some(topic) = env.image.topic(name) else {
            continue;
        };
        let partitions = partitions.iter().copied().map(PartitionId);
        let existing = partitions.filter(|partition| topic.partition(*partition).is_some());
        keys.extend(existing.map(|partition| PartitionKey {
            topic: topic.id,
            partition,
        }));
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::frame::MAX_ARRAY_ELEMENTS;

    #[test]
    fn a_subscription_has_the_limits_of_a_request() {
        let parses = |topics: usize| {
            let mut bytes = 0i16.to_be_bytes().to_vec();
            ConsumerProtocolSubscription::default()
                .with_topics(vec![Name::new(); topics])
                .encode(&mut bytes, 0)
                .unwrap();
            parse::<ConsumerProtocolSubscription>(&Bytes::from(bytes)).is_some()
        };
        assert!(parses(MAX_ARRAY_ELEMENTS));
        assert!(!parses(MAX_ARRAY_ELEMENTS + 1));
    }
}
