//! Takes a group's request to the core that coordinates the group.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;
use tokio::sync::oneshot;

use super::context::Context;
use crate::cluster::{OFFSETS_TOPIC, Topic};
use crate::coordinator::group::{Caller, Effects, Env, Groups, Reply, Ticket};
use crate::coordinator::partition_for;
use crate::runtime::remote;
use crate::server::core::Core;
use crate::types::PartitionKey;

/// A [`Caller`] that can travel between cores.
struct Origin {
    version: i16,
    client_id: String,
    client_host: String,
}

impl Origin {
    fn of(context: &Context) -> Self {
        Self {
            version: context.version,
            client_id: context.client_id.clone(),
            client_host: format!("/{}", context.client_host),
        }
    }

    fn caller(&self) -> Caller<'_> {
        Caller {
            version: self.version,
            client_id: &self.client_id,
            client_host: &self.client_host,
        }
    }
}

pub fn partition_of(offsets: &Topic, group_id: &str) -> PartitionKey {
    PartitionKey {
        topic: offsets.id,
        partition: partition_for(group_id, offsets.partitions.len() as i32),
    }
}

/// The error sends the client to FindCoordinator, which creates the topic.
fn locate(context: &Context, group_id: &str) -> Result<PartitionKey, ResponseError> {
    let offsets = context.image.topic(OFFSETS_TOPIC);
    let key = offsets.map(|offsets| partition_of(offsets, group_id));
    key.ok_or(ResponseError::NotCoordinator)
}

/// Starts `operation` on the groups of one partition, at once.
pub fn on_partition<T, F>(
    core: &Rc<Core>,
    key: PartitionKey,
    operation: F,
) -> impl Future<Output = Result<T, ResponseError>> + use<T, F>
where
    T: Send + 'static,
    F: FnOnce(&mut Groups, &Env, &mut Effects) -> T + Send + 'static,
{
    core.call(core.owner(key), move |core, answer| {
        core.groups.run(key, operation, answer)
    })
}

pub async fn on_group<T: Send + 'static>(
    core: &Rc<Core>,
    context: &Context,
    group_id: GroupId,
    operation: impl FnOnce(&mut Groups, &Env, &Caller, &mut Effects) -> T + Send + 'static,
) -> Result<T, ResponseError> {
    let origin = Origin::of(context);
    on_partition(
        core,
        locate(context, &group_id)?,
        move |groups, env, effects| operation(groups, env, &origin.caller(), effects),
    )
    .await
}

/// For a request that waits for the group's other members.
pub async fn park_in_group(
    core: &Rc<Core>,
    context: &Context,
    group_id: GroupId,
    operation: impl FnOnce(&mut Groups, &Env, &Caller, Ticket, &mut Effects) + Send + 'static,
) -> Result<Reply, ResponseError> {
    let (key, origin) = (locate(context, &group_id)?, Origin::of(context));
    // Not a question: it may last for minutes, and too many open ones pause a core's connections.
    let (sender, receiver) = oneshot::channel();
    core.tell(core.owner(key), move |core| {
        core.groups.park(
            key,
            move |groups, env, ticket, effects| {
                operation(groups, env, &origin.caller(), ticket, effects)
            },
            Box::new(move |reply| drop(sender.send(reply))),
        );
    });
    remote(receiver)
        .await
        .expect("a parked request is answered")
}

/// Answers for each group of a request, in its order. A group that is named again is left out,
/// or a short request could ask for a reply of any size.
pub async fn on_each_group<Q: Send + Sync + 'static, T: Send + 'static>(
    core: &Rc<Core>,
    context: &Context,
    mut asked: Vec<Q>,
    group_id: fn(&Q) -> &GroupId,
    operation: fn(&mut Groups, &Env, &Caller, &Q, &mut Effects) -> T,
    refusal: impl Fn(&Q, ResponseError) -> T,
) -> Vec<T> {
    let mut seen = HashSet::default();
    asked.retain(|item| seen.insert(group_id(item).clone()));
    let mut answers = BTreeMap::new();
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for (place, item) in asked.iter().enumerate() {
        match locate(context, group_id(item)) {
            Ok(key) => by_partition.entry(key).or_default().push(place),
            Err(error) => drop(answers.insert(place, refusal(item, error))),
        }
    }
    let shared = Arc::new((asked, Origin::of(context)));
    let start = |(key, places): (_, Vec<usize>)| {
        let (shared, own) = (shared.clone(), places.clone());
        let running = on_partition(core, key, move |groups, env, effects| {
            let (asked, origin) = &*shared;
            let answer = |place| operation(groups, env, &origin.caller(), &asked[place], effects);
            own.into_iter().map(answer).collect::<Vec<_>>()
        });
        (places, running)
    };
    for (places, running) in by_partition.into_iter().map(start).collect::<Vec<_>>() {
        let refuse_all = |error| {
            places
                .iter()
                .map(|at| refusal(&shared.0[*at], error))
                .collect()
        };
        let found = running.await.unwrap_or_else(refuse_all);
        answers.extend(places.into_iter().zip(found));
    }
    answers.into_values().collect()
}
