//! OffsetForLeaderEpoch, versions 2 to 4: where an epoch ends, so that a reader can check its place.

use std::rc::Rc;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use super::context::Context;
use super::partitions;
use crate::server::core::Core;
use crate::types::LeaderEpoch;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let questions = request.topics.iter().flat_map(|topic| {
        let found = partitions::by_name(&context.image, &topic.topic);
        topic.partitions.iter().map(move |asked| {
            let epochs =
                [asked.current_leader_epoch, asked.leader_epoch].map(LeaderEpoch::from_wire);
            Ok((partitions::key(found, asked.partition)?, epochs))
        })
    });
    let find = async |core: &Core, key, [current, asked]: [_; 2]| {
        core.shard.end_of_epoch(key, current, asked)
    };
    let mut results = core.per_partition(questions, find).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut results)
            .map(|(asked, result)| {
                let response = EpochEndOffset::default().with_partition(asked.partition);
                match result {
                    Err(error) => response.with_error_code(error.code()),
                    Ok(None) => response,
                    Ok(Some((epoch, end))) => {
                        response.with_leader_epoch(epoch.0).with_end_offset(end.0)
                    }
                }
            });
        OffsetForLeaderTopicResult::default()
            .with_topic(topic.topic.clone())
            .with_partitions(partitions.collect())
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
