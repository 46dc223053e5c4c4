//! Calls handlers as the wire would, for tests.

use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::BytesMut;
use kafka_protocol::protocol::{Decodable, Encodable};

use super::context::Context;
use crate::cluster::testing::TestCluster;

/// The response as a client decodes it. Both messages must be encodable at `version`.
pub async fn call<Q: Encodable + Decodable, A: Encodable + Decodable>(
    cluster: &TestCluster,
    handle: impl AsyncFn(&Context, Q) -> A,
    version: i16,
    request: Q,
) -> A {
    let image = cluster.controller.image();
    let context = Context {
        version,
        config: Arc::new(image.effective_config(&cluster.config)),
        image,
        controller: cluster.controller.clone(),
        listener: cluster.config.listeners[0].name.as_str().into(),
        client_id: "test".into(),
        client_host: Ipv4Addr::LOCALHOST.into(),
    };
    let response = handle(&context, over_the_wire(request, version)).await;
    over_the_wire(response, version)
}

fn over_the_wire<M: Encodable + Decodable>(message: M, version: i16) -> M {
    let mut bytes = BytesMut::new();
    message.encode(&mut bytes, version).unwrap();
    M::decode(&mut bytes.freeze(), version).unwrap()
}
