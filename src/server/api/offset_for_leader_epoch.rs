//! OffsetForLeaderEpoch, versions 2 to 4: where an epoch ends, so that a reader can check its place.

use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::context::Context;
use super::partitions::ask_owners;
use crate::server::core::Core;
use crate::types::LeaderEpoch;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = ask_owners(
        core,
        &context.image,
        request
            .topics
            .iter()
            .map(|topic| (&topic.topic, &topic.partitions[..])),
        |_, asked| {
            let epochs = [asked.current_leader_epoch, asked.leader_epoch];
            Ok((asked.partition, epochs.map(LeaderEpoch::from_wire)))
        },
        async |core: &Core, key, [current, asked]: [_; 2]| {
            core.shard.end_of_epoch(key, current, asked)
        },
        |asked, result| {
            let response = EpochEndOffset::default().with_partition(asked.partition);
            match result {
                Err(error) => response.with_error_code(error.code()),
                Ok(None) => response,
                Ok(Some((epoch, end))) => {
                    response.with_leader_epoch(epoch.0).with_end_offset(end.0)
                }
            }
        },
    );
    let topics = topics.await.into_iter().map(|(name, partitions)| {
        OffsetForLeaderTopicResult::default()
            .with_topic(name)
            .with_partitions(partitions)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
