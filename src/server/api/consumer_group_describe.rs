//! ConsumerGroupDescribe, versions 0 and 1: the state and the members of KIP-848 groups.
//!
//! Version 1 says which protocol each member speaks.

use std::rc::Rc;

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup;
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse};

use super::context::Context;
use super::coordinators::on_each_group;
use super::fields::{GROUP_OPERATIONS, operations_if};
use crate::server::core::Core;

pub async fn handle(
    core: &Rc<Core>,
    context: &Context,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut groups = on_each_group(
        core,
        context,
        request.group_ids,
        |id| id,
        |groups, env, _, id, _| groups.consumer_describe(env, id),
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
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}
