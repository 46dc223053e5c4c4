//! Membership of a consumer group, by the classic protocol, which groups of either kind admit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::assignor::{
    PROTOCOL_TYPE, RANGE, assign_ranges, decode_assignment, decode_subscription, encode_assignment,
    encode_subscription,
};
use super::error::{ClientError, Result, accepted};
use super::groups::{Group, GroupOffsets};
use super::{Client, Offsets, text, wire_ms};
use crate::types::PartitionId;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
const SESSION_TIMEOUT: Duration = Duration::from_secs(30);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(60);
/// A rebalance waits for its slowest member, which by other clients' default has five minutes.
const LONGEST_REBALANCE: Duration = Duration::from_secs(310);

/// One member, subscribed to one topic. It heartbeats only when it is called.
pub struct Member {
    group: Group,
    topic: String,
    id: StrBytes,
    /// `None` while the member has to join.
    generation: Option<i32>,
    last_heartbeat: Instant,
    /// What the leader based its assignment on. Only it notices when a topic grows.
    partition_counts: BTreeMap<String, usize>,
}

impl Member {
    pub fn new(group: &str, topic: &str) -> Self {
        Self {
            group: Group::new(group),
            topic: topic.into(),
            id: StrBytes::new(),
            generation: None,
            last_heartbeat: Instant::now(),
            partition_counts: BTreeMap::new(),
        }
    }

    /// Waits for a rebalance, and returns the partitions that the member has after it.
    pub fn join(&mut self, client: &mut Client) -> Result<Vec<PartitionId>> {
        loop {
            let attempt = self.try_join(client);
            if let Some(partitions) = self.unless_ousted(attempt)? {
                return Ok(partitions);
            }
        }
    }

    /// Heartbeats if that is due. `false` means that the member has to [`join`](Self::join) again.
    pub fn keep_alive(&mut self, client: &mut Client) -> Result<bool> {
        if let Some(generation) = self.generation
            && self.last_heartbeat.elapsed() >= HEARTBEAT_INTERVAL
        {
            self.last_heartbeat = Instant::now();
            let request = HeartbeatRequest::default()
                .with_group_id(text(self.group.name()))
                .with_generation_id(generation)
                .with_member_id(self.id.clone());
            let beat = self
                .group
                .ask(client, &request, |reply| accepted(reply.error_code, None));
            self.unless_ousted(beat)?;
            if count_partitions(client, self.partition_counts.keys())? != self.partition_counts {
                self.generation = None;
            }
        }
        Ok(self.generation.is_some())
    }

    pub fn committed(&mut self, client: &mut Client) -> Result<Offsets> {
        Ok(self
            .group
            .committed(client)?
            .remove(&self.topic)
            .unwrap_or_default())
    }

    /// `false` if the group has moved on without this member, and so refused the offsets.
    pub fn commit(&mut self, client: &mut Client, offsets: Offsets) -> Result<bool> {
        let Some(generation) = self.generation else {
            return Ok(false);
        };
        let offsets = GroupOffsets::from([(self.topic.clone(), offsets)]);
        let committed = self.group.commit(client, &self.id, generation, &offsets);
        Ok(self.unless_ousted(committed)?.is_some())
    }

    /// Frees the member's partitions at once. If that fails, the end of its session does it.
    pub fn leave(self, client: &mut Client) {
        let request = LeaveGroupRequest::default()
            .with_group_id(text(self.group.name()))
            .with_member_id(self.id);
        self.group.tell(client, &request);
    }

    fn try_join(&mut self, client: &mut Client) -> Result<Vec<PartitionId>> {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text(RANGE))
            .with_metadata(encode_subscription(&self.topic));
        let request = JoinGroupRequest::default()
            .with_group_id(text(self.group.name()))
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(wire_ms(SESSION_TIMEOUT))
            .with_rebalance_timeout_ms(wire_ms(REBALANCE_TIMEOUT))
            .with_protocol_type(text(PROTOCOL_TYPE))
            .with_protocols(vec![protocol]);
        let joined = self
            .group
            .ask_within(LONGEST_REBALANCE, client, &request, |reply| {
                if reply.error_code != ResponseError::MemberIdRequired.code() {
                    accepted(reply.error_code, None)?;
                }
                Ok(reply)
            })?;
        self.id = joined.member_id;
        accepted(joined.error_code, None)?;

        let request = SyncGroupRequest::default()
            .with_group_id(text(self.group.name()))
            .with_generation_id(joined.generation_id)
            .with_member_id(self.id.clone())
            .with_assignments(self.assign(client, joined.members)?);
        let mut assignment =
            self.group
                .ask_within(LONGEST_REBALANCE, client, &request, |reply| {
                    accepted(reply.error_code, None)?;
                    decode_assignment(reply.assignment)
                })?;
        self.generation = Some(joined.generation_id);
        self.last_heartbeat = Instant::now();
        Ok(assignment.remove(&self.topic).unwrap_or_default())
    }

    /// Only the leader is told the `members`; for the others this yields nothing.
    fn assign(
        &mut self,
        client: &mut Client,
        mut members: Vec<JoinGroupResponseMember>,
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        let subscriptions = members
            .iter()
            .map(|member| decode_subscription(member.metadata.clone()));
        let subscriptions = subscriptions.collect::<Result<Vec<_>>>()?;
        self.partition_counts = count_partitions(client, subscriptions.iter().flatten())?;
        let assignments = assign_ranges(&subscriptions, &self.partition_counts);
        let shares = members
            .into_iter()
            .zip(&assignments)
            .map(|(member, assignment)| {
                SyncGroupRequestAssignment::default()
                    .with_member_id(member.member_id)
                    .with_assignment(encode_assignment(assignment))
            });
        Ok(shares.collect())
    }

    /// `None` for the errors that tell a member to join again.
    fn unless_ousted<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        use ResponseError::{
            IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
        };
        match result.as_ref().err().and_then(ClientError::code) {
            Some(UnknownMemberId) => self.id = StrBytes::new(),
            Some(MemberIdRequired | RebalanceInProgress | IllegalGeneration) => {}
            _ => return result.map(Some),
        }
        self.generation = None;
        Ok(None)
    }
}

/// A topic that does not exist has no partitions.
fn count_partitions<'a>(
    client: &mut Client,
    topics: impl Iterator<Item = &'a String>,
) -> Result<BTreeMap<String, usize>> {
    let mut counts = BTreeMap::from_iter(topics.map(|topic| (topic.clone(), 0)));
    for (topic, count) in &mut counts {
        match client.topic(topic) {
            Ok(topic) => *count = topic.partitions.len(),
            Err(ClientError::NoSuchTopic(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(counts)
}
