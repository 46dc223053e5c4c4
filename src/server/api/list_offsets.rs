//! ListOffsets, versions 1 to 11: the ends of a log, and the first record at or after a time.
//!
//! Version 4 adds leader epochs. Versions 7, 8, 9 and 11 each add a special timestamp.

use std::rc::Rc;

use foldhash::HashMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::context::Context;
use super::partitions;
use crate::server::core::Core;
use crate::shard::OffsetQuery;
use crate::types::{LeaderEpoch, Timestamp};

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    mut request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    // A partition that is named twice is answered once, with an error.
    let mut mentions = HashMap::<_, usize>::default();
    for topic in &mut request.topics {
        topic.partitions.retain(|asked| {
            let count = mentions
                .entry((topic.name.clone(), asked.partition_index))
                .or_default();
            *count += 1;
            *count == 1
        });
    }
    let mentions = &mentions;
    let questions = request.topics.iter().flat_map(|topic| {
        let found = partitions::by_name(&context.image, &topic.name);
        topic.partitions.iter().map(move |asked| {
            if mentions[&(topic.name.clone(), asked.partition_index)] > 1 {
                return Err(ResponseError::InvalidRequest);
            }
            let question = (
                LeaderEpoch::from_wire(asked.current_leader_epoch),
                query(asked.timestamp, context.version)?,
            );
            Ok((partitions::key(found, asked.partition_index)?, question))
        })
    });
    let find =
        async |core: &Core, key, (epoch, query)| core.shard.find_offset(key, epoch, query).await;
    let mut results = core.per_partition(questions, find).await.into_iter();

    let topics = request.topics.iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .zip(&mut results)
            .map(|(asked, result)| {
                let response = ListOffsetsPartitionResponse::default()
                    .with_partition_index(asked.partition_index);
                match result {
                    Err(error) => response.with_error_code(error.code()),
                    Ok(None) => response,
                    Ok(Some(found)) => response
                        .with_offset(found.offset.0)
                        .with_timestamp(found.timestamp.0)
                        .with_leader_epoch(
                            found
                                .leader_epoch
                                .filter(|_| context.version >= 4)
                                .map_or(-1, |it| it.0),
                        ),
                }
            });
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

fn query(timestamp: i64, version: i16) -> Result<OffsetQuery, ResponseError> {
    match (timestamp, version) {
        (0.., _) => Ok(OffsetQuery::AtOrAfter(Timestamp(timestamp))),
        (-1, _) => Ok(OffsetQuery::Latest),
        (-2, _) | (-4, 8..) => Ok(OffsetQuery::Earliest),
        (-3, 7..) => Ok(OffsetQuery::Newest),
        (-5, 9..) | (-6, 11..) => Ok(OffsetQuery::Tiered),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}
