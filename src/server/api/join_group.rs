//! JoinGroup, versions 0 to 9: waits until the members of a classic rebalance have gathered.
//!
//! From version 4 a new member first fetches its id, and version 5 adds static members.

use std::rc::Rc;

use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::context::Context;
use super::coordinators::park_in_group;
use super::fields::text;
use crate::coordinator::group::Reply;
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: JoinGroupRequest,
) -> JoinGroupResponse {
    let (group_id, member_id) = (request.group_id.clone(), text(&request.member_id));
    let joining = park_in_group(
        core,
        context,
        group_id,
        move |groups, env, caller, ticket, effects| {
            groups.join(env, caller, ticket, &request, effects)
        },
    );
    match joining.await {
        Ok(Reply::Join(response)) => response,
        Ok(Reply::Sync(_)) => unreachable!("the ticket is a JoinGroup's"),
        Err(error) => JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_member_id(member_id),
    }
}
