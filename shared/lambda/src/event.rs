//! Telling the events that a function gets apart, by their shape.

use millrace_engine::{Error, Result};
use serde_json::{Map, Value};

use crate::notification::Batch;

pub enum Event {
    /// A schedule's, or `{}`.
    Tick,
    /// `{"command": …}`, with that command's settings beside it.
    Command(String, Map<String, Value>),
    /// The Kafka mapping's. It only says which lanes have work.
    Kafka(Vec<LaneEnd>),
    Notifications(Batch),
}

#[derive(Debug, PartialEq, Eq)]
pub struct LaneEnd {
    pub topic: String,
    pub lane: i32,
    /// Just past the event's last record.
    pub end: i64,
}

impl Event {
    pub fn parse(event: Value) -> Result<Event> {
        let unknown = || {
            Error::usage(
                "the event is none of: an S3 notification (direct, or through SQS, SNS or EventBridge), \
                 the Kafka mapping's, a schedule's, {}, or {\"command\": …}",
            )
        };
        let scheduled = event["detail-type"] == "Scheduled Event";
        match event {
            Value::Null => Ok(Event::Tick),
            Value::Object(fields) if fields.is_empty() || scheduled => Ok(Event::Tick),
            Value::Object(fields) if fields.contains_key("command") => {
                Ok(Event::Command(fields["command"].as_str().ok_or_else(unknown)?.to_owned(), fields))
            }
            Value::Object(fields) if fields.get("records").is_some_and(Value::is_object) => {
                lane_ends(&fields["records"]).map(Event::Kafka).ok_or_else(unknown)
            }
            other => Batch::parse(&other).map(Event::Notifications).ok_or_else(unknown),
        }
    }
}

fn lane_ends(partitions: &Value) -> Option<Vec<LaneEnd>> {
    let mut ends = std::collections::BTreeMap::new();
    for records in partitions.as_object()?.values() {
        for record in records.as_array()? {
            let lane = i32::try_from(record["partition"].as_i64()?).ok()?;
            let end = ends.entry((record["topic"].as_str()?, lane)).or_insert(0);
            *end = record["offset"].as_i64()?.saturating_add(1).max(*end);
        }
    }
    Some(
        ends.into_iter().map(|((topic, lane), end)| LaneEnd { topic: topic.to_owned(), lane, end }).collect(),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kafka_event_gives_each_lane_its_end() {
        let record = |lane, offset| json!({"topic": "a-1.pointers", "partition": lane, "offset": offset});
        let records =
            json!({"a-1.pointers-0": [record(0, 7), record(0, 9)], "a-1.pointers-2": [record(2, 0)]});
        let Ok(Event::Kafka(ends)) = Event::parse(json!({"eventSource": "aws:kafka", "records": records}))
        else {
            panic!("not taken for a Kafka event");
        };
        let end = |lane, end| LaneEnd { topic: "a-1.pointers".into(), lane, end };
        assert_eq!(ends, [end(0, 10), end(2, 1)]);
    }

    #[test]
    fn schedules_tick_and_strangers_are_refused() {
        for event in
            [json!({}), json!(null), json!({"source": "aws.scheduler", "detail-type": "Scheduled Event"})]
        {
            assert!(matches!(Event::parse(event), Ok(Event::Tick)));
        }
        for event in
            [json!({"comand": "status"}), json!([1]), json!({"Records": [{"eventSource": "aws:kinesis"}]})]
        {
            assert!(Event::parse(event).is_err());
        }
    }
}
