//! The records of a KIP-848 group: a few for the group and three for each member.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::{
    CURRENT, Encoded, GROUP_EPOCH, MEMBER, REGEX, TARGET, TARGET_EPOCH, Value, encode, key,
};
use crate::coordinator::codec::{Decoded, MalformedRecord, Reader, Writer};
use crate::coordinator::group::text::Name;
use crate::types::{PartitionId, PartitionKey, Timestamp, TopicId};

pub type Partitions = BTreeSet<PartitionKey>;

/// Partitions, each with the member epoch at which its owner received it (KIP-1251).
pub type HeldPartitions = BTreeMap<PartitionKey, i32>;

/// The name in a record is a member id, or for `Regex` the pattern.
#[derive(Debug)]
pub enum ConsumerRecord {
    Epoch(Option<GroupEpoch>),
    Member(Name, Option<MemberMetadata>),
    TargetEpoch(Option<TargetEpoch>),
    Target(Name, Option<Partitions>),
    Current(Name, Option<CurrentAssignment>),
    Regex(Name, Option<ResolvedRegex>),
}

impl ConsumerRecord {
    pub fn encode(&self, group: &Name) -> Encoded {
        match self {
            Self::Epoch(value) => encode(key(GROUP_EPOCH, [group]), value),
            Self::Member(id, value) => encode(key(MEMBER, [group, id]), value),
            Self::TargetEpoch(value) => encode(key(TARGET_EPOCH, [group]), value),
            Self::Target(id, value) => encode(key(TARGET, [group, id]), value),
            Self::Current(id, value) => encode(key(CURRENT, [group, id]), value),
            Self::Regex(pattern, value) => encode(key(REGEX, [group, pattern]), value),
        }
    }

    pub fn is_tombstone(&self) -> bool {
        matches!(
            self,
            Self::Epoch(None)
                | Self::Member(_, None)
                | Self::TargetEpoch(None)
                | Self::Target(_, None)
                | Self::Current(_, None)
                | Self::Regex(_, None)
        )
    }
}

/// Advances with every change that calls for a new target assignment.
#[derive(Clone, Copy, Debug)]
pub struct GroupEpoch {
    pub epoch: i32,
    /// Stands for the ids and sizes of the subscribed topics.
    pub metadata_hash: i64,
}

impl Default for GroupEpoch {
    /// Members take their epochs from the group, and epoch 0 means "joining".
    fn default() -> Self {
        Self {
            epoch: 1,
            metadata_hash: 0,
        }
    }
}

impl Value for GroupEpoch {
    fn write(&self, out: &mut Writer) {
        out.i32(self.epoch);
        out.end_with_tag(|out| out.i64(self.metadata_hash));
    }

    fn read(input: &mut Reader, _: i16) -> Decoded<Self> {
        Ok(Self {
            epoch: input.i32()?,
            metadata_hash: input.end_with_i64()?,
        })
    }
}

/// The group epoch for which the target assignment was computed.
#[derive(Clone, Copy, Debug)]
pub struct TargetEpoch {
    pub epoch: i32,
    pub computed_at: Timestamp,
}

impl Default for TargetEpoch {
    fn default() -> Self {
        Self {
            epoch: GroupEpoch::default().epoch,
            computed_at: Timestamp(0),
        }
    }
}

impl Value for TargetEpoch {
    fn write(&self, out: &mut Writer) {
        out.i32(self.epoch);
        out.end_with_tag(|out| out.i64(self.computed_at.0));
    }

    fn read(input: &mut Reader, _: i16) -> Decoded<Self> {
        Ok(Self {
            epoch: input.i32()?,
            computed_at: Timestamp(input.end_with_i64()?),
        })
    }
}

/// What a member says about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberMetadata {
    pub instance_id: Option<Name>,
    pub rack_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub topics: BTreeSet<Name>,
    pub regex: Option<Name>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Name>,
    /// Present for a member that speaks the classic protocol.
    pub classic: Option<ClassicSupport>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassicSupport {
    pub session_timeout_ms: i32,
    pub protocols: Vec<Protocol>,
}

/// One way to assign that a classic member offers, with its input for that way.
#[derive(Clone, Debug, PartialEq)]
pub struct Protocol {
    pub name: Name,
    pub metadata: Bytes,
}

impl Value for MemberMetadata {
    fn write(&self, out: &mut Writer) {
        out.nullable_string(self.instance_id.as_deref());
        out.nullable_string(self.rack_id.as_deref());
        out.string(&self.client_id);
        out.string(&self.client_host);
        out.array(&self.topics, |out, topic| out.string(topic));
        out.nullable_string(self.regex.as_deref());
        out.i32(self.rebalance_timeout_ms);
        out.nullable_string(self.assignor.as_deref());
        let Some(classic) = &self.classic else {
            return out.end();
        };
        out.end_with_tag(|out| {
            out.i8(1); // A nullable struct starts by saying that it is present.
            out.i32(classic.session_timeout_ms);
            out.array(&classic.protocols, |out, protocol| {
                out.string(&protocol.name);
                out.bytes(&protocol.metadata);
                out.end();
            });
            out.end();
        });
    }

    fn read(input: &mut Reader, _: i16) -> Decoded<Self> {
        Ok(Self {
            instance_id: input.nullable_string()?,
            rack_id: input.nullable_string()?,
            client_id: input.string()?,
            client_host: input.string()?,
            topics: input.array(Reader::string)?,
            // Kafka stores "no pattern" as the empty one.
            regex: input.nullable_string()?.filter(|regex| !regex.is_empty()),
            rebalance_timeout_ms: input.i32()?,
            assignor: input.nullable_string()?,
            classic: input.end()?.map_or(Ok(None), read_classic_support)?,
        })
    }
}

fn read_classic_support(mut input: Reader) -> Decoded<Option<ClassicSupport>> {
    if input.i8()? <= 0 {
        return Ok(None);
    }
    Ok(Some(ClassicSupport {
        session_timeout_ms: input.i32()?,
        protocols: input.array(|input| {
            let (name, metadata) = (input.string()?, input.bytes()?);
            input.end().map(|_| Protocol { name, metadata })
        })?,
    }))
}

impl Value for Partitions {
    fn write(&self, out: &mut Writer) {
        out.array(by_topic(self), |out, (topic, partitions)| {
            out.uuid(topic.0);
            out.array(partitions, Writer::i32);
            out.end();
        });
        out.end();
    }

    fn read(input: &mut Reader, _: i16) -> Decoded<Self> {
        Ok(read_held(input, 0)?.into_keys().collect())
    }
}

/// How far a member has come on the way to its target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Progress {
    #[default]
    Stable = 0,
    /// It has to give up partitions before its epoch advances.
    Revoking = 1,
    /// It waits for partitions that others still hold.
    Waiting = 2,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CurrentAssignment {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: HeldPartitions,
    pub revoking: HeldPartitions,
}

impl CurrentAssignment {
    /// Every partition that nobody else may have.
    pub fn held(&self) -> impl Iterator<Item = &PartitionKey> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

impl Value for CurrentAssignment {
    fn write(&self, out: &mut Writer) {
        out.i32(self.epoch);
        out.i32(self.previous_epoch);
        out.i8(self.progress as i8);
        write_held(out, &self.assigned);
        write_held(out, &self.revoking);
        out.end();
    }

    fn read(input: &mut Reader, _: i16) -> Decoded<Self> {
        let epoch = input.i32()?;
        Ok(Self {
            epoch,
            previous_epoch: input.i32()?,
            progress: match input.i8()? {
                0 => Progress::Stable,
                1 => Progress::Revoking,
                2 => Progress::Waiting,
                _ => return Err(MalformedRecord::InvalidField),
            },
            assigned: read_held(input, epoch.max(0))?,
            revoking: read_held(input, epoch.max(0))?,
        })
    }
}

fn write_held(out: &mut Writer, held: &HeldPartitions) {
    let mut epochs = held.values().copied();
    out.array(by_topic(held.keys()), |out, (topic, partitions)| {
        let epochs = epochs.by_ref().take(partitions.len());
        out.uuid(topic.0);
        out.array(partitions, Writer::i32);
        out.end_with_tag(|out| out.array(epochs, Writer::i32));
    });
}

fn read_held(input: &mut Reader, default_epoch: i32) -> Decoded<HeldPartitions> {
    let mut held = HeldPartitions::new();
    input.array::<_, ()>(|input| {
        let topic = TopicId(input.uuid()?);
        let partitions: Vec<i32> = input.array(Reader::i32)?;
        let epochs: Vec<i32> = match input.end()? {
            Some(mut field) => field.array(Reader::i32)?,
            None => Vec::new(),
        };
        for (index, partition) in partitions.into_iter().map(PartitionId).enumerate() {
            let epoch = epochs.get(index).copied().unwrap_or(default_epoch);
            held.insert(PartitionKey { topic, partition }, epoch);
        }
        Ok(())
    })?;
    Ok(held)
}

/// The topics that a pattern matched.
#[derive(Debug)]
pub struct ResolvedRegex {
    pub topics: BTreeSet<Name>,
    pub resolved_at: Timestamp,
}

impl Value for ResolvedRegex {
    fn write(&self, out: &mut Writer) {
        out.array(&self.topics, |out, topic| out.string(topic));
        out.i64(0); // The offset in Kafka's metadata log. Patterns are resolved anew after loading.
        out.i64(self.resolved_at.0);
        out.end();
    }

    fn read(input: &mut Reader, _: i16) -> Decoded<Self> {
        let topics = input.array(Reader::string)?;
        input.i64()?;
        Ok(Self {
            topics,
            resolved_at: Timestamp(input.i64()?),
        })
    }
}

/// Gathers sorted partitions under their topics, as records and responses list them.
pub fn by_topic<'a>(
    sorted: impl IntoIterator<Item = &'a PartitionKey>,
) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(TopicId, Vec<i32>)> = Vec::new();
    for key in sorted {
        match topics.last_mut() {
            Some((topic, partitions)) if *topic == key.topic => partitions.push(key.partition.0),
            _ => topics.push((key.topic, vec![key.partition.0])),
        }
    }
    topics
}
