//! The broker's assignors. Both move as few partitions as balance allows.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Assignor;
use crate::coordinator::group::record::Partitions;
use crate::types::{PartitionId, PartitionKey, TopicId};

/// Overlapping subscriptions level out over several passes; this bounds a pathological chain.
const MAX_PASSES: usize = 32;

/// Members are numbered from 0.
pub struct SubscribedTopic {
    pub id: TopicId,
    pub partitions: usize,
    /// In ascending order, and never empty.
    pub subscribers: Vec<usize>,
}

/// Returns each member's new target, given its `previous` one.
pub fn assign(
    assignor: Assignor,
    topics: &[SubscribedTopic],
    previous: &[&Partitions],
) -> Vec<Partitions> {
    let mut owners = BTreeMap::new();
    for (member, partitions) in previous.iter().enumerate() {
        owners.extend(partitions.iter().map(|key| (*key, member)));
    }
    let mut targets = vec![Partitions::new(); previous.len()];
    match assignor {
        Assignor::Uniform => uniform(topics, &owners, &mut targets),
        Assignor::Range => range(topics, &owners, &mut targets),
    }
    targets
}

type Owners = BTreeMap<PartitionKey, usize>;

/// Evens out the members' totals over all topics.
fn uniform(topics: &[SubscribedTopic], owners: &Owners, targets: &mut [Partitions]) {
    let mut pools = BTreeMap::new();
    for topic in topics {
        // Topics with the fewest subscribers go first, as they leave the least choice.
        let subscribers = &topic.subscribers[..];
        let pool = pools
            .entry((subscribers.len(), subscribers))
            .or_insert_with(|| Pool::new(subscribers));
        for key in (0..topic.partitions).map(|index| key(topic, index)) {
            pool.add(key, owners.get(&key).copied());
        }
    }
    let mut loads = vec![0; targets.len()];
    pools.values().for_each(|pool| pool.count_into(&mut loads));
    for _ in 0..MAX_PASSES {
        let moves: usize = pools.values_mut().map(|pool| pool.level(&mut loads)).sum();
        if moves == 0 {
            break;
        }
    }
    for (member, keys) in pools.into_values().flat_map(Pool::into_shares) {
        targets[member].extend(keys);
    }
}

/// Evens out each topic alone. Topics of one size and with the same subscribers are split alike,
/// so that a member can join their partitions by key.
fn range(topics: &[SubscribedTopic], owners: &Owners, targets: &mut [Partitions]) {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for topic in topics {
        families
            .entry((topic.partitions, &topic.subscribers))
            .or_default()
            .push(topic);
    }
    let mut loads = vec![0; targets.len()];
    for ((partitions, subscribers), family) in families {
        let mut pool = Pool::new(subscribers);
        for index in 0..partitions {
            pool.add(
                index,
                family
                    .iter()
                    .find_map(|topic| owners.get(&key(topic, index)).copied()),
            );
        }
        pool.count_into(&mut loads);
        pool.level(&mut loads);
        for (member, indexes) in pool.into_shares() {
            loads[member] = 0;
            for topic in &family {
                targets[member].extend(indexes.iter().map(|index| key(topic, *index)));
            }
        }
    }
}

fn key(topic: &SubscribedTopic, index: usize) -> PartitionKey {
    PartitionKey {
        topic: topic.id,
        partition: PartitionId(index as i32),
    }
}

/// Items that may each go to any of the same members.
struct Pool<'a, T> {
    members: &'a [usize],
    /// Parallel to `members`.
    shares: Vec<Vec<T>>,
    free: Vec<T>,
}

impl<'a, T> Pool<'a, T> {
    fn new(members: &'a [usize]) -> Self {
        Self {
            members,
            shares: members.iter().map(|_| Vec::new()).collect(),
            free: Vec::new(),
        }
    }

    fn add(&mut self, item: T, owner: Option<usize>) {
        match owner.and_then(|owner| self.members.binary_search(&owner).ok()) {
            Some(slot) => self.shares[slot].push(item),
            None => self.free.push(item),
        }
    }

    fn count_into(&self, loads: &mut [usize]) {
        for (member, share) in self.members.iter().zip(&self.shares) {
            loads[*member] += share.len();
        }
    }

    /// Hands out the free items, then moves items until no member that has one is two ahead of
    /// another in `loads`. Returns how many items got a new owner.
    fn level(&mut self, loads: &mut [usize]) -> usize {
        let mut quotas: Vec<usize> = self.shares.iter().map(Vec::len).collect();
        let mut by_load: BTreeSet<_> = self
            .members
            .iter()
            .map(|member| loads[*member])
            .zip(0..)
            .collect();
        let mut unplaced = self.free.len();
        while let Some(&(lightest, taker)) = by_load.first() {
            if unplaced > 0 {
                by_load.pop_first();
                by_load.insert((lightest + 1, taker));
                quotas[taker] += 1;
                unplaced -= 1;
            } else if let Some((heaviest, giver)) =
                by_load.pop_last().filter(|(load, _)| *load > lightest + 1)
            {
                if quotas[giver] > 0 {
                    by_load.insert((heaviest - 1, giver));
                    quotas[giver] -= 1;
                    unplaced += 1;
                }
            } else {
                break;
            }
        }
        for ((member, share), quota) in self.members.iter().zip(&mut self.shares).zip(&quotas) {
            loads[*member] = loads[*member] + quota - share.len();
            self.free.extend(share.drain(share.len().min(*quota)..));
        }
        let moves = self.free.len();
        let mut free = self.free.drain(..);
        for (share, quota) in self.shares.iter_mut().zip(quotas) {
            share.extend(free.by_ref().take(quota - share.len()));
        }
        moves
    }

    fn into_shares(self) -> impl Iterator<Item = (usize, Vec<T>)> {
        self.members.iter().copied().zip(self.shares)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use uuid::Uuid;

    use super::*;

    fn topics(
        rng: &mut Rng,
        mut subscribers: impl FnMut(&mut Rng) -> Vec<usize>,
    ) -> Vec<SubscribedTopic> {
        let topics = (0..rng.u128(1..6)).map(|id| SubscribedTopic {
            id: TopicId(Uuid::from_u128(id)),
            partitions: rng.usize(1..4) * rng.usize(1..6),
            subscribers: subscribers(rng),
        });
        topics.collect()
    }

    fn run(
        assignor: Assignor,
        topics: &[SubscribedTopic],
        previous: &[Partitions],
    ) -> Vec<Partitions> {
        assign(assignor, topics, &previous.iter().collect::<Vec<_>>())
    }

    fn share(target: &Partitions, topic: &SubscribedTopic) -> Vec<PartitionId> {
        let keys = target.iter().filter(|key| key.topic == topic.id);
        keys.map(|key| key.partition).collect()
    }

    #[test]
    fn any_subscriptions_get_a_complete_balanced_and_steady_assignment() {
        for (seed, assignor) in
            (0..600).zip([Assignor::Uniform, Assignor::Range].into_iter().cycle())
        {
            let mut rng = Rng::with_seed(seed);
            let members = rng.usize(1..8);
            let mut targets = vec![Partitions::new(); members];
            for _ in 0..3 {
                let topics = topics(&mut rng, |rng| {
                    let certain = rng.usize(..members);
                    (0..members)
                        .filter(|member| *member == certain || rng.u8(..4) > 0)
                        .collect()
                });
                targets = run(assignor, &topics, &targets);
                assert_eq!(run(assignor, &topics, &targets), targets, "seed {seed}");
                let total: usize = topics.iter().map(|topic| topic.partitions).sum();
                assert_eq!(targets.iter().flatten().count(), total, "seed {seed}");
                for topic in &topics {
                    let subscribed = || topic.subscribers.iter().map(|member| &targets[*member]);
                    let given: BTreeSet<_> = subscribed()
                        .flat_map(|target| share(target, topic))
                        .collect();
                    assert_eq!(given.len(), topic.partitions, "seed {seed}");
                    let load = |target: &Partitions| match assignor {
                        Assignor::Uniform => target.len(),
                        Assignor::Range => share(target, topic).len(),
                    };
                    let holders = subscribed().filter(|target| !share(target, topic).is_empty());
                    let (most, least) = (holders.map(load).max(), subscribed().map(load).min());
                    assert!(most.unwrap() <= least.unwrap() + 1, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn partitions_move_only_to_a_new_member() {
        for (seed, assignor) in
            (0..200).zip([Assignor::Uniform, Assignor::Range].into_iter().cycle())
        {
            let mut before = Vec::new();
            for members in 1..8 {
                let topics = topics(&mut Rng::with_seed(seed), |_| (0..members).collect());
                before.push(Partitions::new());
                let after = run(assignor, &topics, &before);
                for member in 0..members - 1 {
                    assert!(after[member].is_subset(&before[member]), "seed {seed}");
                }
                before = after;
            }
        }
    }

    #[test]
    fn range_splits_topics_of_one_size_alike() {
        let topic = |id| SubscribedTopic {
            id: TopicId(Uuid::from_u128(id)),
            partitions: 5,
            subscribers: vec![0, 1],
        };
        let topics = [topic(1), topic(2)];
        let lopsided = [[key(&topics[0], 4)].into(), [key(&topics[1], 4)].into()];
        for target in run(Assignor::Range, &topics, &lopsided) {
            assert_eq!(share(&target, &topics[0]), share(&target, &topics[1]));
        }
    }
}
