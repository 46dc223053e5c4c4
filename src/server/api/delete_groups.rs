//! DeleteGroups, versions 0 to 3: removes groups without members, and their offsets.

use std::rc::Rc;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::context::Context;
use super::coordinators::on_each_group;
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let results = on_each_group(
        core,
        context,
        request.groups_names,
        |id| id,
        |groups, env, _, id, effects| groups.delete(env, id, effects),
        |id, error| {
            DeletableGroupResult::default()
                .with_group_id(id.clone())
                .with_error_code(error.code())
        },
    );
    DeleteGroupsResponse::default().with_results(results.await)
}
