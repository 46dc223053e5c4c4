//! Writes records to one topic, once each and in order, with several requests in flight.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::thread;
use std::time::Instant;

use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::connection::Connection;
use super::error::{Result, accepted};
use super::metadata::Topic;
use super::partitioner::Partitioner;
use super::send_queue::{Batching, MAX_IN_FLIGHT, NewRecord, SendQueue};
use super::session::Pending;
use super::{Client, wire_ms};
use crate::types::{NodeId, PartitionId, ProducerId};

/// Records gather up to this size before they are sent without being asked.
const GATHER_BYTES: usize = 2 << 20;

/// After an error it is of no further use: later records would leave a gap.
pub struct Producer {
    client: Client,
    topic: Topic,
    partitioner: Partitioner,
    queue: SendQueue,
    gathered_bytes: usize,
    links: BTreeMap<NodeId, Link>,
}

/// The connection to one leader.
struct Link {
    connection: Connection,
    in_flight: VecDeque<(Pending<ProduceRequest>, Vec<PartitionId>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Until {
    Sent,
    Acknowledged,
}

impl Client {
    /// The id and the epoch for a new idempotent producer.
    pub fn new_producer_id(&mut self) -> Result<(ProducerId, i16)> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.retrying(|client| {
            let reply = client.call_any(&request)?;
            accepted(reply.error_code, None)?;
            Ok((ProducerId(reply.producer_id.0), reply.producer_epoch))
        })
    }
}

impl Producer {
    pub fn new(mut client: Client, topic: Topic, batching: Batching) -> Result<Self> {
        let (id, epoch) = client.new_producer_id()?;
        Ok(Self {
            partitioner: Partitioner::new(
                topic.partitions.len(),
                batching.batch_bytes,
                fastrand::usize(..),
            ),
            queue: SendQueue::new(&topic.name, id, epoch, batching),
            client,
            topic,
            gathered_bytes: 0,
            links: BTreeMap::new(),
        })
    }

    /// Queues a record. Without a `partition` its key decides.
    pub fn push(&mut self, partition: Option<PartitionId>, record: &NewRecord<'_>) -> Result<()> {
        let bytes = record.max_bytes();
        let partition = partition.unwrap_or_else(|| self.partitioner.choose(record.key, bytes));
        self.queue.push(partition, record);
        self.gathered_bytes += bytes;
        if self.gathered_bytes >= GATHER_BYTES {
            self.send()?;
        }
        Ok(())
    }

    /// Returns when every record is on its way.
    pub fn send(&mut self) -> Result<()> {
        self.drive(Until::Sent)
    }

    /// Returns when every record is acknowledged.
    pub fn flush(&mut self) -> Result<()> {
        self.drive(Until::Acknowledged)
    }

    pub fn acknowledged_records(&self) -> u64 {
        self.queue.acknowledged_records()
    }

    fn drive(&mut self, until: Until) -> Result<()> {
        self.queue.seal();
        self.gathered_bytes = 0;
        let mut backoff = self.client.backoff();
        let mut refresh = false;
        loop {
            let acknowledged = self.acknowledged_records();
            let Err(error) = self.exchange(until, refresh) else {
                return Ok(());
            };
            if self.acknowledged_records() > acknowledged {
                backoff = self.client.backoff();
            }
            thread::sleep(backoff.after(error, Instant::now())?);
            self.links.clear();
            self.queue.rewind();
            refresh = true;
        }
    }

    fn exchange(&mut self, until: Until, refresh_leaders: bool) -> Result<()> {
        if refresh_leaders {
            self.topic = self.client.topic_now(&self.topic.name)?;
        }
        let timeout = self.client.leader_timeout();
        let leaders = self.topic.by_leader(self.queue.busy_partitions())?;
        loop {
            for (&leader, partitions) in &leaders {
                let link = match self.links.entry(leader) {
                    Entry::Occupied(link) => link.into_mut(),
                    Entry::Vacant(slot) => slot.insert(Link {
                        connection: self.client.open(leader)?,
                        in_flight: VecDeque::new(),
                    }),
                };
                while link.in_flight.len() < MAX_IN_FLIGHT
                    && let Some((request, held)) =
                        self.queue.next_request(partitions, wire_ms(timeout))
                {
                    link.in_flight
                        .push_back((link.connection.send(&request)?, held));
                }
            }
            let idle = self.links.values().all(|link| link.in_flight.is_empty());
            if idle || (until == Until::Sent && !self.queue.has_unsent()) {
                return Ok(());
            }
            for link in self.links.values_mut() {
                if let Some((pending, held)) = link.in_flight.pop_front() {
                    self.queue
                        .acknowledge(&held, link.connection.receive(pending, timeout)?)?;
                }
            }
        }
    }
}
