//! InitProducerId, and the sequences and epochs of idempotent producers.

use kafka_protocol::messages::InitProducerIdResponse;

use super::produce::{VERSIONS, batch_of, note_end, write};
use super::summary::{Names, Summary, unless_error};
use super::{Case, check};
use crate::harness::requests::{init_producer_id, text};

impl Summary for InitProducerIdResponse {
    fn summary(&self, _: &Names) -> String {
        let has_id = self.producer_id.0 >= 0;
        let details = format!("has_id={has_id} epoch={}", self.producer_epoch);
        unless_error(self.error_code, details)
    }
}

/// One producer writes to a new topic: each step is (name, epoch, first sequence, records).
fn converse(case: &mut Case, steps: &[(&str, i16, i32, usize)]) {
    let topic = case.topic("a", 1, &[]);
    let producer = case.connection.new_producer_id();
    for &(step, epoch, sequence, count) in steps {
        let batch = batch_of(count).sequenced(producer, epoch, sequence);
        write(case, step, &topic, &batch);
    }
    note_end(case, &topic);
}

#[test]
fn hands_out_a_new_id_each_time() {
    check(0..=5, |case| {
        let first = case.connection.new_producer_id();
        let second = case.ask("ask", &init_producer_id()).unwrap().producer_id;
        case.note("a new id", second.0 != first);
        let empty = init_producer_id().with_transactional_id(Some(text("")));
        case.ask("an empty transactional id", &empty);
        if case.version >= 3 {
            let id_only = init_producer_id().with_producer_id(second);
            case.ask("an id without an epoch", &id_only);
            let again = case.ask("an id and its epoch", &id_only.with_producer_epoch(0));
            case.note("a new id again", again.unwrap().producer_id != second);
        }
    });
}

#[test]
fn a_retry_of_the_last_five_batches_gets_the_original_offset() {
    check(VERSIONS, |case| {
        converse(
            case,
            &[
                ("first", 0, 0, 2),
                ("first again", 0, 0, 2),
                ("second", 0, 2, 2),
                ("third", 0, 4, 1),
                ("fourth", 0, 5, 1),
                ("fifth", 0, 6, 1),
                ("first, five back", 0, 0, 2),
                ("sixth", 0, 7, 1),
                ("first, six back", 0, 0, 2),
                ("second, five back", 0, 2, 2),
            ],
        );
    });
}

#[test]
fn refuses_gaps_and_overlaps() {
    check(VERSIONS, |case| {
        converse(
            case,
            &[
                ("0-2", 0, 0, 3),
                ("a gap", 0, 4, 1),
                ("an overlap", 0, 2, 2),
                ("a shorter retry", 0, 0, 2),
                ("a longer retry", 0, 0, 4),
                ("3", 0, 3, 1),
            ],
        );
    });
}

#[test]
fn a_newer_epoch_starts_at_zero_and_fences_the_older() {
    check(VERSIONS, |case| {
        converse(
            case,
            &[
                ("epoch 0", 0, 0, 2),
                ("epoch 1 carries on", 1, 2, 1),
                ("epoch 1 from zero", 1, 0, 2),
                ("epoch 0 carries on", 0, 2, 1),
                ("epoch 0 retries", 0, 0, 2),
                ("epoch 5 from zero", 5, 0, 1),
            ],
        );
    });
}

#[test]
fn a_producer_without_state_starts_anywhere() {
    check(VERSIONS, |case| {
        converse(case, &[("at 40", 3, 40, 2), ("then 42", 3, 42, 1)]);
    });
}

#[test]
fn sequences_wrap_between_batches() {
    check(VERSIONS, |case| {
        converse(
            case,
            &[
                ("up to the largest", 0, i32::MAX - 1, 2),
                ("a gap", 0, 1, 1),
                ("zero", 0, 0, 1),
            ],
        );
    });
}

#[test]
fn sequences_wrap_inside_a_batch() {
    check(VERSIONS, |case| {
        converse(
            case,
            &[
                ("across the largest", 0, i32::MAX - 1, 4),
                ("its retry", 0, i32::MAX - 1, 4),
                ("zero", 0, 0, 1),
                ("two", 0, 2, 1),
            ],
        );
    });
}

#[test]
fn each_producer_and_partition_counts_alone() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 2, &[]);
        for name in ["one", "another"] {
            let producer = case.connection.new_producer_id();
            let first = batch_of(2).sequenced(producer, 0, 0).encode();
            let request = topic.produce(&[(0, first.clone()), (1, first)]);
            case.ask(name, &request);
            case.ask(&format!("{name} retries"), &request);
        }
    });
}

#[test]
fn a_retry_right_behind_its_original_is_written_once() {
    check(VERSIONS, |case| {
        let topic = case.topic("a", 1, &[]);
        let producer = case.connection.new_producer_id();
        let pending = [0, 0, 2, 0, 2].map(|sequence| {
            let batch = batch_of(2).sequenced(producer, 0, sequence).encode();
            let request = topic.produce(&[(0, batch)]);
            case.connection.send(case.version, &request)
        });
        for (index, write) in pending.iter().enumerate() {
            case.hear(&format!("write {index}"), write);
        }
        note_end(case, &topic);
    });
}
