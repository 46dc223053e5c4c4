//! AlterConfigs, versions 0 to 2: replaces all the run-time settings of topics, brokers and groups.

use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::config_resource::{Wanted, alter, with_value};
use super::context::Context;
use super::fields::text;
use crate::config::Operation;

pub async fn handle(context: &Context, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let wanted = request.resources.iter().map(wanted).collect();
    let results = alter(context, wanted, true, request.validate_only).await;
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
    AlterConfigsResponse::default().with_responses(answers.collect())
}

fn wanted(resource: &AlterConfigsResource) -> Wanted<'_> {
    let settings = resource.configs.iter();
    Wanted {
        resource_type: resource.resource_type,
        name: &resource.resource_name,
        alterations: settings
            .map(|it| with_value(&it.name, it.value.as_deref(), Operation::Set))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::TestCluster;
    use crate::config::Overrides;
    use crate::server::api::config_resource::TOPIC;
    use crate::server::api::testing::call;
    use kafka_protocol::messages::alter_configs_request::AlterableConfig;

    #[tokio::test]
    async fn settings_that_are_left_out_are_dropped() {
        let cluster = TestCluster::start(&[]).await;
        cluster.create("t", 1).await;
        for version in 0..=2 {
            for (key, value, code, kept) in [
                ("retention.ms", Some("5"), 0, "retention.ms"),
                ("segment.ms", Some("soon"), 40, "retention.ms"),
                ("segment.ms", None, 42, "retention.ms"),
                ("segment.ms", Some("5"), 0, "segment.ms"),
            ] {
                let setting = AlterableConfig::default()
                    .with_name(text(key))
                    .with_value(value.map(text));
                let resource = AlterConfigsResource::default()
                    .with_resource_type(TOPIC)
                    .with_resource_name(text("t"))
                    .with_configs(vec![setting]);
                let request = AlterConfigsRequest::default().with_resources(vec![resource]);
                let response = call(&cluster, handle, version, request).await;
                assert_eq!(response.responses[0].error_code, code, "{key}={value:?}");
                let image = cluster.controller.image();
                let expected = Overrides::from([(kept.into(), "5".into())]);
                assert_eq!(image.topic("t").unwrap().overrides, expected);
            }
        }
    }
}
