//! The members of a group, found by member id or by the instance id of a static member (KIP-345).

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::text::Name;

/// Who a request claims to come from. The ids point into the request, and are not for storing.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub member_id: &'a Name,
    pub instance_id: Option<&'a Name>,
}

impl<'a> Identity<'a> {
    pub fn new(member_id: &'a Name, instance_id: &'a Option<Name>) -> Self {
        Self {
            member_id,
            instance_id: instance_id.as_ref(),
        }
    }
}

#[derive(Debug)]
pub struct Roster<M> {
    pub by_id: BTreeMap<Name, M>,
    /// The current member id of each instance.
    pub instances: BTreeMap<Name, Name>,
}

impl<M> Default for Roster<M> {
    fn default() -> Self {
        Self {
            by_id: BTreeMap::new(),
            instances: BTreeMap::new(),
        }
    }
}

impl<M> Roster<M> {
    /// Returns the member with the roster's own copy of its id.
    pub fn find(&self, who: Identity) -> Result<(Name, &M), ResponseError> {
        match who.instance_id.map(|instance| self.instances.get(instance)) {
            Some(None) => return Err(ResponseError::UnknownMemberId),
            Some(Some(id)) if id != who.member_id => return Err(ResponseError::FencedInstanceId),
            _ => {}
        }
        let found = self.by_id.get_key_value(who.member_id);
        let (id, member) = found.ok_or(ResponseError::UnknownMemberId)?;
        Ok((id.clone(), member))
    }

    /// An administrator removes a static member by its instance id alone.
    pub fn find_leaver(&self, who: Identity) -> Result<Name, ResponseError> {
        match self.holder_of(who.instance_id) {
            Some(id) if who.member_id.is_empty() => Ok(id),
            _ => self.find(who).map(|(id, _)| id),
        }
    }

    pub fn holder_of(&self, instance_id: Option<&Name>) -> Option<Name> {
        self.instances.get(instance_id?).cloned()
    }

    /// Whether a request that comes from `who` would add a member beyond `max_size`.
    pub fn has_no_room_for(&self, who: Identity, max_size: usize) -> bool {
        self.by_id.len() >= max_size
            && !self.by_id.contains_key(who.member_id)
            && self.holder_of(who.instance_id).is_none()
    }
}
