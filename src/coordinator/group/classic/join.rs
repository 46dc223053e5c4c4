//! The first half of a rebalance: collecting the members of the next generation.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupResponse;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;

use super::{ClassicGroup, InitialDelay, Join, Member, Phase, Profile, Timer, Waiter};
use crate::coordinator::group::context::{Step, span};
use crate::coordinator::group::tally::Tally;
use crate::coordinator::group::text::Name;

impl ClassicGroup {
    /// On success the request has been answered or waits in the group.
    pub fn join(&mut self, step: &mut Step, join: Join) -> Result<(), ResponseError> {
        if self
            .members
            .has_no_room_for(join.identity(), step.env.config.groups.classic_max_size)
        {
            self.withdraw_invitation(step, &join.member_id);
            return Err(ResponseError::GroupMaxSizeReached);
        }
        let compatible = join.protocol_type == self.protocol_type
            && join
                .profile
                .protocol_names()
                .any(|name| self.all_support(name));
        if !self.is_empty() && !compatible {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if join.needs_second_step() {
            let id = join.new_member_id();
            join.waiter
                .refuse(step, ResponseError::MemberIdRequired, &id);
            let deadline = step.after_ms(join.profile.session_timeout_ms);
            self.timers.set(Timer::Session(id.clone()), deadline);
            self.invited.insert(id);
        } else if join.member_id.is_empty() {
            match self.members.holder_of(join.identity().instance_id) {
                Some(old_id) => self.replace_static_member(step, &old_id, join),
                None => self.add_member(step, join.new_member_id(), join),
            }
        } else if join.profile.instance_id.is_none() && self.invited.remove(&join.member_id) {
            self.add_member(step, join.member_id.clone(), join);
        } else {
            let (id, _) = self.members.find(join.identity())?;
            self.rejoin(step, &id, join);
        }
        Ok(())
    }

    fn add_member(&mut self, step: &mut Step, id: Name, join: Join) {
        self.protocol_type = join.protocol_type;
        self.leader.get_or_insert_with(|| id.clone());
        if let Some(delay) = &mut self.initial_delay {
            delay.someone_arrived = true;
        }
        self.insert_member(
            id.clone(),
            Member::new(join.profile, self.generation, Bytes::new()),
        );
        self.await_rebalance(step, &id, join.waiter);
    }

    fn rejoin(&mut self, step: &mut Step, id: &Name, join: Join) {
        let unchanged = self.members.by_id[id].profile.protocols == join.profile.protocols;
        let lost_the_answer = match self.phase {
            Phase::CompletingRebalance => unchanged,
            // A leader joins again to have partitions assigned that only it knows about.
            Phase::Stable => unchanged && self.leader.as_ref() != Some(id),
            Phase::Empty | Phase::PreparingRebalance => false,
        };
        if lost_the_answer {
            join.waiter.answer(step, self.join_response(id));
            return self.restart_session(step.env, id);
        }
        let member = self.members.by_id.get_mut(id).expect("found by the caller");
        self.protocols.remove(member.profile.protocol_names());
        self.protocols.add(join.profile.protocol_names());
        member.profile = Profile {
            instance_id: member.profile.instance_id.take(),
            ..join.profile
        };
        self.await_rebalance(step, id, join.waiter);
    }

    /// A restarted static member takes its old place under a new id, which fences the old one.
    fn replace_static_member(&mut self, step: &mut Step, old_id: &Name, join: Join) {
        let id = join.new_member_id();
        let leads = self.leader.as_ref() == Some(old_id);
        let old = self.take_member(step, old_id, ResponseError::FencedInstanceId);
        self.insert_member(
            id.clone(),
            Member::new(join.profile, self.generation, old.assignment),
        );
        if leads {
            self.leader = Some(id.clone());
        }
        if self.phase != Phase::Stable || self.select_protocol() != self.protocol {
            return self.await_rebalance(step, &id, join.waiter);
        }
        self.store(step);
        self.restart_session(step.env, &id);
        let mut response = self.join_response(&id);
        if leads && join.waiter.version >= 9 {
            response.skip_assignment = true;
        } else if leads {
            // An older client would compute an assignment in vain if it knew that it leads (KIP-814).
            response.leader = old_id.clone();
            response.members.clear();
        }
        join.waiter.answer(step, response);
    }

    fn await_rebalance(&mut self, step: &mut Step, id: &Name, waiter: Waiter) {
        match self.member_mut(id).join.replace(waiter) {
            Some(earlier) => earlier.refuse(step, ResponseError::RebalanceInProgress, id),
            None => self.joined += 1,
        }
        self.timers.cancel(&Timer::Session(id.clone()));
        self.rebalance(step);
    }

    /// Starts a rebalance unless one is being prepared, and completes it if nobody is missing.
    pub(super) fn rebalance(&mut self, step: &mut Step) {
        if self.phase != Phase::PreparingRebalance {
            self.refuse_syncs(step);
            let mut deadline = step.env.now + self.rebalance_timeout();
            let delay = step.env.config.groups.classic_initial_rebalance_delay;
            if self.phase == Phase::Empty && !delay.is_zero() {
                self.initial_delay = Some(InitialDelay {
                    ends_by: deadline,
                    someone_arrived: false,
                });
                deadline = step.env.now + delay;
            }
            self.phase = Phase::PreparingRebalance;
            self.timers.set(Timer::Rebalance, deadline);
        }
        let all_joined = self.joined == self.members.by_id.len() && self.invited.is_empty();
        if self.is_empty() || (all_joined && self.initial_delay.is_none()) {
            self.complete_join(step);
        }
    }

    pub(super) fn join_timed_out(&mut self, step: &mut Step) {
        let now = step.env.now;
        if let Some(delay) = &mut self.initial_delay
            && std::mem::take(&mut delay.someone_arrived)
            && now < delay.ends_by
        {
            let extended = now + step.env.config.groups.classic_initial_rebalance_delay;
            return self
                .timers
                .set(Timer::Rebalance, extended.min(delay.ends_by));
        }
        // A static member keeps its place until its session ends.
        let late = self
            .members()
            .filter(|(_, member)| member.join.is_none() && member.profile.instance_id.is_none());
        for id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            step.log_removal(&id, "did not join within the rebalance timeout");
            self.take_member(step, &id, ResponseError::UnknownMemberId);
        }
        if self.joined > 0 || self.is_empty() {
            self.complete_join(step);
        } else {
            // Nobody can lead. The floor keeps a rebalance timeout of zero from spinning.
            let wait = self.rebalance_timeout().max(Duration::from_secs(1));
            self.timers.set(Timer::Rebalance, now + wait);
        }
    }

    fn complete_join(&mut self, step: &mut Step) {
        self.generation += 1;
        self.initial_delay = None;
        self.protocol = self.select_protocol();
        let has_joined = |id: &&Name| self.members.by_id[*id].join.is_some();
        let mut candidates = self.leader.iter().chain(self.members.by_id.keys());
        self.leader = candidates.find(has_joined).cloned();
        if self.is_empty() {
            self.phase = Phase::Empty;
            self.timers.cancel(&Timer::Rebalance);
            return self.store(step);
        }
        self.phase = Phase::CompletingRebalance;
        self.timers
            .set(Timer::Rebalance, step.env.now + self.rebalance_timeout());
        self.joined = 0;
        self.unsynced = self.members.by_id.keys().cloned().collect();
        let generation = self.generation;
        for id in self.unsynced.clone() {
            let member = self.member_mut(&id);
            member.generation = generation;
            if let Some(waiter) = member.join.take() {
                waiter.answer(step, self.join_response(&id));
                self.restart_session(step.env, &id);
            }
        }
    }

    /// Each member votes for its favourite among the protocols that all support.
    pub(super) fn select_protocol(&self) -> Option<Name> {
        let mut votes = Tally::default();
        for (_, member) in self.members() {
            votes.add(
                member
                    .profile
                    .protocol_names()
                    .find(|name| self.all_support(name)),
            );
        }
        votes.most_common().cloned()
    }

    fn all_support(&self, protocol: &Name) -> bool {
        self.protocols.count(protocol) == self.members.by_id.len()
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        let timeouts = self
            .members()
            .map(|(_, member)| member.profile.rebalance_timeout_ms);
        span(timeouts.max().unwrap_or(0))
    }

    fn join_response(&self, id: &Name) -> JoinGroupResponse {
        let mut response = JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone().unwrap_or_default()))
            .with_leader(self.leader.clone().unwrap_or_default())
            .with_member_id(id.clone());
        if response.leader == *id {
            response.members.extend(self.members().map(|(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(id.clone())
                    .with_group_instance_id(member.profile.instance_id.clone())
                    .with_metadata(member.profile.metadata(self.protocol.as_ref()))
            }));
        }
        response
    }
}
