//! IncrementalAlterConfigs, versions 0 and 1: changes single settings of topics, brokers and groups.

use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};

use super::config_resource::{Wanted, alter, invalid, with_value};
use super::context::Context;
use super::fields::text;
use crate::cluster::Refusal;
use crate::config::{Alteration, Operation};

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(
    context: &Context,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let wanted = request.resources.iter().map(wanted).collect();
    let results = alter(context, wanted, false, request.validate_only).await;
    let answers = request
        .resources
        .iter()
        .zip(results)
        .map(|(resource, result)| {
            let refusal = result.err();
            AlterConfigsResourceResponse::default()
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name.clone())
                .with_error_code(refusal.as_ref().map_or(0, |it| it.error.code()))
                .with_error_message(refusal.map(|it| text(&it.message)))
        });
    IncrementalAlterConfigsResponse::default().with_responses(answers.collect())
}

fn wanted(resource: &AlterConfigsResource) -> Wanted<'_> {
    Wanted {
        resource_type: resource.resource_type,
        name: &resource.resource_name,
        alterations: resource.configs.iter().map(alteration).collect(),
    }
}

fn alteration(config: &AlterableConfig) -> Result<Alteration, Refusal> {
    let (name, value) = (config.name.as_str(), config.value.as_deref());
    match config.config_operation {
        SET => with_value(name, value, Operation::Set),
        APPEND => with_value(name, value, Operation::Append),
        SUBTRACT => with_value(name, value, Operation::Subtract),
        DELETE => Ok(Alteration {
            name: name.to_owned(),
            operation: Operation::Delete,
        }),
        other => Err(invalid(format!("{other} is not an operation on a setting"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::TestCluster;
    use crate::server::api::config_resource::{BROKER, GROUP, TOPIC};
    use crate::server::api::testing::call;

    fn change(resource_type: i8, name: &str, configs: &[(i8, &str, &str)]) -> AlterConfigsResource {
        let configs = configs.iter().map(|&(operation, key, value)| {
            AlterableConfig::default()
                .with_config_operation(operation)
                .with_name(text(key))
                .with_value((!value.is_empty()).then(|| text(value)))
        });
        AlterConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(text(name))
            .with_configs(configs.collect())
    }

    fn request(resources: Vec<AlterConfigsResource>) -> IncrementalAlterConfigsRequest {
        IncrementalAlterConfigsRequest::default().with_resources(resources)
    }

    fn codes(response: IncrementalAlterConfigsResponse) -> Vec<i16> {
        response.responses.iter().map(|it| it.error_code).collect()
    }

    #[tokio::test]
    async fn changes_take_effect_and_survive_a_restart() {
        let mut cluster = TestCluster::start(&[]).await;
        cluster.create("t", 1).await;
        let first = request(vec![
            change(TOPIC, "missing", &[]),
            change(
                TOPIC,
                "t",
                &[
                    (APPEND, "cleanup.policy", "compact"),
                    (SET, "retention.ms", "1"),
                ],
            ),
            change(GROUP, "wrong", &[(SET, "consumer.session.timeout.ms", "1")]),
            change(GROUP, "g", &[(SET, "consumer.session.timeout.ms", "50000")]),
            change(BROKER, "", &[(SET, "log.retention.ms", "2")]),
            change(BROKER, "1", &[(SET, "message.max.bytes", "3")]),
        ]);
        let before = cluster.controller.image();
        for validate_only in [true, false] {
            assert_eq!(cluster.controller.image(), before);
            let request = first.clone().with_validate_only(validate_only);
            assert_eq!(
                codes(call(&cluster, handle, 0, request).await),
                [3, 0, 40, 0, 0, 0]
            );
        }
        let second = [
            (SUBTRACT, "cleanup.policy", "delete"),
            (DELETE, "retention.ms", ""),
        ];
        let second = request(vec![change(TOPIC, "t", &second)]);
        assert_eq!(codes(call(&cluster, handle, 1, second).await), [0]);

        cluster.restart().await.unwrap();
        let image = cluster.controller.image();
        let config = image.effective_config(&cluster.config);
        let topic = config.topic(&image.topic("t").unwrap().overrides);
        assert!(topic.compact && !topic.delete);
        assert_eq!((topic.retention_ms, topic.max_message_bytes), (Some(2), 3));
        let group = config.group(image.group_overrides("g"));
        assert_eq!(group.consumer_session_timeout.as_secs(), 50);
    }

    #[tokio::test]
    async fn bad_changes_get_kafkas_codes_and_change_nothing() {
        let cluster = TestCluster::start(&[]).await;
        cluster.create("t", 1).await;
        let before = cluster.controller.image();
        let good = (SET, "retention.ms", "5");
        for (bad, code) in [
            (change(TOPIC, "t", &[good, (SET, "segment.ms", "soon")]), 40),
            (change(TOPIC, "t", &[(SET, "typo", "1")]), 40),
            (change(TOPIC, "t", &[(SET, "compression.type", "GZIP")]), 40),
            (change(TOPIC, "t", &[(APPEND, "retention.ms", "1")]), 40),
            (change(TOPIC, "t", &[(SET, "retention.ms", "")]), 42),
            (change(TOPIC, "t", &[good, good]), 42),
            (change(TOPIC, "", &[good]), 42),
            (change(TOPIC, "a/b", &[good]), 17),
            (change(BROKER, "1", &[(9, "log.retention.ms", "1")]), 42),
            (
                change(BROKER, "1", &[(SET, "log.retention.ms", "soon")]),
                42,
            ),
            (change(BROKER, "1", &[(SET, "num.partitions", "2")]), 42),
            (change(BROKER, "2", &[]), 42),
            (change(GROUP, "", &[]), 42),
            (change(3, "x", &[]), 42),
        ] {
            let response = call(&cluster, handle, 1, request(vec![bad.clone()])).await;
            assert_eq!(codes(response), [code], "{bad:?}");
        }
        let twice = request(vec![change(TOPIC, "t", &[good]); 2]);
        assert_eq!(codes(call(&cluster, handle, 1, twice).await), [42, 42]);
        assert_eq!(cluster.controller.image(), before);
    }

    #[tokio::test]
    async fn the_groups_of_one_request_are_bounded() {
        let cluster = TestCluster::start(&[]).await;
        let groups = (0..=10_000).map(|id| change(GROUP, &id.to_string(), &[]));
        let codes = codes(call(&cluster, handle, 1, request(groups.collect())).await);
        assert_eq!(codes[9_999..], [0, 42]);
    }
}
