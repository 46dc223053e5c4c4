//! What a handler knows beside the request itself.

use std::net::IpAddr;
use std::sync::Arc;

use crate::cluster::{Controller, Image};
use crate::config::BrokerConfig;

pub struct Context {
    pub version: i16,
    /// As it was when the request began.
    pub image: Arc<Image>,
    /// With the image's overrides applied.
    pub config: Arc<BrokerConfig>,
    pub controller: Controller,
    /// The name of the listener that the request came in on.
    pub listener: Arc<str>,
    pub client_id: String,
    pub client_host: IpAddr,
}
