//! DescribeLogDirs, versions 1 to 5: which data directory holds each partition, and its size.
//!
//! Version 4 adds the size of each file system and the space left on it.

use std::collections::BTreeSet;
use std::path::{self, Path};
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::context::Context;
use super::fields::text;
use super::partitions;
use crate::cluster::Image;
use crate::runtime::{blocking, machine};
use crate::server::core::Core;
use crate::types::PartitionKey;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let wanted = wanted(&context.image, &request);
    let place = async |core: &Core, key, ()| core.shard.placement(key);
    let placements = core
        .per_partition(wanted.iter().map(|(_, key)| Ok((*key, ()))), place)
        .await;
    let roots = context.config.log_dirs.clone();
    let mut results: Vec<_> =
        blocking(move || roots.iter().map(|root| describe(root)).collect()).await;
    for ((name, key), placement) in wanted.into_iter().zip(placements) {
        // A partition that has just been deleted is in no directory.
        let Ok((directory, size)) = placement else {
            continue;
        };
        let partition = DescribeLogDirsPartition::default()
            .with_partition_index(key.partition.0)
            .with_partition_size(size as i64);
        let topics = &mut results[directory].topics;
        match topics.last_mut().filter(|last| last.name.as_str() == name) {
            Some(topic) => topic.partitions.push(partition),
            None => topics.push(
                DescribeLogDirsTopic::default()
                    .with_name(text(name))
                    .with_partitions(vec![partition]),
            ),
        }
    }
    DescribeLogDirsResponse::default().with_results(results)
}

/// The partitions that exist among those asked for, each with its topic's name.
fn wanted<'a>(
    image: &'a Image,
    request: &'a DescribeLogDirsRequest,
) -> BTreeSet<(&'a str, PartitionKey)> {
    let Some(topics) = &request.topics else {
        let all = image
            .topics()
            .flat_map(|topic| partitions::all(topic).map(|key| (&*topic.name, key)));
        return all.collect();
    };
    let named = topics.iter().flat_map(|asked| {
        let topic = partitions::by_name(image, &asked.topic);
        let keys = asked
            .partitions
            .iter()
            .flat_map(move |index| partitions::key(topic, *index));
        keys.map(|key| (asked.topic.as_str(), key))
    });
    named.collect()
}

/// Blocks on the file system.
fn describe(root: &Path) -> DescribeLogDirsResult {
    let shown = path::absolute(root).unwrap_or_else(|_| root.to_owned());
    let result = DescribeLogDirsResult::default().with_log_dir(text(&shown.to_string_lossy()));
    match machine::disk_space(root) {
        Ok(space) => result
            .with_total_bytes(space.total_bytes as i64)
            .with_usable_bytes(space.usable_bytes as i64),
        Err(_) => result.with_error_code(ResponseError::KafkaStorageError.code()),
    }
}
