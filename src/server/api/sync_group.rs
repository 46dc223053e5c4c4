//! SyncGroup, versions 0 to 5: waits for the assignment that the leader of a classic group makes.
//!
//! Version 3 adds static members, and version 5 repeats the protocol so that it can be checked.

use std::rc::Rc;

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::context::Context;
use super::coordinators::park_in_group;
use crate::coordinator::group::Reply;
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: SyncGroupRequest,
) -> SyncGroupResponse {
    let group_id = request.group_id.clone();
    let syncing = park_in_group(
        core,
        context,
        group_id,
        move |groups, env, caller, ticket, effects| {
            groups.sync(env, caller, ticket, &request, effects)
        },
    );
    match syncing.await {
        Ok(Reply::Sync(response)) => response,
        Ok(Reply::Join(_)) => unreachable!("the ticket is a SyncGroup's"),
        Err(error) => SyncGroupResponse::default().with_error_code(error.code()),
    }
}
