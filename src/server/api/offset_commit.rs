//! OffsetCommit, versions 2 to 10: stores where a group is, and answers when that is durable.
//!
//! Version 6 adds leader epochs, 9 the members of KIP-848, and 10 names topics by id.

use std::iter;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::context::Context;
use super::coordinators::on_group;
use crate::coordinator::group::offset_commit_response;
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let (group_id, request) = (request.group_id.clone(), Arc::new(request));
    let shared = request.clone();
    on_group(
        core,
        context,
        group_id,
        move |groups, env, caller, effects| groups.commit_offsets(env, caller, &shared, effects),
    )
    .await
    .unwrap_or_else(|error| offset_commit_response(&request, iter::repeat(Err(error))))
}
