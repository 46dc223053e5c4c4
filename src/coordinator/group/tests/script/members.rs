//! The commands of members: `join`, `sync`, `heartbeat` and `leave`, and `beat` for KIP-848.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::*;

use super::{Command, Script, joined, outcome};
use crate::coordinator::group::Reply;
use crate::coordinator::group::embedded::parse_assignment;
use crate::coordinator::group::tests::harness::{assigned, caller, owned_field, sent};
use crate::coordinator::group::text::copy;

impl Script {
    /// Comes back at once with the member id that it is given, unless `retry=false`.
    pub(super) fn join(&mut self, command: &Command) {
        let client = self.client(command);
        let topics = command.list("topics").unwrap_or(vec!["orders"]);
        let owned = self.partitions(command, "owns").unwrap_or_default();
        let protocols = command
            .list("protocols")
            .unwrap_or(vec!["range"])
            .into_iter();
        let mut request = JoinGroupRequest::default()
            .with_group_id(command.group())
            .with_member_id(client.id)
            .with_group_instance_id(client.instance_id)
            .with_session_timeout_ms(command.get("session_ms").unwrap_or(10_000))
            .with_rebalance_timeout_ms(command.get("rebalance_ms").unwrap_or(20_000))
            .with_protocol_type(command.text("type").unwrap_or("consumer".into()))
            .with_protocols(
                protocols
                    .map(|name| self.broker.protocol(name, &topics, &owned))
                    .collect(),
            );
        if let Some(metadata) = command.text("metadata") {
            request.protocols[0].metadata = metadata.into_bytes();
        }
        let version = command.get("version").unwrap_or(9);
        self.broker.join(command.subject, version, &request);
        if let Some((_, Reply::Join(response))) = self.broker.replies.last()
            && response.error_code == ResponseError::MemberIdRequired.code()
            && command.get("retry").unwrap_or(true)
        {
            request.member_id = response.member_id.clone();
            self.clients.get_mut(command.subject).unwrap().id = response.member_id.clone();
            self.broker.replies.pop();
            self.broker.join(command.subject, version, &request);
        }
    }

    /// A leader gives each member's partitions in an argument named after that member.
    pub(super) fn sync(&mut self, command: &Command) {
        let client = self.client(command);
        let shares = self.clients.iter().filter_map(|(name, member)| {
            Some(
                self.broker
                    .share(&member.id, &self.partitions(command, name)?),
            )
        });
        let protocol = command.text("protocol").unwrap_or("range".into());
        let request = SyncGroupRequest::default()
            .with_group_id(command.group())
            .with_member_id(client.id)
            .with_group_instance_id(client.instance_id)
            .with_generation_id(client.generation)
            .with_protocol_type(Some("consumer".into()))
            .with_protocol_name(Some(protocol).filter(|name| !name.is_empty()))
            .with_assignments(shares.collect());
        self.broker.sync(command.subject, 5, &request);
    }

    pub(super) fn heartbeat(&mut self, command: &Command) {
        let client = self.client(command);
        let request = HeartbeatRequest::default()
            .with_group_id(command.group())
            .with_member_id(client.id)
            .with_group_instance_id(client.instance_id)
            .with_generation_id(client.generation);
        let response = self
            .broker
            .run(|groups, env, effects| groups.heartbeat(env, &request, effects));
        self.output.push(outcome(response.error_code));
    }

    pub(super) fn leave(&mut self, command: &Command) {
        let client = self.client(command);
        let member = MemberIdentity::default()
            .with_member_id(client.id.clone())
            .with_group_instance_id(client.instance_id);
        let caller = caller(command.subject, command.get("version").unwrap_or(5));
        let request = LeaveGroupRequest::default().with_group_id(command.group());
        let request = match caller.version {
            ..3 => request.with_member_id(client.id),
            _ => request.with_members(vec![member]),
        };
        let response = self
            .broker
            .run(|groups, env, effects| groups.leave(env, &caller, &request, effects));
        let response = sent(response, caller.version);
        let members = response
            .members
            .iter()
            .map(|member| format!("; member {}", outcome(member.error_code)));
        self.output
            .push(outcome(response.error_code) + &joined(members, ""));
    }

    /// A client's first heartbeat joins. Later ones send only the fields that are given.
    pub(super) fn beat(&mut self, command: &Command) {
        let client = self.client(command);
        let epoch = command.get("epoch").unwrap_or(client.generation.max(0));
        let joins = epoch == 0;
        let topics = command
            .list("topics")
            .or((joins && command.text("regex").is_none()).then(|| vec!["orders"]));
        let owned = self
            .partitions(command, "owns")
            .or(joins.then(Default::default));
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(command.group())
            .with_member_id(command.text("id").unwrap_or(copy(command.subject)))
            .with_member_epoch(epoch)
            .with_instance_id(client.instance_id)
            .with_rebalance_timeout_ms(command.get("rebalance_ms").unwrap_or(if joins {
                20_000
            } else {
                -1
            }))
            .with_subscribed_topic_names(topics.map(|topics| {
                topics
                    .into_iter()
                    .map(|name| TopicName(copy(name)))
                    .collect()
            }))
            .with_subscribed_topic_regex(command.text("regex"))
            .with_server_assignor(command.text("assignor"))
            .with_topic_partitions(owned.as_ref().and_then(owned_field));
        let response = self.broker.beat(command.subject, &request);
        if let Some(message) = &response.error_message {
            return self
                .output
                .push(format!("{}: {message}", outcome(response.error_code)));
        }
        let mut line = format!("epoch {}", response.member_epoch);
        if let Some(assigned) = assigned(&response) {
            line += &format!(" {}", self.show(&assigned));
        }
        if joins {
            line += &format!(", every {} ms", response.heartbeat_interval_ms);
        }
        self.output.push(line);
        let client = self.clients.get_mut(command.subject).unwrap();
        (client.id, client.generation) = (response.member_id.unwrap(), response.member_epoch);
    }

    pub(super) fn take_replies(&mut self) {
        let mut replies = std::mem::take(&mut self.broker.replies);
        replies.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, reply) in &replies {
            let client = self.clients.get_mut(name).unwrap();
            match reply {
                Reply::Join(joined) if joined.error_code == 0 => {
                    (client.id, client.generation) =
                        (joined.member_id.clone(), joined.generation_id);
                }
                Reply::Join(refused)
                    if refused.error_code == ResponseError::MemberIdRequired.code() =>
                {
                    client.id = refused.member_id.clone();
                }
                _ => {}
            }
        }
        for (name, reply) in replies {
            let line = match reply {
                Reply::Join(response) if response.error_code == 0 => self.show_join(&response),
                Reply::Sync(response) if response.error_code == 0 => {
                    format!(
                        "is given {}",
                        self.show(
                            &parse_assignment(&self.broker.env(), &response.assignment).unwrap()
                        )
                    )
                }
                Reply::Join(JoinGroupResponse { error_code, .. })
                | Reply::Sync(SyncGroupResponse { error_code, .. }) => {
                    format!("gets {}", outcome(error_code))
                }
            };
            self.output.push(format!("{name} {line}"));
        }
    }

    fn show_join(&self, response: &JoinGroupResponse) -> String {
        let mut line = format!(
            "joins generation {} with {}",
            response.generation_id,
            response.protocol_name.as_ref().unwrap()
        );
        if !response.leader.is_empty() {
            line += &format!(", led by {}", self.name_of(&response.leader));
        }
        if !response.members.is_empty() {
            line += &format!(
                ", and sees {}",
                joined(
                    response
                        .members
                        .iter()
                        .map(|member| self.name_of(&member.member_id)),
                    " "
                )
            );
        }
        if response.skip_assignment {
            line += ", but does not assign";
        }
        line
    }
}
