//! The one record that holds a whole classic group.

use bytes::Bytes;

use super::{CLASSIC_GROUP, Encoded, Value, encode, key};
use crate::coordinator::codec::{Decoded, Reader, Writer};
use crate::coordinator::group::text::Name;
use crate::types::Timestamp;

#[derive(Debug)]
pub struct ClassicRecord(pub Option<StoredGroup>);

impl ClassicRecord {
    pub fn encode(&self, group_id: &Name) -> Encoded {
        encode(key(CLASSIC_GROUP, [group_id]), &self.0)
    }
}

/// A classic group as its last completed rebalance left it.
#[derive(Clone, Debug)]
pub struct StoredGroup {
    pub protocol_type: Name,
    pub generation: i32,
    pub protocol: Option<Name>,
    pub leader: Option<Name>,
    pub written_at: Timestamp,
    pub members: Vec<StoredMember>,
}

#[derive(Clone, Debug)]
pub struct StoredMember {
    pub id: Name,
    pub instance_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

impl Value for StoredGroup {
    const NEWEST: i16 = 4;
    const FIRST_FLEXIBLE: i16 = 4;

    /// Version 4 adds no field, and Kafka does not write it.
    fn version(&self) -> i16 {
        3
    }

    fn write(&self, out: &mut Writer) {
        out.string(&self.protocol_type);
        out.i32(self.generation);
        out.nullable_string(self.protocol.as_deref());
        out.nullable_string(self.leader.as_deref());
        out.i64(self.written_at.0);
        out.array(&self.members, |out, member| {
            out.string(&member.id);
            out.nullable_string(member.instance_id.as_deref());
            out.string(&member.client_id);
            out.string(&member.client_host);
            out.i32(member.rebalance_timeout_ms);
            out.i32(member.session_timeout_ms);
            out.bytes(&member.subscription);
            out.bytes(&member.assignment);
        });
    }

    fn read(input: &mut Reader, version: i16) -> Decoded<Self> {
        Ok(Self {
            protocol_type: input.string()?,
            generation: input.i32()?,
            protocol: input.nullable_string()?,
            leader: input.nullable_string()?,
            written_at: Timestamp(if version >= 2 { input.i64()? } else { -1 }),
            members: input.array(|input| read_member(input, version))?,
        })
    }
}

fn read_member(input: &mut Reader, version: i16) -> Decoded<StoredMember> {
    let id = input.string()?;
    let instance_id = if version >= 3 {
        input.nullable_string()?
    } else {
        None
    };
    let (client_id, client_host) = (input.string()?, input.string()?);
    // Version 0 has one timeout for both purposes.
    let rebalance_timeout_ms = input.i32()?;
    let session_timeout_ms = if version >= 1 {
        input.i32()?
    } else {
        rebalance_timeout_ms
    };
    let (subscription, assignment) = (input.bytes()?, input.bytes()?);
    input.end()?;
    Ok(StoredMember {
        id,
        instance_id,
        client_id,
        client_host,
        rebalance_timeout_ms,
        session_timeout_ms,
        subscription,
        assignment,
    })
}
