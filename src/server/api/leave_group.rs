//! LeaveGroup, versions 0 to 5: takes classic members out of their group.
//!
//! Version 3 names many members, and static ones by their instance id.

use std::rc::Rc;

use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::context::Context;
use super::coordinators::on_group;
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let group_id = request.group_id.clone();
    on_group(
        core,
        context,
        group_id,
        move |groups, env, caller, effects| groups.leave(env, caller, &request, effects),
    )
    .await
    .unwrap_or_else(|error| LeaveGroupResponse::default().with_error_code(error.code()))
}
