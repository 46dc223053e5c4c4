//! DescribeAcls, CreateAcls and DeleteAcls, versions 1 to 3: refused, as by a Kafka without an
//! authorizer. Web consoles expect this error and fail on a missing request.

use kafka_protocol::ResponseError::SecurityDisabled;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::DeleteAclsFilterResult;
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};

use super::context::Context;

const REASON: &str = "this broker has no authorizer";

pub async fn describe(_: &Context, _: DescribeAclsRequest) -> DescribeAclsResponse {
    DescribeAclsResponse::default()
        .with_error_code(SecurityDisabled.code())
        .with_error_message(Some(REASON.into()))
}

pub async fn create(_: &Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let refusal = AclCreationResult::default()
        .with_error_code(SecurityDisabled.code())
        .with_error_message(Some(REASON.into()));
    CreateAclsResponse::default().with_results(vec![refusal; request.creations.len()])
}

pub async fn delete(_: &Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let refusal = DeleteAclsFilterResult::default()
        .with_error_code(SecurityDisabled.code())
        .with_error_message(Some(REASON.into()));
    DeleteAclsResponse::default().with_filter_results(vec![refusal; request.filters.len()])
}
