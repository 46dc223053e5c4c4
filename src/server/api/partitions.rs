//! Turns the topics and partitions that a request names into keys.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use crate::cluster::{Image, Topic};
use crate::types::{PartitionId, PartitionKey, TopicId};

pub type FoundTopic<'a> = Result<&'a Arc<Topic>, ResponseError>;

pub fn by_name<'a>(image: &'a Image, name: &str) -> FoundTopic<'a> {
    image
        .topic(name)
        .ok_or(ResponseError::UnknownTopicOrPartition)
}

pub fn by_id(image: &Image, id: TopicId) -> FoundTopic<'_> {
    image.topic_by_id(id).ok_or(ResponseError::UnknownTopicId)
}

pub fn key(topic: FoundTopic, partition: i32) -> Result<PartitionKey, ResponseError> {
    let (topic, partition) = (topic?, PartitionId(partition));
    topic
        .partition(partition)
        .ok_or(ResponseError::UnknownTopicOrPartition)?;
    Ok(PartitionKey {
        topic: topic.id,
        partition,
    })
}
