//! Static membership in classic groups (KIP-345).

use kafka_protocol::messages::LeaveGroupRequest;
use kafka_protocol::messages::leave_group_request::MemberIdentity;

use super::classic_groups::{Member, admit, settle, stable_group};
use super::coordinators::group;
use super::{Case, Versions, check, offsets};
use crate::harness::requests::text;

const JOIN_VERSIONS: Versions = 5..=9;

/// One run of the process whose instance id is `i`.
fn instance(case: &Case, group: &str, word: &'static str) -> Member {
    let mut member = Member::new(case, group, word);
    member.offer.group_instance_id = Some("i".into());
    member.offer.protocols[0].metadata = "of-i".into();
    member
}

#[test]
fn a_returning_leader_keeps_its_assignment() {
    check(JOIN_VERSIONS, |case| {
        let group = group(case, "g");
        let mut old = instance(case, &group, "old");
        settle(case, &mut old);
        let mut new = instance(case, &group, "new").at_version(case.version);
        let reply = new.join(case);
        case.note_reply("returns", &reply);
        case.ask_at(5, "syncs", &new.sync_request(&[]));
    });
}

#[test]
fn a_returning_follower_causes_no_rebalance() {
    check(JOIN_VERSIONS, |case| {
        let mut first = stable_group(case);
        let mut old = instance(case, &first.group, "old").at_version(case.version);
        admit(case, &mut first, &mut old);
        first.sync(&[(&old.id, "yours")]);
        let mut new = instance(case, &first.group, "new").at_version(case.version);
        let reply = new.join(case);
        case.note_reply("returns", &reply);
        case.ask_at(5, "syncs", &new.sync_request(&[]));
        case.ask_at(4, "the leader's heartbeat", &first.heartbeat());
    });
}

#[test]
fn the_old_member_id_is_fenced() {
    check(9..=9, |case| {
        let (topic, group) = (case.topic("a", 1, &[]), group(case, "g"));
        let mut old = instance(case, &group, "old");
        settle(case, &mut old);
        instance(case, &group, "new").join(case);
        case.ask_at(4, "heartbeat", &old.heartbeat());
        case.ask_at(5, "sync", &old.sync_request(&[]));
        let commit = offsets::commit_as(&group, &topic, &old.id, old.generation);
        case.ask("commit", &commit.with_group_instance_id(Some("i".into())));
        case.ask("join", &old.offer.with_member_id(old.id));
    });
}

#[test]
fn an_administrator_removes_a_member_by_its_instance_id() {
    check(3..=5, |case| {
        let group = group(case, "g");
        let mut member = instance(case, &group, "member");
        settle(case, &mut member);
        for (step, instance, id) in [
            ("unknown", "j", ""),
            ("wrong id", "i", "x"),
            ("known", "i", ""),
        ] {
            let identity = MemberIdentity::default()
                .with_group_instance_id(Some(instance.into()))
                .with_member_id(id.into());
            let request = LeaveGroupRequest::default().with_group_id(text(&group));
            case.ask(step, &request.with_members(vec![identity]));
        }
        case.ask_at(4, "its heartbeat", &member.heartbeat());
    });
}
