//! ConsumerGroupHeartbeat, versions 0 and 1: all that a member says in the protocol of KIP-848.
//!
//! From version 1 the client makes its member id, and may subscribe by a pattern.

use std::rc::Rc;

use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::context::Context;
use super::coordinators::on_group;
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let group_id = request.group_id.clone();
    on_group(
        core,
        context,
        group_id,
        move |groups, env, caller, effects| {
            groups.consumer_heartbeat(env, caller, &request, effects)
        },
    )
    .await
    .unwrap_or_else(|error| ConsumerGroupHeartbeatResponse::default().with_error_code(error.code()))
}
