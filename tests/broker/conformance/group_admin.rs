//! ListGroups, DescribeGroups and DeleteGroups.

use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    ListGroupsRequest, ListGroupsResponse,
};

use super::classic_groups::{Member, settle, stable_group};
use super::consumer_groups::Consumer;
use super::coordinators::group;
use super::summary::{Names, Summary, error, list, unless_error};
use super::{Case, check, offsets};
use crate::harness::requests::text;

impl Summary for ListGroupsResponse {
    fn summary(&self, names: &Names) -> String {
        let groups = self.groups.iter().map(|g| {
            let (id, kind) = (g.group_id.as_str(), &g.protocol_type);
            format!(
                "{id} protocol={kind} state={} type={}",
                g.group_state, g.group_type
            )
        });
        unless_error(self.error_code, names.ours(groups))
    }
}

impl Summary for DescribeGroupsResponse {
    fn summary(&self, names: &Names) -> String {
        list(self.groups.iter().map(|group| {
            let members = group.members.iter().map(|member| {
                let (id, client, host) = (
                    names.id(&member.member_id),
                    &member.client_id,
                    &member.client_host,
                );
                // In any other state these bytes are left over from an earlier generation, or absent.
                if group.group_state != *"Stable" {
                    return format!("{id} client={client}@{host}");
                }
                let metadata = member.member_metadata.escape_ascii();
                let assignment = member.member_assignment.escape_ascii();
                format!("{id} client={client}@{host} metadata={metadata} assignment={assignment}")
            });
            let (state, kind, protocol) = (
                &group.group_state,
                &group.protocol_type,
                &group.protocol_data,
            );
            let details = format!("{state} type={kind} protocol={protocol} {}", list(members));
            let outcome = unless_error(group.error_code, details);
            format!("{} {outcome}", names.of(&group.group_id))
        }))
    }
}

impl Summary for DeleteGroupsResponse {
    fn summary(&self, names: &Names) -> String {
        let results = self.results.iter();
        list(results.map(|r| format!("{} {}", names.of(&r.group_id), error(r.error_code))))
    }
}

fn describe(group: &str) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![text(group)])
}

fn delete(groups: &[&str]) -> DeleteGroupsRequest {
    DeleteGroupsRequest::default().with_groups_names(groups.iter().map(|g| text(g)).collect())
}

/// A consumer group `g`, a classic group `classic`, and `manual`, which only holds an offset.
fn three_groups(case: &mut Case) -> (Consumer, Member, String) {
    let topic = case.topic("a", 1, &[]);
    let (classic, manual) = (group(case, "classic"), group(case, "manual"));
    let mut member = Member::new(case, &classic, "member");
    settle(case, &mut member);
    case.connection
        .call(8, &offsets::commit(&manual, &topic, &[(0, 1)]));
    (Consumer::alone(case, 1, &topic, 1), member, manual)
}

#[test]
fn lists_groups_by_state_and_type() {
    check(0..=5, |case| {
        three_groups(case);
        let all = ListGroupsRequest::default;
        case.ask("all", &all());
        if case.version >= 4 {
            for state in ["Stable", "EMPTY", "nonsense"] {
                case.ask(state, &all().with_states_filter(vec![state.into()]));
            }
        }
        if case.version >= 5 {
            for kind in ["classic", "Consumer", "no such type"] {
                case.ask(kind, &all().with_types_filter(vec![kind.into()]));
            }
        }
    });
}

#[test]
fn describes_a_classic_group_through_a_rebalance() {
    check(0..=6, |case| {
        let unknown = group(case, "g");
        case.ask("unknown", &describe(&unknown));
        let mut first = stable_group(case);
        let request = describe(&first.group);
        case.ask("stable", &request);
        let mut second = Member::new(case, &first.group, "second");
        let joining = second.start_join(case);
        first.await_rebalance();
        case.ask("preparing", &request);
        first.join(case);
        second.finish_join(case, &joining);
        case.ask("completing", &request);
        first.leave();
        second.leave();
        case.ask("empty", &request);
    });
}

#[test]
fn describes_only_classic_groups() {
    check(0..=6, |case| {
        let (consumer, _, manual) = three_groups(case);
        case.ask("a consumer group", &describe(&consumer.group));
        case.ask("only offsets", &describe(&manual));
    });
}

#[test]
fn deletes_only_empty_groups() {
    check(0..=3, |case| {
        let (mut consumer, mut classic, manual) = three_groups(case);
        let unknown = group(case, "unknown");
        let request = delete(&[&consumer.group, &classic.group, &manual, &unknown]);
        case.ask("with members", &request);
        offsets::note_committed(case, "the deleted group's offsets", &manual);
        consumer.leave(case);
        classic.leave();
        case.ask("without", &request);
        case.ask_at(5, "listed", &ListGroupsRequest::default());
    });
}
