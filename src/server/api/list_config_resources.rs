//! ListConfigResources, versions 0 and 1: what has settings to describe.
//!
//! Version 0 lists only subscriptions to client metrics, of which corelog has none.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};

use super::config_resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use super::context::Context;
use super::fields::text;

const TYPES: [i8; 5] = [TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP];

pub async fn handle(
    context: &Context,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let response = ListConfigResourcesResponse::default();
    let types = match request.resource_types.as_slice() {
        _ if context.version == 0 => &[CLIENT_METRICS],
        [] => TYPES.as_slice(),
        types => types,
    };
    if !types.iter().all(|it| TYPES.contains(it)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let resource = |resource_type, name: &str| {
        ConfigResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(text(name))
    };
    let image = &context.image;
    let mut resources = Vec::new();
    if types.contains(&GROUP) {
        resources.extend(image.configured_groups().map(|id| resource(GROUP, id)));
    }
    if types.contains(&BROKER) {
        resources.extend(
            image
                .brokers()
                .map(|broker| resource(BROKER, &broker.id.to_string())),
        );
    }
    if types.contains(&TOPIC) {
        resources.extend(image.topics().map(|topic| resource(TOPIC, &topic.name)));
    }
    response.with_config_resources(resources)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::TestCluster;
    use crate::cluster::{ConfigChange, Resource};
    use crate::config::{Alteration, Operation};
    use crate::server::api::testing::call;

    #[tokio::test]
    async fn resources_are_listed_by_type() {
        let cluster = TestCluster::start(&[]).await;
        cluster.create("t", 1).await;
        let change = ConfigChange {
            resource: Resource::Group("g".into()),
            replace: false,
            alterations: vec![Alteration {
                name: "consumer.session.timeout.ms".into(),
                operation: Operation::Set("50000".into()),
            }],
        };
        assert_eq!(
            cluster.controller.alter_configs(vec![change], false).await,
            [Ok(())]
        );
        for (version, types, code, expected) in [
            (0, vec![], 0, vec![]),
            (
                1,
                vec![],
                0,
                vec![(GROUP, "g"), (BROKER, "1"), (TOPIC, "t")],
            ),
            (1, vec![TOPIC, TOPIC], 0, vec![(TOPIC, "t")]),
            (1, vec![CLIENT_METRICS], 0, vec![]),
            (1, vec![TOPIC, 3], 35, vec![]),
        ] {
            let request = ListConfigResourcesRequest::default().with_resource_types(types);
            let response = call(&cluster, handle, version, request).await;
            let resources = response.config_resources.iter();
            let found: Vec<_> = resources
                .map(|it| (it.resource_type, it.resource_name.as_str()))
                .collect();
            assert_eq!((response.error_code, found), (code, expected));
        }
    }
}
