//! Consumer groups, through the real binary.

mod consumers;
mod coordinator;
mod scale;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    FindCoordinatorRequest, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest,
};

use crate::harness::Connection;
use crate::harness::requests::text;

const NO_DELAY: (&str, &str) = ("group.initial.rebalance.delay.ms", "0");
/// Longer than any test.
const SESSION_MS: i32 = 1_800_000;

fn create_offsets_topic(connection: &mut Connection) {
    let find = FindCoordinatorRequest::default().with_key("any".into());
    assert_eq!(connection.call(3, &find).error_code, 0);
}

/// Up to version 3, this makes a member in one step.
fn join(group: &str, metadata_bytes: usize) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default()
        .with_name("p".into())
        .with_metadata(vec![7; metadata_bytes].into());
    JoinGroupRequest::default()
        .with_group_id(text(group))
        .with_session_timeout_ms(SESSION_MS)
        .with_rebalance_timeout_ms(SESSION_MS)
        .with_protocol_type("custom".into())
        .with_protocols(vec![protocol])
}

/// The leader's gives every member a few bytes.
fn sync(group: &str, joined: &JoinGroupResponse) -> SyncGroupRequest {
    assert_eq!(joined.error_code, 0);
    let assignments = joined.members.iter().map(|member| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(vec![1; 32].into())
    });
    SyncGroupRequest::default()
        .with_group_id(text(group))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
        .with_assignments(assignments.collect())
}

fn heartbeat(group: &str, joined: &JoinGroupResponse) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(text(group))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
}
