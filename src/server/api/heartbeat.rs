//! Heartbeat, versions 0 to 4: keeps a classic member alive, and tells it of a rebalance.
//!
//! Version 3 adds static members.

use std::rc::Rc;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::context::Context;
use super::coordinators::on_group;
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: HeartbeatRequest,
) -> HeartbeatResponse {
    let group_id = request.group_id.clone();
    on_group(core, context, group_id, move |groups, env, _, effects| {
        groups.heartbeat(env, &request, effects)
    })
    .await
    .unwrap_or_else(|error| HeartbeatResponse::default().with_error_code(error.code()))
}
