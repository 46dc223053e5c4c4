//! What a Metadata reply says about brokers, topics and leaders.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;

use super::error::{ClientError, Result, accepted};
use crate::types::{NodeId, PartitionId, TopicId};

pub struct Topic {
    pub name: String,
    pub id: TopicId,
    pub internal: bool,
    /// Indexed by partition id, and never empty.
    pub partitions: Vec<Partition>,
}

pub struct Partition {
    pub id: PartitionId,
    pub leader: Option<NodeId>,
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
}

impl Topic {
    pub fn from_reply(mut reply: MetadataResponseTopic) -> Result<Self> {
        let name = reply.name.unwrap_or_default().to_string();
        match ResponseError::try_from_code(reply.error_code) {
            Some(ResponseError::UnknownTopicOrPartition) => {
                return Err(ClientError::NoSuchTopic(name));
            }
            Some(code @ ResponseError::InvalidTopicException) => {
                let message = Some(format!("'{name}' is not a valid topic name"));
                return Err(ClientError::Refused { code, message });
            }
            _ => accepted(reply.error_code, None)?,
        }
        reply
            .partitions
            .sort_by_key(|partition| partition.partition_index);
        let ids = reply
            .partitions
            .iter()
            .map(|partition| partition.partition_index);
        if !ids.eq(0..reply.partitions.len().max(1) as i32) {
            return Err(ClientError::left_out("a partition"));
        }
        let nodes = |ids: &[BrokerId]| ids.iter().map(|id| NodeId(id.0)).collect();
        let partitions = reply.partitions.iter().map(|partition| Partition {
            id: PartitionId(partition.partition_index),
            leader: (partition.leader_id.0 >= 0).then_some(NodeId(partition.leader_id.0)),
            replicas: nodes(&partition.replica_nodes),
            in_sync: nodes(&partition.isr_nodes),
        });
        Ok(Self {
            name,
            id: TopicId(reply.topic_id),
            internal: reply.is_internal,
            partitions: partitions.collect(),
        })
    }

    pub fn partition(&self, id: PartitionId) -> Result<&Partition> {
        let found = usize::try_from(id.0)
            .ok()
            .and_then(|index| self.partitions.get(index));
        found.ok_or_else(|| ClientError::NoSuchPartition {
            topic: self.name.clone(),
            partition: id,
            count: self.partitions.len(),
        })
    }

    /// The `chosen` partitions if they all exist, or every partition if none is chosen.
    pub fn select(&self, chosen: &[PartitionId]) -> Result<Vec<PartitionId>> {
        let mut ids = match chosen {
            [] => self
                .partitions
                .iter()
                .map(|partition| partition.id)
                .collect(),
            _ => chosen
                .iter()
                .map(|&id| Ok(self.partition(id)?.id))
                .collect::<Result<Vec<_>>>()?,
        };
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    /// The partitions that have a leader.
    pub fn online_partitions(&self) -> Vec<PartitionId> {
        self.partitions
            .iter()
            .filter_map(|partition| partition.leader.map(|_| partition.id))
            .collect()
    }

    /// Groups `partitions` by leader. It is a passing error for one to have none.
    pub fn by_leader(
        &self,
        partitions: impl IntoIterator<Item = PartitionId>,
    ) -> Result<BTreeMap<NodeId, Vec<PartitionId>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for id in partitions {
            let leader = self
                .partition(id)?
                .leader
                .ok_or_else(|| ClientError::Refused {
                    code: ResponseError::LeaderNotAvailable,
                    message: Some(format!("partition {id} of '{}' has no leader", self.name)),
                })?;
            groups.entry(leader).or_default().push(id);
        }
        Ok(groups)
    }
}

/// A broker's address in the form that sockets take.
pub fn address(host: &str, port: i32) -> String {
    match host.contains(':') {
        true => format!("[{host}]:{port}"),
        false => format!("{host}:{port}"),
    }
}
