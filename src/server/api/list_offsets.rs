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
use super::partitions::ask_owners;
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
    let topics = ask_owners(
        core,
        &context.image,
        request
            .topics
            .iter()
            .map(|topic| (&topic.name, &topic.partitions[..])),
        |topic, asked| {
            if mentions[&(topic.clone(), asked.partition_index)] > 1 {
                return Err(ResponseError::InvalidRequest);
            }
            let epoch = LeaderEpoch::from_wire(asked.current_leader_epoch);
            let query = query(asked.timestamp, context.version)?;
            Ok((asked.partition_index, (epoch, query)))
        },
        async |core: &Core, key, (epoch, query)| core.shard.find_offset(key, epoch, query).await,
        |asked, result| {
            let response =
                ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            match result {
                Err(error) => response.with_error_code(error.code()),
                Ok(None) => response,
                Ok(Some(found)) => {
                    let epoch = found.leader_epoch.filter(|_| context.version >= 4);
                    response
                        .with_offset(found.offset.0)
                        .with_timestamp(found.timestamp.0)
                        .with_leader_epoch(epoch.map_or(-1, |it| it.0))
                }
            }
        },
    );
    let topics = topics.await.into_iter().map(|(name, partitions)| {
        ListOffsetsTopicResponse::default()
            .with_name(name)
            .with_partitions(partitions)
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
