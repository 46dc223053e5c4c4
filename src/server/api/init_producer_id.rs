//! InitProducerId, versions 0 to 5: a new id for an idempotent producer.
//!
//! From version 3 the request may carry the producer's old id, which matters only to transactions.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::context::Context;
use crate::types::ProducerId;

pub async fn handle(context: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match new_id(context, request).await {
        Ok(id) => response
            .with_producer_id(id.0.into())
            .with_producer_epoch(0),
        Err(error) => response
            .with_error_code(error.code())
            .with_producer_id((-1).into())
            .with_producer_epoch(-1),
    }
}

async fn new_id(
    context: &Context,
    request: InitProducerIdRequest,
) -> Result<ProducerId, ResponseError> {
    if (request.producer_id.0 == -1) != (request.producer_epoch == -1) {
        return Err(ResponseError::InvalidRequest);
    }
    match request.transactional_id {
        None => {
            let id = context.controller.next_producer_id().await;
            id.map_err(|_| ResponseError::CoordinatorLoadInProgress)
        }
        Some(id) if id.is_empty() => Err(ResponseError::InvalidRequest),
        // There are no transactions. On most other errors librdkafka would retry without end.
        Some(_) => Err(ResponseError::TransactionalIdAuthorizationFailed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::TestCluster;
    use crate::server::api::fields::text;
    use crate::server::api::testing::call;

    #[tokio::test]
    async fn only_a_producer_without_transactions_gets_an_id() {
        let cluster = TestCluster::start(&[]).await;
        let request =
            |id: Option<&str>| InitProducerIdRequest::default().with_transactional_id(id.map(text));
        let ask = async |version, request| {
            let response = call(&cluster, handle, version, request).await;
            (
                response.error_code,
                response.producer_id.0,
                response.producer_epoch,
            )
        };
        for version in 0..=5 {
            assert_eq!(ask(version, request(None)).await, (0, version.into(), 0));
            assert_eq!(ask(version, request(Some(""))).await, (42, -1, -1));
            assert_eq!(ask(version, request(Some("t"))).await, (53, -1, -1));
        }
        let old = request(None).with_producer_id(2.into());
        assert_eq!(ask(3, old.clone()).await, (42, -1, -1));
        assert_eq!(ask(3, old.with_producer_epoch(7)).await, (0, 6, 0));
    }
}
