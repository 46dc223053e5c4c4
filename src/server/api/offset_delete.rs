//! OffsetDelete, version 0: removes offsets of topics that the group does not subscribe to.

use std::rc::Rc;

use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::context::Context;
use super::coordinators::on_group;
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let group_id = request.group_id.clone();
    on_group(core, context, group_id, move |groups, env, _, effects| {
        groups.delete_offsets(env, &request, effects)
    })
    .await
    .unwrap_or_else(|error| OffsetDeleteResponse::default().with_error_code(error.code()))
}
