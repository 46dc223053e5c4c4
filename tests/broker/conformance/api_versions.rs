//! ApiVersions: the advertised ranges, and the one request that may come at an unknown version.

use bytes::Buf;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, DescribeClusterRequest,
};
use kafka_protocol::protocol::Decodable;

use super::summary::{Names, Summary, error, list};
use super::{Case, Versions, check};
use crate::harness::connection::frame;

const VERSIONS: Versions = 0..=5;

pub const DATA_APIS: [ApiKey; 10] = [
    ApiKey::Produce,
    ApiKey::Fetch,
    ApiKey::ListOffsets,
    ApiKey::Metadata,
    ApiKey::ApiVersions,
    ApiKey::CreateTopics,
    ApiKey::DeleteTopics,
    ApiKey::InitProducerId,
    ApiKey::OffsetForLeaderEpoch,
    ApiKey::DescribeCluster,
];

impl Summary for ApiVersionsResponse {
    fn summary(&self, _: &Names) -> String {
        error(self.error_code)
    }
}

pub fn request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("corelog-tests".into())
        .with_client_software_version("1.0".into())
}

fn note_ranges(case: &mut Case, keys: &[ApiKey]) {
    let advertised = case.connection.call(3, &request()).api_keys;
    for &key in keys {
        let ranges = advertised.iter().filter(|api| api.api_key == key as i16);
        let ranges = ranges.map(|api| format!("{}-{}", api.min_version, api.max_version));
        case.note(&format!("{key:?}"), list(ranges));
    }
}

#[test]
fn advertises_the_data_apis() {
    check(3..=3, |case| note_ranges(case, &DATA_APIS));
}

#[test]
fn advertises_the_group_apis() {
    use ApiKey::*;
    let keys = [
        FindCoordinator,
        JoinGroup,
        SyncGroup,
        Heartbeat,
        LeaveGroup,
        ConsumerGroupHeartbeat,
        ConsumerGroupDescribe,
        OffsetCommit,
        OffsetFetch,
        OffsetDelete,
        ListGroups,
        DescribeGroups,
        DeleteGroups,
    ];
    check(3..=3, |case| note_ranges(case, &keys));
}

#[test]
fn advertises_the_admin_apis() {
    use ApiKey::*;
    let keys = [
        CreatePartitions,
        DeleteRecords,
        DescribeConfigs,
        AlterConfigs,
        IncrementalAlterConfigs,
        ListConfigResources,
        DescribeTopicPartitions,
        DescribeLogDirs,
        DescribeProducers,
    ];
    check(3..=3, |case| note_ranges(case, &keys));
}

#[test]
fn gives_the_same_ranges_at_every_version() {
    check(VERSIONS, |case| {
        let reply = case.ask("ask", &request()).unwrap();
        let oldest = case.connection.call(0, &request());
        let own = reply.api_keys.iter().filter(|api| api.api_key <= 3);
        let same = own.map(|api| oldest.api_keys.contains(api).to_string());
        case.note("the first four keys are as at v0", list(same));
    });
}

#[test]
fn an_unknown_version_gets_a_v0_reply_and_the_connection_stays() {
    check(6..=7, |case| {
        // A flexible header with correlation id 7 and a null client id, then no valid body.
        let mut bytes = vec![0, 18, 0, case.version as u8, 0, 0, 0, 7, 0xff, 0xff, 0];
        bytes.extend(b"\xff\xff\xff\xff\xff\xff");
        case.connection.send_bytes(&frame(&bytes));
        let mut reply = case.connection.receive_frame().unwrap();
        case.note("correlation id", reply.get_i32());
        let body = ApiVersionsResponse::decode(&mut reply, 0).unwrap();
        case.note_reply("error", &body);
        let entries = body.api_keys.iter();
        let entries =
            entries.map(|a| format!("{}: {}-{}", a.api_key, a.min_version, a.max_version));
        case.note("entries", list(entries));
        case.note("bytes left", reply.len());
        case.ask_at(3, "retry", &request());
    });
}

#[test]
fn the_client_id_may_be_null() {
    check(0..=2, |case| {
        let header = [0, 18, 0, case.version as u8, 0, 0, 0, 7, 0xff, 0xff];
        case.connection.send_bytes(&frame(&header));
        let mut reply = case.connection.receive_frame().unwrap();
        case.note("correlation id", reply.get_i32());
        case.note("error", error(reply.get_i16()));
    });
}

#[test]
fn checks_the_software_name_and_version() {
    check(3..=5, |case| {
        for name in ["", "two words", "-dash", "a.b-c"] {
            let named = request().with_client_software_name(name.into());
            case.ask(&format!("name {name:?}"), &named);
        }
        let unversioned = request().with_client_software_version("".into());
        case.ask("empty version", &unversioned);
    });
}

#[test]
fn checks_the_cluster_and_node_that_the_client_expects() {
    check(5..=5, |case| {
        let cluster = case.connection.call(0, &DescribeClusterRequest::default());
        let (ours, node) = (Some(cluster.cluster_id), cluster.brokers[0].broker_id.0);
        let other = Some("AAAAAAAAAAAAAAAAAAAAAQ".into());
        for (step, cluster_id, node_id) in [
            ("both right", ours.clone(), node),
            ("another node", ours.clone(), node + 1),
            ("another cluster", other, node),
            ("only the cluster", ours, -1),
            ("only the node", None, node),
        ] {
            let expecting = request().with_cluster_id(cluster_id).with_node_id(node_id);
            case.ask(step, &expecting);
        }
    });
}
