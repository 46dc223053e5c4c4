//! Clients of all kinds come and go at random while replies are lost, topics change and the
//! coordinator restarts. No partition may ever have two readers, and in the end each has one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use super::harness::{Broker, Change, Metadata, assigned, caller, keys, owned_field, subscription};
use crate::coordinator::group::Reply;
use crate::coordinator::group::embedded::parse_assignment;
use crate::coordinator::group::record::Partitions;
use crate::coordinator::group::text::{Name, copy};

const SEEDS: u64 = 25;
const TICK: Duration = Duration::from_millis(500);
const SUBSCRIPTIONS: [&[&str]; 3] = [&["a"], &["a", "b"], &["b", "c"]];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Eager,
    Cooperative,
    Consumer,
}

#[test]
fn classic_members_share_partitions() {
    simulate(&[Kind::Eager, Kind::Cooperative]);
}

#[test]
fn consumer_members_share_partitions() {
    simulate(&[Kind::Consumer]);
}

#[test]
fn members_of_both_protocols_share_partitions() {
    simulate(&[Kind::Eager, Kind::Cooperative, Kind::Consumer]);
}

fn simulate(kinds: &[Kind]) {
    let metadata = Metadata::new();
    let sizes = [("a", 3), ("b", 4), ("a", 7), ("c", 2), ("b", 0), ("b", 5)];
    let changes = sizes.map(|(name, partitions)| metadata.resize(name, partitions));
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World {
            broker: Broker::new(changes[1].0.clone()),
            rng: Rng::with_seed(seed),
            clients: BTreeMap::new(),
            kinds,
            changes: &changes[2..],
            started: 0,
        };
        for _ in 0..500 {
            world.disturb();
            world.tick(true);
        }
        (0..400).for_each(|_| world.tick(false));
        world.check_converged();
    }
}

struct World<'a> {
    broker: Broker,
    rng: Rng,
    clients: BTreeMap<String, Client>,
    kinds: &'a [Kind],
    /// Those still to come.
    changes: &'a [Change],
    started: usize,
}

impl World<'_> {
    fn disturb(&mut self) {
        let victim = self
            .rng
            .choice(self.clients.keys())
            .cloned()
            .unwrap_or_default();
        let kind = *self.rng.choice(self.kinds).unwrap();
        let topics = self.rng.choice(SUBSCRIPTIONS).unwrap();
        match self.rng.u8(..150) {
            0..8 if self.clients.len() < 6 => {
                let is_static = kind != Kind::Cooperative && self.rng.bool();
                self.start(
                    kind,
                    topics,
                    is_static.then(|| format!("i{}", self.started).into()),
                );
            }
            8..14 => {
                let Some(client) = self.clients.remove(&victim) else {
                    return;
                };
                if self.rng.u8(..5) > 0 {
                    client.close(&mut self.broker);
                }
                if client.instance_id.is_some() && kind != Kind::Cooperative {
                    self.start(kind, client.topics, client.instance_id);
                }
            }
            14..16 => {
                self.broker.restart();
                self.broker.replies.clear();
                self.clients.values_mut().for_each(Client::lose_connection);
            }
            16 => {
                if let Some(change) = self.changes.split_off_first() {
                    self.broker.apply(change);
                }
            }
            17..20 => {
                if let Some(client) = self
                    .clients
                    .get_mut(&victim)
                    .filter(|client| client.instance_id.is_none())
                {
                    client.topics = topics;
                    client.resubscribed = true;
                }
            }
            _ => {}
        }
    }

    fn start(&mut self, kind: Kind, topics: &'static [&'static str], instance_id: Option<Name>) {
        self.started += 1;
        let name = format!("c{}", self.started);
        let client = Client {
            id: if kind == Kind::Consumer {
                copy(&name)
            } else {
                Name::new()
            },
            name: name.clone(),
            kind,
            version: if instance_id.is_some() {
                9
            } else {
                self.rng.i16(0..=9)
            },
            instance_id,
            topics,
            resubscribed: false,
            generation: 0,
            next: Next::Join,
            owned: Partitions::new(),
            told: None,
            assigned_from: None,
        };
        self.clients.insert(name, client);
    }

    fn tick(&mut self, lossy: bool) {
        self.broker.wait(TICK);
        let mut names: Vec<_> = self.clients.keys().cloned().collect();
        self.rng.shuffle(&mut names);
        for name in names {
            let client = self.clients.get_mut(&name).unwrap();
            if self.rng.u8(..3) > 0 {
                client.step(&mut self.broker, lossy && self.rng.u8(..20) == 0);
            }
            let mut owned = self.clients.values().flat_map(|client| &client.owned);
            let mut seen = BTreeSet::new();
            assert!(
                owned.all(|key| seen.insert(key)),
                "two owners: {:#?}",
                self.clients
            );
        }
    }

    fn check_converged(&self) {
        let mut wanted = Partitions::new();
        for client in self.clients.values() {
            let subscribed: Partitions = client
                .topics
                .iter()
                .flat_map(|topic| partitions_of(&self.broker, topic))
                .collect();
            assert!(client.owned.is_subset(&subscribed), "{client:#?}");
            wanted.extend(subscribed);
        }
        let owned: Partitions = self
            .clients
            .values()
            .flat_map(|client| client.owned.clone())
            .collect();
        assert_eq!(owned, wanted, "{:#?}", self.clients);
        assert!(self.broker.open.is_empty());
        if !self.clients.is_empty() {
            let group = self
                .broker
                .groups
                .list(&ListGroupsRequest::default())
                .remove(0);
            let any_consumer = self
                .clients
                .values()
                .any(|client| client.kind == Kind::Consumer);
            assert_eq!(&*group.group_state, "Stable");
            assert_eq!(
                &*group.group_type,
                if any_consumer { "consumer" } else { "classic" }
            );
        }
        self.broker.check_log();
    }
}

fn partitions_of(broker: &Broker, topic: &str) -> Partitions {
    let topic = broker.image.topic(topic).into_iter();
    topic
        .flat_map(|topic| keys(topic.id, 0..topic.partitions.len() as i32))
        .collect()
}

fn all_partitions(broker: &Broker) -> Partitions {
    broker
        .image
        .topics()
        .flat_map(|topic| partitions_of(broker, &topic.name))
        .collect()
}

#[derive(Debug, PartialEq)]
enum Next {
    /// For a member of the consumer protocol, a heartbeat with every field.
    Join,
    AwaitReply,
    Heartbeat,
}

#[derive(Debug)]
struct Client {
    name: String,
    kind: Kind,
    version: i16,
    id: Name,
    instance_id: Option<Name>,
    topics: &'static [&'static str],
    resubscribed: bool,
    generation: i32,
    next: Next,
    /// What it reads.
    owned: Partitions,
    /// An assignment of the consumer protocol that it has yet to act on.
    told: Option<Partitions>,
    /// The partitions that existed when this client, as the leader, last assigned.
    assigned_from: Option<Partitions>,
}

fn group_id() -> GroupId {
    GroupId("g".into())
}

impl Client {
    fn step(&mut self, broker: &mut Broker, loses_reply: bool) {
        if self.kind == Kind::Consumer {
            return self.beat(broker, loses_reply);
        }
        match self.next {
            Next::Join => self.join(broker),
            Next::Heartbeat => self.heartbeat(broker),
            Next::AwaitReply => {
                let Some(index) = broker
                    .replies
                    .iter()
                    .position(|(name, _)| *name == self.name)
                else {
                    return;
                };
                match broker.replies.remove(index).1 {
                    _ if loses_reply => self.lose_connection(),
                    Reply::Join(response) => self.joined(broker, response),
                    Reply::Sync(response) => self.synced(broker, &response),
                }
            }
        }
    }

    fn lose_connection(&mut self) {
        if self.next == Next::AwaitReply {
            self.next = Next::Join;
        }
    }

    fn beat(&mut self, broker: &mut Broker, loses_reply: bool) {
        let mut request = self.bare_beat(self.generation);
        if let Some(told) = self.told.take() {
            self.owned = told;
            request.topic_partitions = owned_field(&self.owned);
        }
        if std::mem::take(&mut self.resubscribed) || self.next == Next::Join {
            request.rebalance_timeout_ms = 60_000;
            request.topic_partitions = owned_field(&self.owned);
            request.server_assignor =
                Some(if self.version < 5 { "range" } else { "uniform" }.into());
            if self.version % 2 == 0 {
                request.subscribed_topic_regex = Some(self.topics.join("|").into());
            } else {
                request.subscribed_topic_names = Some(
                    self.topics
                        .iter()
                        .map(|name| TopicName(copy(name)))
                        .collect(),
                );
            }
        }
        let response = broker.beat(&self.name, &request);
        self.next = Next::Join;
        match ResponseError::try_from_code(response.error_code) {
            _ if loses_reply => {}
            None => {
                (self.next, self.generation, self.told) =
                    (Next::Heartbeat, response.member_epoch, assigned(&response))
            }
            Some(FencedMemberEpoch) => (self.generation, self.owned) = (0, Partitions::new()),
            Some(error) => assert_eq!(error, UnreleasedInstanceId),
        }
    }

    fn bare_beat(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_instance_id(self.instance_id.clone())
            .with_member_epoch(epoch)
    }

    fn join(&mut self, broker: &mut Broker) {
        if self.kind == Kind::Eager {
            self.owned.clear();
        }
        self.resubscribed = false;
        let request = JoinGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_session_timeout_ms(30_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![broker.protocol("sticky", self.topics, &self.owned)]);
        broker.join(&self.name, self.version, &request);
        self.next = Next::AwaitReply;
    }

    fn joined(&mut self, broker: &mut Broker, response: JoinGroupResponse) {
        if response.error_code == MemberIdRequired.code() {
            self.id = response.member_id.clone();
        }
        if self.failed(response.error_code) {
            return;
        }
        (self.id, self.generation) = (response.member_id.clone(), response.generation_id);
        // A restarted leader cannot know what its predecessor saw, and so asks for a rebalance.
        let seen = if response.skip_assignment {
            Partitions::new()
        } else {
            all_partitions(broker)
        };
        self.assigned_from = (response.leader == self.id).then_some(seen);
        let request = SyncGroupRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.generation)
            .with_protocol_type(Some("consumer".into()))
            .with_protocol_name(response.protocol_name.clone())
            .with_assignments(lead(broker, &response));
        broker.sync(&self.name, self.version.min(5), &request);
    }

    fn synced(&mut self, broker: &Broker, response: &SyncGroupResponse) {
        if !self.failed(response.error_code) {
            let assigned = parse_assignment(&broker.env(), &response.assignment).unwrap();
            self.next = if self.owned.is_subset(&assigned) {
                Next::Heartbeat
            } else {
                Next::Join
            };
            self.owned = assigned;
        }
    }

    fn heartbeat(&mut self, broker: &mut Broker) {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id())
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.generation);
        let response = broker.run(|groups, env, effects| groups.heartbeat(env, &request, effects));
        let outdated = self
            .assigned_from
            .as_ref()
            .is_some_and(|seen| *seen != all_partitions(broker));
        if self.failed(response.error_code) || self.resubscribed || outdated {
            self.next = Next::Join;
        }
    }

    fn failed(&mut self, error_code: i16) -> bool {
        match ResponseError::try_from_code(error_code) {
            None => return false,
            Some(RebalanceInProgress | MemberIdRequired) => {}
            Some(IllegalGeneration) => self.owned.clear(),
            // A restart of the coordinator forgets the new id of a static member in mid-rebalance.
            Some(UnknownMemberId | FencedInstanceId) => {
                (self.id, self.owned) = (Name::new(), Partitions::new())
            }
            Some(error) => panic!("{self:?} got {error:?}"),
        }
        self.next = Next::Join;
        true
    }

    fn close(&self, broker: &mut Broker) {
        if self.kind == Kind::Consumer {
            broker.beat(
                &self.name,
                &self.bare_beat(if self.instance_id.is_some() { -2 } else { -1 }),
            );
        } else if self.instance_id.is_none() {
            let member = MemberIdentity::default().with_member_id(self.id.clone());
            let request = LeaveGroupRequest::default()
                .with_group_id(group_id())
                .with_members(vec![member]);
            broker.run(|groups, env, effects| {
                groups.leave(env, &caller(&self.name, 5), &request, effects)
            });
        }
    }
}

/// Deals out partitions in turn, but holds back those that another member still has.
fn lead(broker: &Broker, joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
    let subscriptions: Vec<_> = joined
        .members
        .iter()
        .map(|member| subscription(&member.metadata))
        .collect();
    let owned: Vec<_> = subscriptions
        .iter()
        .map(|member| member.owned(&broker.env()))
        .collect();
    let mut shares = vec![Partitions::new(); subscriptions.len()];
    for topic in broker.image.topics() {
        let subscribers = (0..shares.len()).filter(|member| {
            subscriptions[*member]
                .fields
                .topics
                .contains(&copy(&topic.name))
        });
        for (key, member) in partitions_of(broker, &topic.name)
            .into_iter()
            .zip(subscribers.cycle())
        {
            if owned[member].contains(&key) || owned.iter().all(|owned| !owned.contains(&key)) {
                shares[member].insert(key);
            }
        }
    }
    joined
        .members
        .iter()
        .zip(&shares)
        .map(|(member, share)| broker.share(&member.member_id, share))
        .collect()
}
