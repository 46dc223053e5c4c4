//! DescribeGroups, versions 0 to 6: the state and the members of classic groups.
//!
//! From version 6 an unknown group is an error, and no longer a dead group.

use std::rc::Rc;

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::context::Context;
use super::coordinators::on_each_group;
use super::fields::{GROUP_OPERATIONS, operations_if};
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let mut groups = on_each_group(
        core,
        context,
        request.groups,
        |id| id,
        |groups, _, caller, id, _| groups.describe(caller, id),
        |id, error| {
            DescribedGroup::default()
                .with_group_id(id.clone())
                .with_error_code(error.code())
        },
    )
    .await;
    for group in &mut groups {
        let asked = request.include_authorized_operations && group.error_code == 0;
        group.authorized_operations = operations_if(asked, GROUP_OPERATIONS);
    }
    DescribeGroupsResponse::default().with_groups(groups)
}
