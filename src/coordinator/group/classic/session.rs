//! How a classic member stays in its group between rebalances, or drops out of it.

use kafka_protocol::ResponseError;

use super::{ClassicGroup, Member, Phase, Timer, refused_sync};
use crate::coordinator::group::context::{Env, Step, span};
use crate::coordinator::group::roster::Identity;
use crate::coordinator::group::text::Name;

impl ClassicGroup {
    pub fn heartbeat(
        &mut self,
        env: &Env,
        who: Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        let id = self.current_member(who, generation)?;
        self.restart_session(env, &id);
        match self.phase {
            Phase::PreparingRebalance => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    /// A member's commit also counts as its heartbeat.
    pub fn admit_commit(
        &mut self,
        env: &Env,
        who: Identity,
        generation: i32,
    ) -> Result<(), ResponseError> {
        let id = self.current_member(who, generation)?;
        if self.phase == Phase::CompletingRebalance {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.restart_session(env, &id);
        Ok(())
    }

    pub fn leave(&mut self, step: &mut Step, who: Identity) -> Result<(), ResponseError> {
        if !self.withdraw_invitation(step, who.member_id) {
            let id = self.members.find_leaver(who)?;
            self.remove_member(step, &id, "left");
        }
        Ok(())
    }

    pub fn expire(&mut self, step: &mut Step) {
        while let Some(timer) = self.timers.pop_due(step.env.now) {
            match timer {
                Timer::Rebalance if self.phase == Phase::PreparingRebalance => {
                    self.join_timed_out(step)
                }
                Timer::Rebalance => self.sync_timed_out(step),
                Timer::Session(id) => {
                    if !self.withdraw_invitation(step, &id) {
                        self.remove_member(step, &id, "missed its session timeout");
                    }
                }
            }
        }
    }

    pub(super) fn current_member(
        &self,
        who: Identity,
        generation: i32,
    ) -> Result<Name, ResponseError> {
        let (id, member) = self.members.find(who)?;
        if generation != member.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        Ok(id)
    }

    pub(super) fn restart_session(&mut self, env: &Env, id: &Name) {
        let member = &self.members.by_id[id];
        if member.join.is_none() && member.sync.is_none() {
            let deadline = env.now + span(member.profile.session_timeout_ms);
            self.timers.set(Timer::Session(id.clone()), deadline);
        }
    }

    /// Returns whether `id` had been invited.
    pub(super) fn withdraw_invitation(&mut self, step: &mut Step, id: &Name) -> bool {
        let Some(id) = self.invited.take(id) else {
            return false;
        };
        self.timers.cancel(&Timer::Session(id));
        if self.phase == Phase::PreparingRebalance {
            self.rebalance(step);
        }
        true
    }

    fn remove_member(&mut self, step: &mut Step, id: &Name, reason: &str) {
        step.log_removal(id, reason);
        self.take_member(step, id, ResponseError::UnknownMemberId);
        self.rebalance(step);
    }

    /// Removes every trace of a member, and answers what it has waiting with `error`.
    pub(super) fn take_member(
        &mut self,
        step: &mut Step,
        id: &Name,
        error: ResponseError,
    ) -> Member {
        let mut member = self
            .members
            .by_id
            .remove(id)
            .expect("the member was looked up before");
        if let Some(waiter) = member.join.take() {
            waiter.refuse(step, error, id);
            self.joined -= 1;
        }
        if let Some(ticket) = member.sync.take() {
            step.reply(ticket, refused_sync(error));
        }
        if let Some(instance_id) = &member.profile.instance_id {
            self.members.instances.remove(instance_id);
        }
        self.protocols.remove(member.profile.protocol_names());
        self.leader.take_if(|leader| leader == id);
        self.unsynced.remove(id);
        self.timers.cancel(&Timer::Session(id.clone()));
        member
    }
}
