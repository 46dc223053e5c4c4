//! A topic as the cluster knows it, and the rules for its name.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::config::Overrides;
use crate::types::{LeaderEpoch, NodeId, PartitionId, TopicId};

/// Where the group coordinators keep their state.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// Leaves room in a 255-byte directory name for a dash and a partition number.
const MAX_NAME_BYTES: usize = 249;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// Indexed by partition number, and never empty.
    pub partitions: Vec<PartitionState>,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionState {
    pub leader: NodeId,
    pub leader_epoch: LeaderEpoch,
    /// The preferred leader comes first.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
}

impl Topic {
    /// Whether only the broker itself may write to the topic.
    pub fn is_internal(&self) -> bool {
        &*self.name == OFFSETS_TOPIC
    }

    pub fn partition(&self, partition: PartitionId) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(partition.0).ok()?)
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions[0].replicas.len()
    }
}

/// Accepts the names that Kafka accepts, all of which are safe as part of a file name.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let problem = if name.is_empty() || name.len() > MAX_NAME_BYTES {
        "a topic name must have 1 to 249 characters"
    } else if name == "." || name == ".." {
        "a topic cannot be named '.' or '..'"
    } else if !name.bytes().all(is_legal) {
        "a topic name may hold only ASCII letters, digits, '.', '_' and '-'"
    } else {
        return Ok(());
    };
    Err(Refusal::new(ResponseError::InvalidTopicException, problem))
}

/// Kafka's metric names write '.' as '_', so no two topics may have the same result here.
pub(super) fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}
