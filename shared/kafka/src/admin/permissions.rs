//! Asking what we may do to a topic, without doing it.

use millrace_engine::{Result, log::Permission};
use rdkafka::bindings::{self as sys, rd_kafka_AclOperation_t as Acl};

use super::{Operation, request};
use crate::{
    client::Client,
    native::{Owned, array, c_string, nullable_slice},
};

/// Nothing, where the brokers do not say.
pub async fn denied(client: &Client, topic: &str) -> Result<Vec<Permission>> {
    let name = c_string(topic);
    let all = [
        (Permission::Read, Acl::RD_KAFKA_ACL_OPERATION_READ),
        (Permission::Write, Acl::RD_KAFKA_ACL_OPERATION_WRITE),
    ];
    // SAFETY: the request copies the name, and the operations live as long as the reply.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let topics = Owned::made(topics, sys::rd_kafka_TopicCollection_destroy);
        let action = format!("describe the topic {topic}");
        let reply =
            request(client, Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, &action, |options, queue| {
                let refusal = sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
                drop(Owned::new(refusal, sys::rd_kafka_error_destroy));
                sys::rd_kafka_DescribeTopics(client.ptr(), topics.ptr(), options, queue);
            })
            .await?;
        let described = array(|length| sys::rd_kafka_DescribeTopics_result_topics(reply.ptr(), length));
        let allowed = described.first().and_then(|&topic| {
            let mut length = 0;
            nullable_slice(sys::rd_kafka_TopicDescription_authorized_operations(topic, &mut length), length)
        });
        let Some(allowed) = allowed.filter(|allowed| !allowed.is_empty()) else { return Ok(Vec::new()) };
        Ok(all
            .into_iter()
            .filter(|(_, acl)| !allowed.contains(acl))
            .map(|(permission, _)| permission)
            .collect())
    }
}
