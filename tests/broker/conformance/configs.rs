//! DescribeConfigs, AlterConfigs, IncrementalAlterConfigs and ListConfigResources.
//!
//! No case changes a broker's settings, which would reach the other cases on a shared broker.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, ListConfigResourcesRequest,
    ListConfigResourcesResponse, alter_configs_request, incremental_alter_configs_request,
};

use super::create_topics::broker_id;
use super::produce::{batch_of, write};
use super::summary::{Names, Summary, error, list, unless_error};
use super::{Case, Versions, check};
use crate::harness::eventually;
use crate::harness::requests::text;

const DESCRIBE_VERSIONS: Versions = 1..=4;
const INCREMENTAL_VERSIONS: Versions = 0..=1;

pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl Summary for DescribeConfigsResponse {
    fn summary(&self, _: &Names) -> String {
        list(self.results.iter().map(|result| {
            let configs = result.configs.iter().map(|config| {
                let (name, value) = (&config.name, config.value.as_deref().unwrap_or("null"));
                let (source, kind) = (config.config_source, config.config_type);
                let synonyms = config.synonyms.iter().map(|synonym| {
                    let value = synonym.value.as_deref().unwrap_or("null");
                    format!(" < {}={value} source={}", synonym.name, synonym.source)
                });
                let synonyms: String = synonyms.collect();
                format!("{name}={value} source={source} type={kind}{synonyms}")
            });
            unless_error(result.error_code, list(configs))
        }))
    }
}

impl Summary for AlterConfigsResponse {
    fn summary(&self, _: &Names) -> String {
        list(self.responses.iter().map(|r| error(r.error_code)))
    }
}

impl Summary for IncrementalAlterConfigsResponse {
    fn summary(&self, _: &Names) -> String {
        list(self.responses.iter().map(|r| error(r.error_code)))
    }
}

impl Summary for ListConfigResourcesResponse {
    fn summary(&self, names: &Names) -> String {
        let resources = self.config_resources.iter();
        let resources = resources.map(|r| format!("{} type={}", r.resource_name, r.resource_type));
        unless_error(self.error_code, names.ours(resources))
    }
}

/// No `keys` means all of them.
pub fn describe(kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let keys = (!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect());
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys);
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

fn change(kind: i8, name: &str, changes: &[(i8, &str, &str)]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = changes.iter().map(|&(operation, key, value)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(key))
            .with_value((operation != DELETE).then(|| text(value)))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn replace(topic: &str, settings: &[(&str, &str)]) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = settings.iter().map(|&(key, value)| {
        AlterableConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(topic))
        .with_configs(configs.collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

/// A change shows a moment after its reply: waits for `key` to have `value`.
fn await_value(case: &mut Case, kind: i8, name: &str, (key, value): (&str, &str)) {
    eventually(&format!("{key}={value}"), || {
        let reply = case.connection.call(4, &describe(kind, name, &[key]));
        let found = reply.results[0].configs.first()?.value.as_deref();
        (found == Some(value)).then_some(())
    });
}

#[test]
fn describes_every_default_of_a_topic() {
    check(4..=4, |case| {
        let name = case.name("a");
        case.connection.create_topic(&name, 1, &[]);
        let mut configs = case
            .call(&describe(TOPIC, &name, &[]))
            .results
            .remove(0)
            .configs;
        configs.sort_by(|a, b| a.name.cmp(&b.name));
        for config in configs {
            let (value, kind) = (config.value, config.config_type);
            case.note(&config.name, format_args!("{value:?} type={kind}"));
        }
    });
}

#[test]
fn describes_chosen_keys_with_their_synonyms() {
    check(DESCRIBE_VERSIONS, |case| {
        let topic = case.topic("a", 1, &[("max.message.bytes", "5000")]);
        let keys = ["max.message.bytes", "cleanup.policy", "no.such.key"];
        let request = describe(TOPIC, &topic.name, &keys);
        case.ask("plain", &request);
        case.ask("with synonyms", &request.with_include_synonyms(true));
    });
}

#[test]
fn describes_the_broker() {
    check(DESCRIBE_VERSIONS, |case| {
        let id = broker_id(case).to_string();
        let keys = [
            "auto.create.topics.enable",
            "log.retention.hours",
            "num.partitions",
        ];
        case.ask("this broker", &describe(BROKER, &id, &keys));
        case.ask("all brokers", &describe(BROKER, "", &keys));
        case.ask("another broker", &describe(BROKER, "999", &keys));
        case.ask("not a number", &describe(BROKER, "x", &keys));
    });
}

#[test]
fn cannot_describe_what_does_not_exist() {
    check(DESCRIBE_VERSIONS, |case| {
        let missing = case.missing_topic();
        case.ask("unknown topic", &describe(TOPIC, &missing.name, &[]));
        case.ask("bad name", &describe(TOPIC, "../x", &[]));
        case.ask("empty group id", &describe(GROUP, "", &[]));
    });
}

#[test]
fn changes_single_settings() {
    check(INCREMENTAL_VERSIONS, |case| {
        let name = case.topic("a", 1, &[("segment.ms", "5000")]).name;
        let keys = ["cleanup.policy", "retention.ms", "segment.ms"];
        for (step, operation, key, value, result) in [
            ("set", SET, "retention.ms", "1000", "1000"),
            ("delete", DELETE, "segment.ms", "", "604800000"),
            (
                "append",
                APPEND,
                "cleanup.policy",
                "compact",
                "delete,compact",
            ),
            ("subtract", SUBTRACT, "cleanup.policy", "delete", "compact"),
        ] {
            case.ask(step, &change(TOPIC, &name, &[(operation, key, value)]));
            await_value(case, TOPIC, &name, (key, result));
        }
        case.ask_at(4, "afterwards", &describe(TOPIC, &name, &keys));
    });
}

#[test]
fn a_change_reaches_the_partitions() {
    check(9..=9, |case| {
        let topic = case.topic("a", 1, &[]);
        write(case, "before", &topic, &batch_of(20));
        let request = change(TOPIC, &topic.name, &[(SET, "max.message.bytes", "100")]);
        case.ask_at(1, "change", &request);
        let write = topic.produce(&[(0, batch_of(20).encode())]);
        let refusal = eventually("the new limit", || {
            let code = case.call(&write).responses[0].partition_responses[0].error_code;
            (code != 0).then_some(code)
        });
        case.note("after", error(refusal));
    });
}

#[test]
fn a_refused_or_validated_change_changes_nothing() {
    check(INCREMENTAL_VERSIONS, |case| {
        let (name, missing) = (case.topic("a", 1, &[]).name, case.missing_topic().name);
        let good = (SET, "segment.ms", "5000");
        for (step, bad) in [
            ("unknown key", (SET, "no.such.key", "1")),
            ("bad value", (SET, "retention.ms", "soon")),
            ("out of range", (SET, "min.insync.replicas", "0")),
            ("append to a number", (APPEND, "retention.ms", "1")),
            ("a key twice", good),
        ] {
            case.ask(step, &change(TOPIC, &name, &[good, bad]));
        }
        let request = change(TOPIC, &name, &[good]);
        let (mut null, mut twice) = (request.clone(), request.clone());
        null.resources[0].configs[0].value = None;
        case.ask("null value", &null);
        twice.resources.extend(request.resources.clone());
        case.ask("a topic twice", &twice);
        case.ask("validate", &request.with_validate_only(true));
        case.ask("unknown topic", &change(TOPIC, &missing, &[good]));
        case.call(&change(TOPIC, &name, &[(SET, "retention.ms", "7")]));
        await_value(case, TOPIC, &name, ("retention.ms", "7"));
        case.ask_at(4, "afterwards", &describe(TOPIC, &name, &["segment.ms"]));
    });
}

#[test]
fn validates_changes_to_the_broker() {
    check(INCREMENTAL_VERSIONS, |case| {
        let id = broker_id(case).to_string();
        for (step, name, key, value) in [
            ("this broker", id.as_str(), "log.retention.ms", "1000"),
            ("all brokers", "", "log.retention.ms", "1000"),
            ("not at run time", &id, "node.id", "5"),
            ("bad value", &id, "log.retention.ms", "soon"),
            ("not a number", "x", "log.retention.ms", "1000"),
        ] {
            let request = change(BROKER, name, &[(SET, key, value)]);
            case.ask(step, &request.with_validate_only(true));
        }
    });
}

#[test]
fn a_group_has_settings_before_it_exists() {
    check(INCREMENTAL_VERSIONS, |case| {
        let (group, key) = (case.name("g"), "consumer.session.timeout.ms");
        for (step, key, value) in [
            ("unknown key", "no.such.key", "1"),
            ("bad value", key, "soon"),
            ("good", key, "50000"),
        ] {
            case.ask(step, &change(GROUP, &group, &[(SET, key, value)]));
        }
        await_value(case, GROUP, &group, (key, "50000"));
        let keys = [key, "consumer.heartbeat.interval.ms"];
        case.ask_at(4, "described", &describe(GROUP, &group, &keys));
    });
}

#[test]
fn the_older_request_replaces_all_settings() {
    check(0..=2, |case| {
        let (name, missing) = (case.topic("a", 1, &[]).name, case.missing_topic().name);
        let good = ("segment.ms", "5000");
        case.ask("unknown topic", &replace(&missing, &[good]));
        case.ask("unknown key", &replace(&name, &[("no.such.key", "1")]));
        case.ask("a key twice", &replace(&name, &[good, good]));
        case.ask(
            "validate",
            &replace(&name, &[good]).with_validate_only(true),
        );
        case.ask("replace", &replace(&name, &[good]));
        await_value(case, TOPIC, &name, good);
        let keys = ["segment.ms", "retention.ms"];
        case.ask_at(4, "afterwards", &describe(TOPIC, &name, &keys));
    });
}

#[test]
fn lists_what_has_settings() {
    check(0..=1, |case| {
        case.topic("a", 1, &[]);
        let (group, setting) = (case.name("g"), ("consumer.session.timeout.ms", "50000"));
        case.call(&change(GROUP, &group, &[(SET, setting.0, setting.1)]));
        await_value(case, GROUP, &group, setting);
        let of =
            |kinds: &[i8]| ListConfigResourcesRequest::default().with_resource_types(kinds.into());
        case.ask("everything", &of(&[]));
        if case.version >= 1 {
            case.ask("topics", &of(&[TOPIC]));
            case.ask("groups", &of(&[GROUP]));
            case.ask("unknown type", &of(&[99]));
            let brokers = case.call(&of(&[BROKER])).config_resources.len();
            case.note("brokers", brokers);
        }
    });
}
