//! The ends of partitions, and the offsets of consumer groups.

use std::{collections::HashMap, sync::Arc};

use millrace_engine::{Error, Result, log::Mark};
use rdkafka::bindings::{self as sys, rd_kafka_IsolationLevel_t as Isolation};

use super::{Operation, count_partitions, request};
use crate::{
    client::Client,
    errors::Failure,
    native::{Owned, array, c_string, nullable_slice},
};

type PartitionList = Owned<sys::rd_kafka_topic_partition_list_t>;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub async fn offsets(client: &Arc<Client>, topic: &str, partitions: &[i32], mark: Mark) -> Result<Vec<i64>> {
    let (query, isolation) = match mark {
        Mark::Start => (EARLIEST, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
        Mark::End => (LATEST, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
        Mark::Stable => (LATEST, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
        Mark::Time(time) => (time.max(0), Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED),
    };
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    // Asked first, so that a record which arrives between the two requests is not passed over.
    let mut ends = Vec::new();
    if query >= 0 {
        ends = Box::pin(offsets(client, topic, partitions, Mark::Stable)).await?;
    }
    let found = list_offsets(client, topic, partitions, query, isolation).await;
    if found.is_err() {
        // The leaders that librdkafka remembers may have changed.
        let _ = count_partitions(client, topic).await;
    }
    let mut found = found?;
    found.iter_mut().zip(ends).filter(|(offset, _)| **offset < 0).for_each(|(offset, end)| *offset = end);
    if found.iter().any(|&offset| offset < 0) {
        return Err(Error::transient(format!(
            "the brokers do not know the offsets of the topic {topic} yet"
        )));
    }
    Ok(found)
}

async fn list_offsets(
    client: &Client,
    topic: &str,
    partitions: &[i32],
    query: i64,
    isolation: Isolation,
) -> Result<Vec<i64>> {
    let action = format!("read the offsets of the topic {topic}");
    let list = partition_list(topic, partitions.iter().map(|&partition| (partition, query)));
    // SAFETY: the request copies the list, and the results live as long as the reply.
    unsafe {
        let reply = request(client, Operation::RD_KAFKA_ADMIN_OP_LISTOFFSETS, &action, |options, queue| {
            let _ = Failure::check_owned(sys::rd_kafka_AdminOptions_set_isolation_level(options, isolation));
            sys::rd_kafka_ListOffsets(client.ptr(), list.ptr(), options, queue);
        })
        .await?;
        let results = array(|length| sys::rd_kafka_ListOffsets_result_infos(reply.ptr(), length));
        let answers =
            results.iter().map(|&result| &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(result));
        in_order(answers, partitions, &action)
    }
}

pub async fn set_group_offsets(
    client: &Client,
    group: &str,
    topic: &str,
    offsets: &[(i32, i64)],
) -> Result<()> {
    if offsets.is_empty() {
        return Ok(());
    }
    let action = format!("set the offsets of the group {group}");
    let list = partition_list(topic, offsets.iter().copied());
    // SAFETY: each step copies its argument, and the results live as long as the reply.
    unsafe {
        let change = sys::rd_kafka_AlterConsumerGroupOffsets_new(c_string(group).as_ptr(), list.ptr());
        let change = Owned::made(change, sys::rd_kafka_AlterConsumerGroupOffsets_destroy);
        let operation = Operation::RD_KAFKA_ADMIN_OP_ALTERCONSUMERGROUPOFFSETS;
        let reply = request(client, operation, &action, |options, queue| {
            sys::rd_kafka_AlterConsumerGroupOffsets(client.ptr(), &mut change.ptr(), 1, options, queue);
        })
        .await?;
        let groups =
            array(|length| sys::rd_kafka_AlterConsumerGroupOffsets_result_groups(reply.ptr(), length));
        group_answers(groups, &[], &action).map(drop)
    }
}

pub async fn group_offsets(
    client: &Client,
    group: &str,
    topic: &str,
    partitions: &[i32],
) -> Result<Vec<Option<i64>>> {
    if partitions.is_empty() {
        return Ok(Vec::new());
    }
    let action = format!("read the offsets of the group {group}");
    let list = partition_list(topic, partitions.iter().map(|&partition| (partition, LATEST)));
    // SAFETY: each step copies its argument, and the results live as long as the reply.
    let offsets = unsafe {
        let query = sys::rd_kafka_ListConsumerGroupOffsets_new(c_string(group).as_ptr(), list.ptr());
        let query = Owned::made(query, sys::rd_kafka_ListConsumerGroupOffsets_destroy);
        let operation = Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS;
        let reply = request(client, operation, &action, |options, queue| {
            sys::rd_kafka_ListConsumerGroupOffsets(client.ptr(), &mut query.ptr(), 1, options, queue);
        })
        .await?;
        let groups =
            array(|length| sys::rd_kafka_ListConsumerGroupOffsets_result_groups(reply.ptr(), length));
        group_answers(groups, partitions, &action)?
    };
    Ok(offsets.into_iter().map(|offset| (offset >= 0).then_some(offset)).collect())
}

fn partition_list(topic: &str, offsets: impl Iterator<Item = (i32, i64)>) -> PartitionList {
    let topic = c_string(topic);
    // SAFETY: the list is new, copies the name, and each entry is set before the list can grow.
    unsafe {
        let list = sys::rd_kafka_topic_partition_list_new(offsets.size_hint().0 as i32);
        for (partition, offset) in offsets {
            (*sys::rd_kafka_topic_partition_list_add(list, topic.as_ptr(), partition)).offset = offset;
        }
        Owned::made(list, sys::rd_kafka_topic_partition_list_destroy)
    }
}

/// # Safety
/// The results are valid.
unsafe fn group_answers(
    groups: &[*const sys::rd_kafka_group_result_t],
    partitions: &[i32],
    action: &str,
) -> Result<Vec<i64>> {
    let mut answers = Vec::new();
    for &group in groups {
        // SAFETY: promised by the caller.
        unsafe {
            Failure::check_borrowed(sys::rd_kafka_group_result_error(group))
                .map_err(|failure| failure.during(action))?;
            if let Some(list) = sys::rd_kafka_group_result_partitions(group).as_ref() {
                answers.extend(nullable_slice(list.elems, list.cnt as usize).unwrap_or_default());
            }
        }
    }
    in_order(answers.into_iter(), partitions, action)
}

/// The offset of each of `partitions`. An error on any partition fails them all: it is not "no offset".
fn in_order<'a>(
    answers: impl Iterator<Item = &'a sys::rd_kafka_topic_partition_t>,
    partitions: &[i32],
    action: &str,
) -> Result<Vec<i64>> {
    let mut offsets = HashMap::new();
    for answer in answers {
        Failure::check(answer.err, String::new).map_err(|failure| failure.during(action))?;
        offsets.insert(answer.partition, answer.offset);
    }
    let unanswered =
        |partition| Error::transient(format!("cannot {action}: no answer for partition {partition}"));
    partitions
        .iter()
        .map(|partition| offsets.get(partition).copied().ok_or_else(|| unanswered(partition)))
        .collect()
}
