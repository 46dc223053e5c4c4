//! Serves members of the classic protocol inside a consumer group, while the group migrates.
//!
//! Such a member sees a group in which it never leads. Its generation is its member epoch, and it
//! is told of a rebalance whenever its own assignment has a step to take.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupResponse, SyncGroupRequest};

use super::{ConsumerGroup, Member, Timer};
use crate::config::MigrationPolicy;
use crate::coordinator::group::classic::{Join, Profile, accepted_sync};
use crate::coordinator::group::context::{Reply, Step};
use crate::coordinator::group::embedded::{CONSUMER, Subscription};
use crate::coordinator::group::record::{ClassicSupport, MemberMetadata, Progress};
use crate::coordinator::group::roster::Identity;
use crate::coordinator::group::text::Name;

impl ConsumerGroup {
    /// On success the request has been answered.
    pub fn classic_join(&mut self, step: &mut Step, join: Join) -> Result<(), ResponseError> {
        let settings = &step.env.config.groups;
        if self
            .members
            .has_no_room_for(join.identity(), settings.consumer_max_size)
        {
            return Err(ResponseError::GroupMaxSizeReached);
        }
        // The classic members must keep a protocol in common, for when they are alone again.
        let all_support =
            |name| self.census.classic_protocols.count(name) == self.census.classic_members;
        let compatible = settings.consumer_migration_policy != MigrationPolicy::Disabled
            && join.protocol_type == *CONSUMER
            && join.profile.protocol_names().any(all_support);
        let subscription = Subscription::parse(&join.profile.protocols).filter(|_| compatible);
        let subscription = subscription.ok_or(ResponseError::InconsistentGroupProtocol)?;
        let id = match join.member_id.as_str() {
            "" => join.new_member_id(),
            _ => join.member_id.clone(),
        };
        if join.needs_second_step() {
            join.waiter
                .refuse(step, ResponseError::MemberIdRequired, &id);
            return Ok(());
        }
        if join.member_id.is_empty() {
            if let Some(old_id) = self.members.holder_of(join.identity().instance_id) {
                self.replace_member(step, &old_id, &id);
            }
        } else if join.profile.instance_id.is_some() {
            self.members.find(join.identity())?;
        }
        let protocol = join.profile.protocol_names().next().cloned();
        let sync_deadline = step.after_ms(join.profile.rebalance_timeout_ms);
        let metadata = classic_metadata(join.profile, &subscription);
        self.update_member(step, &id, metadata, Some(&subscription.owned(step.env)));
        self.timers.set(Timer::Rebalance(id.clone()), sync_deadline);
        let response = JoinGroupResponse::default()
            .with_generation_id(self.members.by_id[&id].current.epoch)
            .with_protocol_type(Some(CONSUMER.into()))
            .with_protocol_name(protocol)
            .with_member_id(id);
        join.waiter.answer(step, response);
        Ok(())
    }

    pub fn classic_sync(
        &mut self,
        step: &mut Step,
        request: &SyncGroupRequest,
    ) -> Result<Reply, ResponseError> {
        let who = Identity::new(&request.member_id, &request.group_instance_id);
        let (id, member, classic) = self.classic_member(who, request.generation_id)?;
        let protocol = classic
            .protocols
            .first()
            .map(|protocol| protocol.name.clone());
        let subscription = Subscription::parse(&classic.protocols)
            .ok_or(ResponseError::InconsistentGroupProtocol)?;
        if request
            .protocol_type
            .as_ref()
            .is_some_and(|given| *given != *CONSUMER)
            || (request.protocol_name.is_some() && request.protocol_name != protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        // A member that has to revoke learns from this reply what it may keep.
        if member.current.epoch < self.target_epoch.epoch
            && member.current.progress != Progress::Revoking
        {
            return Err(ResponseError::RebalanceInProgress);
        }
        let assignment = subscription.assignment(step.env, member.current.assigned.keys());
        self.timers.cancel(&Timer::Rebalance(id.clone()));
        self.restart_session(step.env, &step.group_id, &id);
        Ok(accepted_sync(CONSUMER.into(), protocol, assignment))
    }

    pub fn classic_heartbeat(
        &mut self,
        step: &mut Step,
        who: Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        let (id, ..) = self.classic_member(who, generation)?;
        self.restart_session(step.env, &step.group_id, &id);
        self.update_target(step, false);
        let member = &self.members.by_id[&id];
        if self.is_settled(&member.current)
            || self.next_assignment(step.env, &id, None).as_ref() == Some(&member.current)
        {
            return Ok(());
        }
        let timer = Timer::Rebalance(id);
        if !self.timers.contains(&timer) {
            self.timers
                .set(timer, step.after_ms(member.metadata.rebalance_timeout_ms));
        }
        Err(ResponseError::RebalanceInProgress)
    }

    /// Also removes members of the consumer protocol: administrators have no other request for it.
    pub fn classic_leave(&mut self, step: &mut Step, who: Identity) -> Result<(), ResponseError> {
        let id = self.members.find_leaver(who)?;
        self.remove_member(step, &id, "left");
        Ok(())
    }

    fn classic_member(
        &self,
        who: Identity,
        generation: i32,
    ) -> Result<(Name, &Member, &ClassicSupport), ResponseError> {
        let (id, member) = self.members.find(who)?;
        let classic = member
            .metadata
            .classic
            .as_ref()
            .ok_or(ResponseError::UnknownMemberId)?;
        if generation != member.current.epoch {
            return Err(ResponseError::IllegalGeneration);
        }
        Ok((id, member, classic))
    }
}

pub fn classic_metadata(profile: Profile, subscription: &Subscription) -> MemberMetadata {
    MemberMetadata {
        instance_id: profile.instance_id,
        rack_id: subscription.fields.rack_id.clone(),
        client_id: profile.client_id,
        client_host: profile.client_host,
        topics: subscription.fields.topics.iter().cloned().collect(),
        regex: None,
        rebalance_timeout_ms: profile.rebalance_timeout_ms,
        assignor: None,
        classic: Some(ClassicSupport {
            session_timeout_ms: profile.session_timeout_ms,
            protocols: profile.protocols,
        }),
    }
}
