//! What a partition remembers of idempotent producers, to tell a retry from a gap.

use std::time::Duration;

use arrayvec::ArrayVec;
use foldhash::HashMap;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::types::{Offset, ProducerId, Timestamp};
use crate::wire::batch::BatchHeader;

/// As many batches as a producer may have in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Producers(HashMap<ProducerId, Producer>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// By the broker's clock: records may carry any time.
    last_append: Timestamp,
    /// Oldest first, never empty.
    batches: ArrayVec<Remembered, REMEMBERED_BATCHES>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Remembered {
    first_sequence: i32,
    last_sequence: i32,
    base_offset: Offset,
    max_timestamp: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    New,
    /// The log has this batch already.
    Retry {
        base_offset: Offset,
        max_timestamp: Timestamp,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct ProducerSummary {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: Timestamp,
    pub last_base_offset: Offset,
}

impl Producer {
    fn last(&self) -> &Remembered {
        self.batches
            .last()
            .expect("a producer is known from a batch")
    }
}

impl Producers {
    pub fn admit(&self, header: &BatchHeader) -> Result<Admission, ResponseError> {
        // A producer whose state has expired may go on from any sequence.
        let Some(producer) = header.producer_id().and_then(|id| self.0.get(&id)) else {
            return Ok(Admission::New);
        };
        let sequences = (header.base_sequence(), header.last_sequence());
        if header.producer_epoch() < producer.epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        let expected = if header.producer_epoch() > producer.epoch {
            0
        } else {
            let mut batches = producer.batches.iter();
            if let Some(original) =
                batches.find(|it| (it.first_sequence, it.last_sequence) == sequences)
            {
                let Remembered {
                    base_offset,
                    max_timestamp,
                    ..
                } = *original;
                return Ok(Admission::Retry {
                    base_offset,
                    max_timestamp,
                });
            }
            producer.last().last_sequence.checked_add(1).unwrap_or(0)
        };
        match sequences.0 == expected {
            true => Ok(Admission::New),
            false => Err(ResponseError::OutOfOrderSequenceNumber),
        }
    }

    pub(super) fn observe(&mut self, header: &BatchHeader, now: Timestamp) {
        let Some(id) = header.producer_id() else {
            return;
        };
        let epoch = header.producer_epoch();
        let new = || Producer {
            epoch,
            last_append: now,
            batches: ArrayVec::new(),
        };
        let producer = self.0.entry(id).or_insert_with(new);
        if producer.epoch != epoch {
            *producer = new();
        }
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.remove(0);
        }
        producer.last_append = now;
        producer.batches.push(Remembered {
            first_sequence: header.base_sequence(),
            last_sequence: header.last_sequence(),
            base_offset: header.base_offset(),
            max_timestamp: header.max_timestamp(),
        });
    }

    /// Forgets producers that have been silent for `after`. Returns whether there were any.
    pub fn expire(&mut self, now: Timestamp, after: Duration) -> bool {
        let before = self.0.len();
        self.0
            .retain(|_, producer| producer.last_append + after > now);
        self.0.len() < before
    }

    pub fn summaries(&self) -> impl Iterator<Item = ProducerSummary> {
        self.0.iter().map(|(id, producer)| ProducerSummary {
            id: *id,
            epoch: producer.epoch,
            last_sequence: producer.last().last_sequence,
            last_timestamp: producer.last().max_timestamp,
            last_base_offset: producer.last().base_offset,
        })
    }
}
