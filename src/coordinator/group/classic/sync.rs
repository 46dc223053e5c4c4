//! The second half of a rebalance: handing out the leader's assignment.

use std::mem;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{ClassicGroup, Phase, Timer};
use crate::coordinator::group::context::{Reply, Step, Ticket};
use crate::coordinator::group::roster::Identity;
use crate::coordinator::group::text::Name;

impl ClassicGroup {
    /// On success the request has been answered or waits in the group.
    pub fn sync(
        &mut self,
        step: &mut Step,
        ticket: Ticket,
        request: &SyncGroupRequest,
    ) -> Result<(), ResponseError> {
        let who = Identity::new(&request.member_id, &request.group_instance_id);
        let id = self.current_member(who, request.generation_id)?;
        if request
            .protocol_type
            .as_ref()
            .is_some_and(|given| *given != self.protocol_type)
            || (request.protocol_name.is_some() && request.protocol_name != self.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if self.phase == Phase::PreparingRebalance {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.unsynced.remove(&id);
        if self.unsynced.is_empty() {
            self.timers.cancel(&Timer::Rebalance);
        }
        if let Some(earlier) = self.member_mut(&id).sync.replace(ticket) {
            step.reply(earlier, refused_sync(ResponseError::RebalanceInProgress));
        }
        if self.phase == Phase::Stable {
            self.answer_sync(step, &id);
        } else if self.leader.as_ref() == Some(&id) {
            self.install_assignment(step, request);
        } else {
            self.timers.cancel(&Timer::Session(id));
        }
        Ok(())
    }

    fn install_assignment(&mut self, step: &mut Step, request: &SyncGroupRequest) {
        for member in self.members.by_id.values_mut() {
            member.assignment = Bytes::new();
        }
        for given in &request.assignments {
            if let Some(member) = self.members.by_id.get_mut(&given.member_id) {
                member.assignment = Bytes::copy_from_slice(&given.assignment);
            }
        }
        self.phase = Phase::Stable;
        self.store(step);
        for id in self.waiting_for_sync() {
            self.answer_sync(step, &id);
        }
    }

    fn answer_sync(&mut self, step: &mut Step, id: &Name) {
        let member = self.member_mut(id);
        let assignment = member.assignment.clone();
        if let Some(ticket) = member.sync.take() {
            let reply = accepted_sync(
                self.protocol_type.clone(),
                self.protocol.clone(),
                assignment,
            );
            step.reply(ticket, reply);
            self.restart_session(step.env, id);
        }
    }

    /// Sends the members that wait for an assignment back to joining.
    pub(super) fn refuse_syncs(&mut self, step: &mut Step) {
        self.unsynced.clear();
        for id in self.waiting_for_sync() {
            if let Some(ticket) = self.member_mut(&id).sync.take() {
                step.reply(ticket, refused_sync(ResponseError::RebalanceInProgress));
            }
            self.restart_session(step.env, &id);
        }
    }

    pub(super) fn sync_timed_out(&mut self, step: &mut Step) {
        let late = mem::take(&mut self.unsynced);
        for id in &late {
            step.log_removal(id, "did not sync within the rebalance timeout");
            self.take_member(step, id, ResponseError::UnknownMemberId);
        }
        if !late.is_empty() {
            self.rebalance(step);
        }
    }

    fn waiting_for_sync(&self) -> Vec<Name> {
        let waiting = self.members().filter(|(_, member)| member.sync.is_some());
        waiting.map(|(id, _)| id.clone()).collect()
    }
}

pub fn accepted_sync(protocol_type: Name, protocol: Option<Name>, assignment: Bytes) -> Reply {
    Reply::Sync(
        SyncGroupResponse::default()
            .with_protocol_type(Some(protocol_type))
            .with_protocol_name(protocol)
            .with_assignment(assignment),
    )
}

pub fn refused_sync(error: ResponseError) -> Reply {
    Reply::Sync(SyncGroupResponse::default().with_error_code(error.code()))
}
