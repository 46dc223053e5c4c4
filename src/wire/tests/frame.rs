//! Encoding and decoding whole frames, and the limits on requests.

use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};

use super::*;
use crate::wire::frame::*;

fn framed<T: Request>(version: i16, request: &T) -> Bytes {
    let mut out = BytesMut::new();
    encode_request(&mut out, 42, &StrBytes::from("test"), version, request).unwrap();
    assert_eq!(out.get_i32() as usize, out.len());
    out.freeze()
}

fn decoded<T: Request>(frame: Bytes) -> Result<T, FrameError> {
    let head = RequestHead::peek(&frame).unwrap();
    assert_eq!((head.api_key, head.correlation_id), (T::KEY, 42));
    decode_request(frame, head).map(|(_, body)| body)
}

fn produce(partitions: usize, records: Bytes) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(records));
    let topic = TopicProduceData::default().with_partition_data(vec![partition; partitions]);
    ProduceRequest::default().with_topic_data(vec![topic])
}

#[test]
fn large_records_round_trip_at_every_version() {
    let request = produce(2, vec![7; 2 * MAX_ARRAY_ELEMENTS].into());
    for version in 3..=13 {
        assert!(decoded::<ProduceRequest>(framed(version, &request)).unwrap() == request);
    }
}

#[test]
fn responses_get_the_header_of_their_api_and_version() {
    let mut out = BytesMut::new();
    encode_response(&mut out, 5, 3, &HeartbeatResponse::default()).unwrap();
    assert_eq!(out.split()[..], [0, 0, 0, 10, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0]);
    encode_response(
        &mut out,
        5,
        3,
        &ApiVersionsResponse::default().with_error_code(35),
    )
    .unwrap();
    assert_eq!(out.split()[4..10], [0, 0, 0, 5, 0, 35]);

    let response = HeartbeatResponse::default().with_error_code(27);
    encode_response(&mut out, 5, 4, &response).unwrap();
    assert!(encode_response(&mut out, 6, 99, &response).is_err());
    assert_eq!(out[..], [0, 0, 0, 12, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 27, 0]);
    assert_eq!(
        decode_response(out.freeze().slice(LENGTH_BYTES..), 4).unwrap(),
        (5, response)
    );
}

#[test]
fn a_request_may_name_200_000_partitions() {
    const PARTITIONS: usize = 200_000;
    let partition = FetchPartition::default()
        .with_high_watermark(1)
        .with_replica_directory_id(uuid::Uuid::max());
    let fetch = FetchTopic::default().with_partitions(vec![partition; PARTITIONS]);
    decoded::<FetchRequest>(framed(
        18,
        &FetchRequest::default().with_topics(vec![fetch]),
    ))
    .unwrap();
    let commit = OffsetCommitRequestTopic::default()
        .with_partitions(vec![OffsetCommitRequestPartition::default(); PARTITIONS]);
    decoded::<OffsetCommitRequest>(framed(
        9,
        &OffsetCommitRequest::default().with_topics(vec![commit]),
    ))
    .unwrap();
    decoded::<ProduceRequest>(framed(13, &produce(PARTITIONS, Bytes::new()))).unwrap();
}

#[test]
fn too_many_elements_or_fields_are_refused() {
    let empty_names = |count: usize| {
        let mut frame = framed(1, &MetadataRequest::default()).to_vec();
        frame.truncate(frame.len() - 4);
        frame.put_i32(count as i32);
        frame.put_bytes(0, 2 * count);
        decoded::<MetadataRequest>(frame.into())
    };
    assert!(empty_names(MAX_ARRAY_ELEMENTS).is_ok());
    assert!(empty_names(MAX_ARRAY_ELEMENTS + 1).is_err());

    let mut request = produce(MAX_ARRAY_ELEMENTS, Bytes::new());
    request.topic_data.push(request.topic_data[0].clone());
    let error = decoded::<ProduceRequest>(framed(9, &request))
        .map(drop)
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "the message has more than 4000000 fields"
    );
}

#[test]
fn mutated_frames_never_panic() {
    fn try_mutations<T: Request>(request: &T) {
        let mut refused = 0;
        for seed in 0..3000 {
            let rng = &mut Rng::with_seed(seed);
            let mut frame = framed(rng.i16(T::VERSIONS.min..=T::VERSIONS.max), request).to_vec();
            mutate(&mut frame, rng);
            if let Some(head) = RequestHead::peek(&frame) {
                refused += usize::from(decode_request::<T>(frame.into(), head).is_err());
            }
        }
        assert!(refused > 0);
    }
    try_mutations(&produce(3, Bytes::from_static(b"records")));
    let topic = FetchTopic::default().with_partitions(vec![FetchPartition::default(); 2]);
    try_mutations(&FetchRequest::default().with_topics(vec![topic]));
    try_mutations(&JoinGroupRequest::default());
    try_mutations(&ApiVersionsRequest::default());
}
