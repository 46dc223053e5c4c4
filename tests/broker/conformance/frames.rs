//! Bytes that are not a request the broker serves, and requests that arrive in pieces.

use kafka_protocol::messages::ApiKey;

use super::api_versions::{self, DATA_APIS};
use super::summary::error;
use super::{Case, check, metadata};
use crate::harness::connection::{encode_request, frame};

/// A header with a null client id. At flexible versions `body` begins with its tagged fields.
fn request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let rest = b"\0\0\0\x01\xff\xff";
    frame(&[&key.to_be_bytes()[..], &version.to_be_bytes(), rest, body].concat())
}

/// Each of these gets a connection of its own, while another client stays connected throughout.
fn send_each(case: &mut Case, inputs: impl IntoIterator<Item = (impl AsRef<str>, Vec<u8>)>) {
    let mut bystander = case.connect();
    for (step, bytes) in inputs {
        case.connection = case.connect();
        case.connection.send_bytes(&bytes);
        case.await_close(step.as_ref());
    }
    let reply = bystander.call(3, &api_versions::request());
    case.note_reply("another client", &reply);
}

#[test]
fn a_bad_length_closes() {
    check(0..=0, |case| {
        let inputs = [
            ("empty", frame(&[])),
            ("one byte", frame(&[0])),
            ("three bytes", frame(&[0, 18, 0])),
            ("half a header", frame(&[0, 3, 0, 1, 0, 0])),
            ("negative", vec![0xff; 4]),
            ("2 GiB", i32::MAX.to_be_bytes().into()),
            ("100 MiB and a byte", 104_857_601_i32.to_be_bytes().into()),
            ("HTTP", b"GET / HTTP/1.1\r\n\r\n".into()),
            (
                "TLS",
                b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03".into(),
            ),
        ];
        send_each(case, inputs);
    });
}

#[test]
fn an_unknown_key_closes() {
    check(0..=0, |case| {
        // 4 is removed, and 62 is served only to brokers, by the controller.
        let keys = [-1, 4, 62, 999];
        send_each(
            case,
            keys.map(|key| (format!("key {key}"), request(key, 0, &[0; 64]))),
        );
    });
}

#[test]
fn an_unknown_version_closes() {
    check(0..=0, |case| {
        let too_new = DATA_APIS
            .into_iter()
            .filter(|&key| key != ApiKey::ApiVersions);
        let too_old = [
            (ApiKey::Produce, 0),
            (ApiKey::Produce, 2),
            (ApiKey::Fetch, 3),
            (ApiKey::ListOffsets, 0),
            (ApiKey::Metadata, -1),
            (ApiKey::CreateTopics, 1),
            (ApiKey::DeleteTopics, 0),
            (ApiKey::OffsetForLeaderEpoch, 1),
        ];
        let inputs = too_new.map(|key| (key, 99)).chain(too_old);
        let inputs = inputs.map(|(key, version)| {
            let bytes = request(key as i16, version, &[0; 64]);
            (format!("{key:?} v{version}"), bytes)
        });
        send_each(case, inputs);
    });
}

#[test]
fn an_unparsable_request_closes() {
    check(0..=0, |case| {
        let metadata = |version, body| request(ApiKey::Metadata as i16, version, body);
        let produce = |topics: &[u8]| {
            let before_topics = b"\xff\xff\0\x01\0\0\x03\xe8";
            request(ApiKey::Produce as i16, 3, &[before_topics, topics].concat())
        };
        let one_partition = b"\0\0\0\x01\0\x01a\0\0\0\x01\0\0\0\0";
        let inputs = [
            ("no body", metadata(1, b"")),
            (
                "a client id past the end",
                frame(b"\0\x03\0\x01\0\0\0\x01\x7f\xffab"),
            ),
            ("two billion topics", metadata(1, b"\x7f\xff\xff\xff")),
            (
                "two billion, compact",
                metadata(9, b"\0\xff\xff\xff\xff\x07"),
            ),
            (
                "an endless varint",
                metadata(9, b"\0\xff\xff\xff\xff\xff\xff\xff"),
            ),
            ("a name past the end", metadata(1, b"\0\0\0\x01\x7f\xffab")),
            ("a null list at v0", metadata(0, b"\xff\xff\xff\xff")),
            (
                "two billion tagged fields",
                metadata(9, b"\xff\xff\xff\xff\x07"),
            ),
            (
                "two billion partitions",
                produce(b"\0\0\0\x01\0\x01a\x7f\xff\xff\xff"),
            ),
            (
                "records past the end",
                produce(&[&one_partition[..], b"\x7f\xff\xff\xff"].concat()),
            ),
        ];
        send_each(case, inputs);
    });
}

#[test]
fn a_request_may_arrive_byte_by_byte() {
    check(0..=0, |case| {
        let bytes = frame(&encode_request(1, 0, &api_versions::request()));
        let (last, before) = bytes.split_last().unwrap();
        for byte in before {
            case.connection.send_bytes(&[*byte]);
        }
        case.listen("all but the last byte");
        case.connection.send_bytes(&[*last]);
        let reply = case.connection.receive_frame().unwrap();
        case.note("whole", error(i16::from_be_bytes([reply[4], reply[5]])));
    });
}

#[test]
fn many_requests_may_arrive_at_once() {
    check(0..=0, |case| {
        let ids = || (0..500).map(|n| n * 7919 - 1000);
        let request = metadata::looking_up(&[]);
        let frames = ids().flat_map(|id| frame(&encode_request(id, 12, &request)));
        case.connection.send_bytes(&frames.collect::<Vec<_>>());
        let mut next_reply = || case.connection.receive_frame().unwrap();
        let in_order = ids().all(|id| next_reply().starts_with(&id.to_be_bytes()));
        case.note("answered in order", in_order);
    });
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    check(9..=13, |case| {
        let request = metadata::looking_up(&[]).with_unknown_tagged_field(77, "later".into());
        case.ask("metadata", &request);
    });
}
