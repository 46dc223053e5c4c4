//! A JoinGroup request, in the form in which both kinds of group receive it.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use uuid::Uuid;

use crate::coordinator::group::context::{Caller, Env, Reply, Step, Ticket, span};
use crate::coordinator::group::record::Protocol;
use crate::coordinator::group::roster::Identity;
use crate::coordinator::group::text::{Name, copy, storable};

/// A member id starts with the client's name only to help whoever reads it.
const MAX_ID_PREFIX_BYTES: usize = 1024;

/// A checked JoinGroup request, copied out of its buffer.
pub struct Join {
    pub waiter: Waiter,
    /// Empty until the coordinator has given the client one.
    pub member_id: Name,
    pub protocol_type: Name,
    pub profile: Profile,
}

/// What a classic member says about itself when it joins.
#[derive(Clone, Debug)]
pub struct Profile {
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// In the order of preference, each name once.
    pub protocols: Vec<Protocol>,
}

impl Profile {
    pub fn protocol_names(&self) -> impl Iterator<Item = &Name> {
        self.protocols.iter().map(|protocol| &protocol.name)
    }

    pub fn metadata(&self, name: Option<&Name>) -> Bytes {
        let protocol = self
            .protocols
            .iter()
            .find(|protocol| Some(&protocol.name) == name);
        protocol
            .map(|protocol| protocol.metadata.clone())
            .unwrap_or_default()
    }
}

impl Join {
    pub fn new(
        env: &Env,
        caller: &Caller,
        waiter: Waiter,
        request: &JoinGroupRequest,
    ) -> Result<Self, ResponseError> {
        let settings = &env.config.groups;
        let sessions = settings.classic_min_session_timeout..=settings.classic_max_session_timeout;
        let names = request.protocols.iter().map(|protocol| &protocol.name);
        let names = names.chain([&request.member_id, &request.protocol_type]);
        check_group_id(&request.group_id)?;
        if request.session_timeout_ms < 0 || !sessions.contains(&span(request.session_timeout_ms)) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        if !storable(names.chain(&request.group_instance_id)) {
            return Err(ResponseError::InvalidRequest);
        }
        if request.protocol_type.is_empty() || request.protocols.is_empty() {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let mut seen = BTreeSet::new();
        let distinct = request
            .protocols
            .iter()
            .filter(|protocol| seen.insert(&protocol.name));
        let protocols = distinct.map(|protocol| Protocol {
            name: copy(&protocol.name),
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        });
        Ok(Self {
            waiter,
            member_id: copy(&request.member_id),
            protocol_type: copy(&request.protocol_type),
            profile: Profile {
                instance_id: request.group_instance_id.as_deref().map(copy),
                client_id: copy(caller.client_id),
                client_host: copy(caller.client_host),
                session_timeout_ms: request.session_timeout_ms,
                rebalance_timeout_ms: match caller.version {
                    0 => request.session_timeout_ms,
                    _ => request.rebalance_timeout_ms,
                },
                protocols: protocols.collect(),
            },
        })
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity::new(&self.member_id, &self.profile.instance_id)
    }

    pub fn new_member_id(&self) -> Name {
        let name = self
            .profile
            .instance_id
            .as_ref()
            .unwrap_or(&self.profile.client_id);
        let prefix = &name[..name.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
        format!("{prefix}-{}", Uuid::new_v4()).into()
    }

    /// Whether the client has to come back with its id before it counts as a member, so that
    /// retries leave no phantom members behind (KIP-394).
    pub fn needs_second_step(&self) -> bool {
        self.member_id.is_empty() && self.profile.instance_id.is_none() && self.waiter.version >= 4
    }
}

pub fn check_group_id(group_id: &Name) -> Result<(), ResponseError> {
    if group_id.is_empty() || !storable([group_id]) {
        return Err(ResponseError::InvalidGroupId);
    }
    Ok(())
}

/// A JoinGroup request that has not been answered.
#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub ticket: Ticket,
    pub version: i16,
}

impl Waiter {
    pub fn answer(self, step: &mut Step, response: JoinGroupResponse) {
        step.reply(self.ticket, Reply::Join(response));
    }

    pub fn refuse(self, step: &mut Step, error: ResponseError, member_id: &Name) {
        let response = JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_member_id(member_id.clone())
            .with_protocol_name((self.version < 7).then(Name::new));
        self.answer(step, response);
    }
}
