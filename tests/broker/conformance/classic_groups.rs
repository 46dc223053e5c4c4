//! The classic group protocol: JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolSubscription, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::coordinators::group;
use super::summary::{Names, Summary, error, list, unless_error};
use super::{Case, Versions, check};
use crate::harness::connection::Pending;
use crate::harness::requests::{TIMEOUT_MS, Topic, text};
use crate::harness::{Connection, eventually};

const JOIN_VERSIONS: Versions = 0..=9;
const SYNC_VERSIONS: Versions = 0..=5;

impl Summary for JoinGroupResponse {
    fn summary(&self, names: &Names) -> String {
        let members = self.members.iter().map(|member| {
            let (id, instance) = (names.id(&member.member_id), &member.group_instance_id);
            format!("{id} {instance:?} {}", member.metadata.escape_ascii())
        });
        let details = format!(
            "{} generation={} type={:?} protocol={:?} leader={} skip={} {}",
            names.id(&self.member_id),
            self.generation_id,
            self.protocol_type,
            self.protocol_name,
            names.id(&self.leader),
            self.skip_assignment,
            list(members)
        );
        unless_error(self.error_code, details)
    }
}

impl Summary for SyncGroupResponse {
    fn summary(&self, _: &Names) -> String {
        let (kind, protocol) = (&self.protocol_type, &self.protocol_name);
        let assignment = self.assignment.escape_ascii();
        let details = format!("type={kind:?} protocol={protocol:?} assignment='{assignment}'");
        unless_error(self.error_code, details)
    }
}

impl Summary for HeartbeatResponse {
    fn summary(&self, _: &Names) -> String {
        error(self.error_code)
    }
}

impl Summary for LeaveGroupResponse {
    fn summary(&self, _: &Names) -> String {
        let members = self.members.iter().map(|member| error(member.error_code));
        unless_error(self.error_code, format!("ok {}", list(members)))
    }
}

/// A member with a connection of its own, since a parked JoinGroup holds one up.
pub struct Member {
    pub connection: Connection,
    pub group: String,
    pub id: StrBytes,
    pub generation: i32,
    /// What it joins with, apart from its id.
    pub offer: JoinGroupRequest,
    pub join_version: i16,
    word: &'static str,
}

impl Member {
    /// Of a made-up protocol type, whose bytes the broker must not look into.
    pub fn new(case: &Case, group: &str, word: &'static str) -> Self {
        let offer = JoinGroupRequest::default()
            .with_group_id(text(group))
            .with_session_timeout_ms(2 * TIMEOUT_MS)
            .with_rebalance_timeout_ms(2 * TIMEOUT_MS)
            .with_protocol_type("custom".into());
        let member = Self {
            connection: case.connect(),
            group: group.to_owned(),
            id: StrBytes::new(),
            generation: -1,
            offer,
            join_version: 9,
            word,
        };
        member.offering(&["p"])
    }

    pub fn offering(mut self, protocols: &[&str]) -> Self {
        let protocols = protocols.iter().map(|name| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(format!("{name}-of-{}", self.word).into())
        });
        self.offer.protocols = protocols.collect();
        self
    }

    /// Makes it an ordinary consumer of `topic`.
    pub fn consuming(self, topic: &Topic) -> Self {
        let mut member = self.offering(&["range"]);
        let mut metadata = Vec::new();
        metadata.put_i16(0);
        ConsumerProtocolSubscription::default()
            .with_topics(vec![topic.name.0.clone()])
            .encode(&mut metadata, 0)
            .unwrap();
        member.offer.protocol_type = "consumer".into();
        member.offer.protocols[0].metadata = metadata.into();
        member
    }

    pub fn at_version(self, join_version: i16) -> Self {
        Self {
            join_version,
            ..self
        }
    }

    /// Gets a member id first where the protocol has that step, then sends the join that counts.
    pub fn start_join(&mut self, case: &mut Case) -> Pending<JoinGroupRequest> {
        if self.id.is_empty() && self.join_version >= 4 && self.offer.group_instance_id.is_none() {
            let reply = self.connection.call(self.join_version, &self.offer);
            assert_eq!(reply.error_code, ResponseError::MemberIdRequired.code());
            self.adopt(case, reply.member_id);
        }
        let request = self.offer.clone().with_member_id(self.id.clone());
        self.connection.send(self.join_version, &request)
    }

    pub fn finish_join(
        &mut self,
        case: &mut Case,
        pending: &Pending<JoinGroupRequest>,
    ) -> JoinGroupResponse {
        let reply = self.connection.receive(pending).unwrap();
        if reply.error_code == 0 {
            self.adopt(case, reply.member_id.clone());
            self.generation = reply.generation_id;
        }
        reply
    }

    pub fn join(&mut self, case: &mut Case) -> JoinGroupResponse {
        let pending = self.start_join(case);
        self.finish_join(case, &pending)
    }

    pub fn sync_request(&self, assignments: &[(&StrBytes, &'static str)]) -> SyncGroupRequest {
        let assignments = assignments.iter().map(|&(member, assignment)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.clone())
                .with_assignment(Bytes::from(assignment))
        });
        SyncGroupRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.offer.group_instance_id.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.offer.protocol_type.clone()))
            .with_protocol_name(Some(self.offer.protocols[0].name.clone()))
            .with_assignments(assignments.collect())
    }

    pub fn sync(&mut self, assignments: &[(&StrBytes, &'static str)]) -> SyncGroupResponse {
        let request = self.sync_request(assignments);
        self.connection.call(5, &request)
    }

    pub fn heartbeat(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(&self.group))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.offer.group_instance_id.clone())
            .with_generation_id(self.generation)
    }

    /// Sends heartbeats until one announces a rebalance.
    pub fn await_rebalance(&mut self) {
        let (heartbeat, announced) = (self.heartbeat(), ResponseError::RebalanceInProgress.code());
        eventually("a rebalance", || {
            (self.connection.call(4, &heartbeat).error_code == announced).then_some(())
        });
    }

    pub fn leave(&mut self) {
        let reply = self.connection.call(2, &leave(2, &self.group, &self.id));
        assert_eq!(reply.error_code, 0);
    }

    fn adopt(&mut self, case: &mut Case, id: StrBytes) {
        case.names.alias(&id, self.word);
        self.id = id;
    }
}

/// A new group, `g`, that is stable at generation 1 with this one member, `first`.
pub fn stable_group(case: &mut Case) -> Member {
    let group = group(case, "g");
    let mut member = Member::new(case, &group, "first");
    settle(case, &mut member);
    member
}

/// Joins an empty group, and assigns `mine` to itself.
pub fn settle(case: &mut Case, member: &mut Member) {
    assert_eq!(member.join(case).error_code, 0);
    let id = member.id.clone();
    assert_eq!(member.sync(&[(&id, "mine")]).error_code, 0);
}

/// Takes `second` into the stable group of `first`, as far as the replies to their joins.
pub fn admit(case: &mut Case, first: &mut Member, second: &mut Member) -> [JoinGroupResponse; 2] {
    let joining = second.start_join(case);
    first.await_rebalance();
    [first.join(case), second.finish_join(case, &joining)]
}

fn leave(version: i16, group: &str, member: &StrBytes) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(text(group));
    if version >= 3 {
        request.with_members(vec![
            MemberIdentity::default().with_member_id(member.clone()),
        ])
    } else {
        request.with_member_id(member.clone())
    }
}

#[test]
fn from_v4_a_new_member_first_gets_its_id() {
    check(JOIN_VERSIONS, |case| {
        let group = group(case, "g");
        let offer = Member::new(case, &group, "first").offer;
        let id = case.ask("without an id", &offer).unwrap().member_id;
        case.note("was given one", !id.is_empty());
        case.names.alias(&id, "first");
        case.ask("with it", &offer.with_member_id(id));
    });
}

#[test]
fn only_the_leader_gets_the_members() {
    check(JOIN_VERSIONS, |case| {
        let mut first = stable_group(case).at_version(case.version);
        let mut second = Member::new(case, &first.group, "second").at_version(case.version);
        let [leader, follower] = admit(case, &mut first, &mut second);
        case.note_reply("leader", &leader);
        case.note_reply("follower", &follower);
    });
}

#[test]
fn an_unchanged_follower_rejoins_without_a_rebalance() {
    check(JOIN_VERSIONS, |case| {
        let mut first = stable_group(case).at_version(case.version);
        let mut second = Member::new(case, &first.group, "second").at_version(case.version);
        admit(case, &mut first, &mut second);
        first.sync(&[]);
        let reply = second.join(case);
        case.note_reply("unchanged", &reply);
        case.ask_at(4, "the leader's heartbeat", &first.heartbeat());
        second.offer.protocols[0].metadata = "changed".into();
        let [leader, _] = admit(case, &mut first, &mut second);
        case.note_reply("the leader, after a change", &leader);
    });
}

#[test]
fn the_group_takes_a_protocol_that_all_support() {
    check(JOIN_VERSIONS, |case| {
        let group = group(case, "g");
        let mut first = Member::new(case, &group, "first").offering(&["x", "y"]);
        settle(case, &mut first);
        let mut second = Member::new(case, &group, "second").offering(&["z"]);
        case.ask("none in common", &second.offer);
        second = second.offering(&["z", "y"]).at_version(case.version);
        let of_other_type = second.offer.clone().with_protocol_type("other".into());
        case.ask("another type", &of_other_type);
        let [leader, _] = admit(case, &mut first, &mut second);
        case.note_reply("one in common", &leader);
    });
}

#[test]
fn refuses_bad_joins() {
    check(JOIN_VERSIONS, |case| {
        let group = group(case, "g");
        let offer = || Member::new(case, &group, "first").offer;
        for (step, request) in [
            (
                "unknown group and member",
                offer().with_member_id("x".into()),
            ),
            ("empty group id", offer().with_group_id(text(""))),
            ("session of 5,999 ms", offer().with_session_timeout_ms(5999)),
            (
                "session over 30 min",
                offer().with_session_timeout_ms(1_800_001),
            ),
            ("no protocol", offer().with_protocols(Vec::new())),
            ("no type", offer().with_protocol_type("".into())),
        ] {
            case.ask(step, &request);
        }
        let stranger = stable_group(case).offer.with_member_id("x".into());
        case.ask("unknown member", &stranger);
    });
}

#[test]
fn a_follower_waits_for_the_leaders_assignment() {
    check(SYNC_VERSIONS, |case| {
        let mut first = stable_group(case);
        let mut second = Member::new(case, &first.group, "second");
        admit(case, &mut first, &mut second);
        let parked = case
            .connection
            .send(case.version, &second.sync_request(&[]));
        case.listen("before the leader");
        let request = first.sync_request(&[(&first.id, "one"), (&second.id, "two")]);
        let reply = first.connection.call(case.version, &request);
        case.note_reply("leader", &reply);
        case.hear("follower", &parked);
        case.ask("follower again", &second.sync_request(&[]));
    });
}

#[test]
fn a_member_that_the_leader_omits_gets_nothing() {
    check(SYNC_VERSIONS, |case| {
        let mut first = stable_group(case);
        let mut second = Member::new(case, &first.group, "second");
        admit(case, &mut first, &mut second);
        case.ask("leader", &first.sync_request(&[(&second.id, "two")]));
    });
}

#[test]
fn refuses_bad_syncs() {
    check(SYNC_VERSIONS, |case| {
        let mut first = stable_group(case);
        let (unknown, good) = (group(case, "unknown"), || first.sync_request(&[]));
        for (step, request) in [
            ("unknown group", good().with_group_id(text(&unknown))),
            ("empty group id", good().with_group_id(text(""))),
            ("unknown member", good().with_member_id("x".into())),
            ("wrong generation", good().with_generation_id(2)),
            ("no type", good().with_protocol_type(None)),
            ("wrong type", good().with_protocol_type(Some("x".into()))),
            (
                "wrong protocol",
                good().with_protocol_name(Some("x".into())),
            ),
        ] {
            case.ask(step, &request);
        }
        let mut second = Member::new(case, &first.group, "second");
        second.start_join(case);
        first.await_rebalance();
        case.ask("during a rebalance", &first.sync_request(&[]));
    });
}

#[test]
fn heartbeats_announce_a_rebalance() {
    check(0..=4, |case| {
        let mut first = stable_group(case);
        let (unknown, good) = (group(case, "unknown"), || first.heartbeat());
        for (step, request) in [
            ("stable", good()),
            ("unknown group", good().with_group_id(text(&unknown))),
            ("empty group id", good().with_group_id(text(""))),
            ("unknown member", good().with_member_id("x".into())),
            ("wrong generation", good().with_generation_id(2)),
        ] {
            case.ask(step, &request);
        }
        let mut second = Member::new(case, &first.group, "second");
        second.start_join(case);
        first.await_rebalance();
        case.ask("while it is prepared", &first.heartbeat());
        first.join(case);
        case.ask("between join and sync", &first.heartbeat());
    });
}

#[test]
fn leaving_starts_a_rebalance() {
    check(0..=5, |case| {
        let mut first = stable_group(case);
        let mut second = Member::new(case, &first.group, "second");
        admit(case, &mut first, &mut second);
        first.sync(&[]);
        let (version, unknown) = (case.version, group(case, "unknown"));
        case.ask("unknown group", &leave(version, &unknown, &first.id));
        case.ask(
            "the leader leaves",
            &leave(version, &first.group, &first.id),
        );
        case.ask("again", &leave(version, &first.group, &first.id));
        case.ask_at(4, "the other's heartbeat", &second.heartbeat());
        let reply = second.join(case);
        case.note_reply("the other rejoins", &reply);
    });
}

#[test]
fn a_member_that_does_not_rejoin_in_time_is_dropped() {
    check(9..=9, |case| {
        let group = group(case, "g");
        let [mut first, mut second] = ["first", "second"].map(|w| Member::new(case, &group, w));
        first.offer.rebalance_timeout_ms = 3000;
        second.offer.rebalance_timeout_ms = 3000;
        settle(case, &mut first);
        let reply = second.join(case);
        case.note_reply("the newcomer", &reply);
        case.ask_at(4, "the late one", &first.heartbeat());
    });
}

#[test]
fn a_silent_member_expires() {
    check(9..=9, |case| {
        let mut first = stable_group(case);
        let mut second = Member::new(case, &first.group, "second");
        second.offer.session_timeout_ms = 6000;
        admit(case, &mut first, &mut second);
        first.sync(&[]);
        second.sync(&[]);
        first.await_rebalance();
        let reply = first.join(case);
        case.note_reply("the one left", &reply);
        case.ask_at(4, "the silent one", &second.heartbeat());
    });
}
