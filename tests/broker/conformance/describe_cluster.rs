//! DescribeCluster.

use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};

use super::summary::{Names, Summary, list, node, unless_error};
use super::{check, metadata};

impl Summary for DescribeClusterResponse {
    fn summary(&self, names: &Names) -> String {
        let brokers = self.brokers.iter().map(|broker| {
            let address = names.address(&broker.host, broker.port);
            format!(
                "{address} rack={:?} fenced={}",
                broker.rack, broker.is_fenced
            )
        });
        let details = format!(
            "endpoint_type={} controller={} operations={:#x} {}",
            self.endpoint_type,
            node(self.controller_id),
            self.cluster_authorized_operations,
            list(brokers)
        );
        unless_error(self.error_code, details)
    }
}

#[test]
fn agrees_with_metadata() {
    check(0..=2, |case| {
        let request = DescribeClusterRequest::default();
        let cluster = case.ask("plain", &request).unwrap();
        let metadata = case.connection.call(12, &metadata::looking_up(&[]));
        let same_id = metadata.cluster_id == Some(cluster.cluster_id);
        case.note("same cluster id", same_id);
        let same_broker = metadata.brokers[0].node_id == cluster.brokers[0].broker_id;
        case.note("same broker id", same_broker);
        let request = request.with_include_cluster_authorized_operations(true);
        case.ask("with operations", &request);
        if case.version >= 2 {
            case.ask("with fenced", &request.with_include_fenced_brokers(true));
        }
    });
}

#[test]
fn a_broker_describes_only_brokers() {
    check(1..=2, |case| {
        for (step, endpoint_type) in [("controllers", 2), ("unknown type", 9)] {
            let request = DescribeClusterRequest::default().with_endpoint_type(endpoint_type);
            case.ask(step, &request);
        }
    });
}
