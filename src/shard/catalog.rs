//! A core's view of the metadata, with the settings that follow from it.

use std::sync::Arc;

use foldhash::HashMap;

use crate::cluster::{Delta, Image, Topic};
use crate::config::{BrokerConfig, Overrides, TopicConfig};
use crate::types::TopicId;

#[derive(Clone)]
pub struct Catalog {
    image: Arc<Image>,
    /// As the broker was started.
    initial_config: Arc<BrokerConfig>,
    config: Arc<BrokerConfig>,
    default_topic: Arc<TopicConfig>,
    /// Only of topics with overrides.
    topics: HashMap<TopicId, Arc<TopicConfig>>,
}

impl Catalog {
    pub fn new(image: Arc<Image>, initial_config: Arc<BrokerConfig>) -> Self {
        let config = Arc::new(image.effective_config(&initial_config));
        let default_topic = Arc::new(config.topic(&Overrides::new()));
        let mut catalog = Self {
            image: image.clone(),
            initial_config,
            config,
            default_topic,
            topics: HashMap::default(),
        };
        image.topics().for_each(|topic| catalog.configure(topic));
        catalog
    }

    pub(super) fn apply(&mut self, image: Arc<Image>, delta: &Delta) {
        if delta.broker_settings_changed {
            *self = Self::new(image, self.initial_config.clone());
            return;
        }
        self.image = image;
        delta
            .changed_topics
            .iter()
            .for_each(|topic| self.configure(topic));
        for topic in &delta.deleted_topics {
            self.topics.remove(&topic.id);
        }
    }

    fn configure(&mut self, topic: &Topic) {
        if topic.overrides.is_empty() {
            self.topics.remove(&topic.id);
        } else {
            self.topics
                .insert(topic.id, Arc::new(self.config.topic(&topic.overrides)));
        }
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    /// With the image's overrides applied.
    pub fn config(&self) -> &Arc<BrokerConfig> {
        &self.config
    }

    pub fn topic_config(&self, topic: TopicId) -> &Arc<TopicConfig> {
        self.topics.get(&topic).unwrap_or(&self.default_topic)
    }
}
