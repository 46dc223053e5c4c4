//! How a classic group becomes its record, and comes back from it.

use kafka_protocol::ResponseError;

use super::{ClassicGroup, Member, Phase, Profile, Timer};
use crate::coordinator::group::context::{Env, Step};
use crate::coordinator::group::embedded::CONSUMER;
use crate::coordinator::group::record::{ClassicRecord, Protocol, StoredGroup, StoredMember};
use crate::coordinator::group::text::Name;

impl ClassicGroup {
    pub fn replay(&mut self, record: ClassicRecord) {
        self.stored = record.0;
    }

    /// Brings the replayed record to life.
    pub fn loaded(&mut self, env: &Env) {
        let Some(stored) = self.stored.clone() else {
            return;
        };
        for member in stored.members {
            let protocol = Protocol {
                name: stored.protocol.clone().unwrap_or_default(),
                metadata: member.subscription,
            };
            let profile = Profile {
                instance_id: member.instance_id,
                client_id: member.client_id,
                client_host: member.client_host,
                session_timeout_ms: member.session_timeout_ms,
                rebalance_timeout_ms: member.rebalance_timeout_ms,
                protocols: vec![protocol],
            };
            self.insert_member(
                member.id,
                Member::new(profile, stored.generation, member.assignment),
            );
        }
        self.generation = stored.generation;
        self.protocol_type = stored.protocol_type;
        self.protocol = stored.protocol;
        self.leader = stored
            .leader
            .filter(|id| self.members.by_id.contains_key(id));
        self.start(env);
    }

    /// Continues a KIP-848 group whose remaining members are all classic consumers.
    pub fn adopt(step: &mut Step, generation: i32, members: Vec<(Name, Member)>) -> Self {
        let mut group = Self {
            generation,
            protocol_type: CONSUMER.into(),
            ..Self::default()
        };
        for (id, member) in members {
            group.insert_member(id, member);
        }
        group.protocol = group.select_protocol();
        group.store(step);
        group.start(step.env);
        group
    }

    /// Members without a leader were adopted, and still owe the rebalance that elects one.
    fn start(&mut self, env: &Env) {
        for id in self.members.by_id.keys().cloned().collect::<Vec<_>>() {
            self.restart_session(env, &id);
        }
        if self.leader.is_some() {
            self.phase = Phase::Stable;
        } else if !self.is_empty() {
            self.phase = Phase::PreparingRebalance;
            self.timers
                .set(Timer::Rebalance, env.now + self.rebalance_timeout());
        }
    }

    /// Deletes the group's record, and tells whoever waits to join again.
    pub fn erase(mut self, step: &mut Step) {
        for id in self.members.by_id.keys().cloned().collect::<Vec<_>>() {
            self.take_member(step, &id, ResponseError::RebalanceInProgress);
        }
        if self.stored.is_some() {
            self.write(step, ClassicRecord(None));
        }
    }

    pub(super) fn store(&mut self, step: &mut Step) {
        let members = self.members().map(|(id, member)| StoredMember {
            id: id.clone(),
            instance_id: member.profile.instance_id.clone(),
            client_id: member.profile.client_id.clone(),
            client_host: member.profile.client_host.clone(),
            rebalance_timeout_ms: member.profile.rebalance_timeout_ms,
            session_timeout_ms: member.profile.session_timeout_ms,
            subscription: member.profile.metadata(self.protocol.as_ref()),
            assignment: member.assignment.clone(),
        });
        let stored = StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            written_at: step.env.now,
            members: members.collect(),
        };
        self.write(step, ClassicRecord(Some(stored)));
    }

    fn write(&mut self, step: &mut Step, record: ClassicRecord) {
        step.append(record.encode(&step.group_id));
        self.replay(record);
    }

    #[cfg(test)]
    pub fn durable_state(&self) -> Option<String> {
        self.stored.as_ref().map(|stored| format!("{stored:?}"))
    }
}
