//! The table of requests, and one file for each.

mod alter_configs;
mod api_versions;
mod config_resource;
mod context;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_topic_partitions;
mod dispatch;
mod fetch;
mod fields;
mod incremental_alter_configs;
mod init_producer_id;
mod list_config_resources;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod partitions;
mod produce;
mod repeats;
#[cfg(test)]
mod testing;

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

pub use dispatch::{Call, Close, Running, Started, start};
pub use fetch::{FetchSession, ParkedFetches};
pub use produce::Producing;

type Start = fn(Call) -> Result<Started, Close>;

struct Api {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    start: Start,
}

const fn api(key: ApiKey, versions: RangeInclusive<i16>, start: Start) -> Api {
    Api {
        key,
        versions,
        start,
    }
}

/// Feeds ApiVersions, the version check and dispatch. In the order of the keys.
#[rustfmt::skip]
const APIS: &[Api] = &[
    api(ApiKey::Produce, 3..=13, produce::start),
    api(ApiKey::Fetch, 4..=18, fetch::start),
    api(ApiKey::ListOffsets, 1..=11, |call| call.on_cores(list_offsets::handle)),
    api(ApiKey::Metadata, 0..=13, metadata::start),
    api(ApiKey::ApiVersions, 0..=5, |call| call.on_metadata(api_versions::handle)),
    api(ApiKey::CreateTopics, 2..=7, |call| call.on_metadata(create_topics::handle)),
    api(ApiKey::DeleteTopics, 1..=6, |call| call.on_metadata(delete_topics::handle)),
    api(ApiKey::InitProducerId, 0..=5, |call| call.on_metadata(init_producer_id::handle)),
    api(ApiKey::OffsetForLeaderEpoch, 2..=4, |call| call.on_cores(offset_for_leader_epoch::handle)),
    api(ApiKey::DescribeConfigs, 1..=4, |call| call.on_metadata(describe_configs::handle)),
    api(ApiKey::AlterConfigs, 0..=2, |call| call.on_metadata(alter_configs::handle)),
    api(ApiKey::CreatePartitions, 0..=3, |call| call.on_metadata(create_partitions::handle)),
    api(ApiKey::IncrementalAlterConfigs, 0..=1, |call| call.on_metadata(incremental_alter_configs::handle)),
    api(ApiKey::DescribeCluster, 0..=2, |call| call.on_metadata(describe_cluster::handle)),
    api(ApiKey::ListConfigResources, 0..=1, |call| call.on_metadata(list_config_resources::handle)),
    api(ApiKey::DescribeTopicPartitions, 0..=0, |call| call.on_metadata(describe_topic_partitions::handle)),
];
