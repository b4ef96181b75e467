//! Finding, describing and creating topics.

use std::{collections::HashMap, ptr, sync::Arc, time::Duration};

use millrace_engine::{
    Error, Result,
    log::{Retention, Topic, TopicConfig},
};
use rdkafka::{bindings as sys, types::RDKafkaErrorCode as Name};

use super::{Operation, REQUEST_TIMEOUT, request};
use crate::{
    client::{Client, millis},
    errors::Failure,
    native::{Owned, array, c_string, nullable_slice, string},
};

pub async fn topic_names(client: &Arc<Client>) -> Result<Vec<String>> {
    let topics = client.blocking(|client| metadata(client, ptr::null_mut(), REQUEST_TIMEOUT)).await?;
    Ok(topics.into_iter().map(|(name, _)| name).collect())
}

/// At least one. librdkafka learns their leaders from the reply.
pub async fn count_partitions(client: &Arc<Client>, topic: &str) -> Result<i32> {
    let name = topic.to_owned();
    let topics =
        client.blocking(move |client| metadata(client, client.topic(&name)?, REQUEST_TIMEOUT)).await?;
    let action = format!("write to the topic {topic}");
    match topics.into_iter().next() {
        Some((_, Ok(count @ 1..))) => Ok(count),
        Some((_, Err(failure))) => Err(failure.during(&action)),
        _ => Err(Error::transient(format!("cannot {action}: the brokers do not show it yet"))),
    }
}

/// librdkafka sends most requests to one broker, and if that dies, does not ask for another by itself.
pub fn ask_for_brokers(client: &Client) {
    if client.is_time_to_ask_for_brokers() {
        // It learns from the reply, though nobody waits. Asking only for its known topics could create them.
        let _ = metadata(client, ptr::null_mut(), Duration::ZERO);
    }
}

/// The name and the number of partitions of one topic, or of all if it is null.
fn metadata(
    client: &Client,
    topic: *mut sys::rd_kafka_topic_t,
    timeout: Duration,
) -> Result<Vec<(String, Result<i32, Failure>)>> {
    let mut reply = ptr::null();
    // SAFETY: on success `reply` is ours, and is freed once the names are copied.
    unsafe {
        let code =
            sys::rd_kafka_metadata(client.ptr(), topic.is_null().into(), topic, &mut reply, millis(timeout));
        Failure::check(code, String::new).map_err(|mut failure| {
            if failure.name == Name::BrokerTransportFailure {
                failure.name = Name::OperationTimedOut;
            }
            client.explain(&failure, "list the topics")
        })?;
        let topics = nullable_slice((*reply).topics, (*reply).topic_cnt as usize).unwrap_or_default();
        let count = |topic: &sys::rd_kafka_metadata_topic| {
            Failure::check(topic.err, String::new).map(|()| topic.partition_cnt)
        };
        let found = topics.iter().map(|topic| (string(topic.topic), count(topic))).collect();
        sys::rd_kafka_metadata_destroy(reply);
        client.note_answer();
        Ok(found)
    }
}

pub async fn describe(client: &Client, names: &[&str]) -> Result<Vec<Option<Topic>>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let c_names: Vec<_> = names.iter().map(|name| c_string(name)).collect();
    let mut pointers: Vec<_> = c_names.iter().map(|name| name.as_ptr()).collect();
    let mut found = HashMap::new();
    // SAFETY: the request copies the names, and the descriptions live as long as the reply.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned::made(topics, sys::rd_kafka_TopicCollection_destroy);
        let reply = request(
            client,
            Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            "describe topics",
            |options, queue| {
                sys::rd_kafka_DescribeTopics(client.ptr(), topics.ptr(), options, queue);
            },
        )
        .await?;
        for &topic in array(|length| sys::rd_kafka_DescribeTopics_result_topics(reply.ptr(), length)) {
            let name = string(sys::rd_kafka_TopicDescription_name(topic));
            match Failure::check_borrowed(sys::rd_kafka_TopicDescription_error(topic)) {
                Err(failure) if failure.name == Name::UnknownTopicOrPartition => continue,
                outcome => {
                    outcome.map_err(|failure| failure.during(&format!("describe the topic {name}")))?
                }
            }
            let id = sys::rd_kafka_TopicDescription_topic_id(topic);
            let halves =
                (sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id));
            if halves == (0, 0) {
                return Err(Error::failed(format!(
                    "the topic {name} has no id: millrace needs Kafka 2.8 or later"
                )));
            }
            let id = format!("{:016x}{:016x}", halves.0, halves.1);
            let partitions =
                array(|length| sys::rd_kafka_TopicDescription_partitions(topic, length)).len() as i32;
            found.insert(name.clone(), Topic { name, id, partitions });
        }
    }
    Ok(names.iter().map(|&name| found.get(name).cloned()).collect())
}

pub async fn config(client: &Client, topic: &str) -> Result<TopicConfig> {
    let action = format!("read the settings of the topic {topic}");
    let mut settings = HashMap::new();
    // SAFETY: the request copies the resource, and the entries live as long as the reply.
    unsafe {
        let resource = resource(topic);
        let reply =
            request(client, Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, &action, |options, queue| {
                sys::rd_kafka_DescribeConfigs(client.ptr(), &mut resource.ptr(), 1, options, queue);
            })
            .await?;
        for &resource in array(|length| sys::rd_kafka_DescribeConfigs_result_resources(reply.ptr(), length)) {
            check_resource(resource, &action)?;
            for &entry in array(|length| sys::rd_kafka_ConfigResource_configs(resource, length)) {
                let name = string(sys::rd_kafka_ConfigEntry_name(entry));
                settings.insert(name, string(sys::rd_kafka_ConfigEntry_value(entry)));
            }
        }
    }
    // Some hosted clusters leave settings out; Kafka's defaults stand in.
    let setting = |name: &str, default: &'static str| settings.get(name).map_or(default, String::as_str);
    let policy = setting("cleanup.policy", "delete");
    Ok(TopicConfig {
        max_message_bytes: setting("max.message.bytes", "").parse().unwrap_or(1_048_588),
        compacted: policy.contains("compact"),
        retention_ms: setting("retention.ms", "-1")
            .parse()
            .ok()
            .filter(|&ms| ms >= 0 && policy.contains("delete")),
        log_append_time: setting("message.timestamp.type", "CreateTime") == "LogAppendTime",
    })
}

fn retention_settings(retention: Retention) -> Vec<(&'static str, &'static str)> {
    match retention {
        Retention::ClusterDefault => vec![],
        Retention::Unlimited => {
            vec![("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")]
        }
        Retention::Compacted => vec![("cleanup.policy", "compact")],
    }
}

pub async fn set_retention(client: &Client, topic: &str, retention: Retention) -> Result<()> {
    let (action, resource) = (format!("change the settings of the topic {topic}"), resource(topic));
    // SAFETY: each step copies its arguments, and the results live as long as the reply.
    unsafe {
        for (name, value) in retention_settings(retention) {
            let set = sys::rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
            let (name, value) = (c_string(name), c_string(value));
            let added = sys::rd_kafka_ConfigResource_add_incremental_config(
                resource.ptr(),
                name.as_ptr(),
                set,
                value.as_ptr(),
            );
            Failure::check_owned(added).map_err(|failure| failure.during(&action))?;
        }
        let reply = request(
            client,
            Operation::RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS,
            &action,
            |options, queue| {
                sys::rd_kafka_IncrementalAlterConfigs(client.ptr(), &mut resource.ptr(), 1, options, queue);
            },
        )
        .await?;
        let results =
            array(|length| sys::rd_kafka_IncrementalAlterConfigs_result_resources(reply.ptr(), length));
        results.iter().try_for_each(|&result| check_resource(result, &action))
    }
}

fn resource(topic: &str) -> Owned<sys::rd_kafka_ConfigResource_t> {
    let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
    // SAFETY: the name is copied, and the new resource is ours to free.
    unsafe {
        Owned::made(
            sys::rd_kafka_ConfigResource_new(kind, c_string(topic).as_ptr()),
            sys::rd_kafka_ConfigResource_destroy,
        )
    }
}

/// # Safety
/// The result is valid.
unsafe fn check_resource(result: *const sys::rd_kafka_ConfigResource_t, action: &str) -> Result<()> {
    // SAFETY: promised by the caller.
    let (code, detail) = unsafe {
        (
            sys::rd_kafka_ConfigResource_error(result),
            string(sys::rd_kafka_ConfigResource_error_string(result)),
        )
    };
    Failure::check(code, || detail).map_err(|failure| failure.during(action))
}

pub async fn create_topic(client: &Client, name: &str, partitions: i32, retention: Retention) -> Result<()> {
    let mut settings = retention_settings(retention);
    let action = format!("create the topic {name}");
    settings.push(("unclean.leader.election.enable", "false"));
    let mut outcome = try_create(client, name, partitions, &settings, &action).await?;
    // Serverless clusters refuse that last setting, and have it off.
    if outcome
        .as_ref()
        .is_err_and(|failure| matches!(failure.name, Name::InvalidConfig | Name::PolicyViolation))
    {
        settings.pop();
        outcome = try_create(client, name, partitions, &settings, &action).await?;
    }
    tolerate(outcome, Name::TopicAlreadyExists, &action)
}

async fn try_create(
    client: &Client,
    name: &str,
    partitions: i32,
    settings: &[(&str, &str)],
    action: &str,
) -> Result<Result<(), Failure>> {
    const CLUSTER_DEFAULT_REPLICAS: i32 = -1;
    // SAFETY: the request copies the topic, and the results live as long as the reply.
    unsafe {
        let topic = sys::rd_kafka_NewTopic_new(
            c_string(name).as_ptr(),
            partitions,
            CLUSTER_DEFAULT_REPLICAS,
            ptr::null_mut(),
            0,
        );
        let topic = Owned::new(topic, sys::rd_kafka_NewTopic_destroy)
            .ok_or_else(|| Error::usage(format!("cannot {action} with {partitions} partitions")))?;
        for (key, value) in settings {
            sys::rd_kafka_NewTopic_set_config(topic.ptr(), c_string(key).as_ptr(), c_string(value).as_ptr());
        }
        let reply = request(client, Operation::RD_KAFKA_ADMIN_OP_CREATETOPICS, action, |options, queue| {
            sys::rd_kafka_CreateTopics(client.ptr(), &mut topic.ptr(), 1, options, queue);
        })
        .await?;
        Ok(check_each(array(|length| sys::rd_kafka_CreateTopics_result_topics(reply.ptr(), length))))
    }
}

pub async fn grow_topic(client: &Client, name: &str, partitions: i32) -> Result<()> {
    let action = format!("give the topic {name} {partitions} partitions");
    // SAFETY: the request copies its argument, and the results live as long as the reply.
    let outcome = unsafe {
        let growth =
            sys::rd_kafka_NewPartitions_new(c_string(name).as_ptr(), partitions as usize, ptr::null_mut(), 0);
        let growth = Owned::made(growth, sys::rd_kafka_NewPartitions_destroy);
        let reply =
            request(client, Operation::RD_KAFKA_ADMIN_OP_CREATEPARTITIONS, &action, |options, queue| {
                sys::rd_kafka_CreatePartitions(client.ptr(), &mut growth.ptr(), 1, options, queue);
            })
            .await?;
        check_each(array(|length| sys::rd_kafka_CreatePartitions_result_topics(reply.ptr(), length)))
    };
    tolerate(outcome, Name::InvalidPartitions, &action)
}

/// # Safety
/// The results are valid.
unsafe fn check_each(results: &[*const sys::rd_kafka_topic_result_t]) -> Result<(), Failure> {
    // SAFETY: promised by the caller.
    results.iter().try_for_each(|&result| unsafe {
        let detail = || string(sys::rd_kafka_topic_result_error_string(result));
        Failure::check(sys::rd_kafka_topic_result_error(result), detail)
    })
}

fn tolerate(outcome: Result<(), Failure>, already_done: Name, action: &str) -> Result<()> {
    match outcome {
        Err(failure) if failure.name != already_done => Err(failure.during(action)),
        _ => Ok(()),
    }
}
