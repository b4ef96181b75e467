//! An invocation's figures, in CloudWatch's embedded metric format.

use millrace_engine::{Error, ErrorKind, Report};
use serde_json::{Value, json};

use crate::Event;

#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    Schedule,
    Mapping,
    Notifications,
    Operator,
}

impl Trigger {
    pub fn of(event: &Event) -> Trigger {
        match event {
            Event::Tick => Trigger::Schedule,
            Event::Kafka(_) => Trigger::Mapping,
            Event::Notifications(_) => Trigger::Notifications,
            Event::Command(..) => Trigger::Operator,
        }
    }
}

pub struct Figures<'a> {
    pub trigger: Trigger,
    pub report: &'a Report,
    pub error: Option<&'a Error>,
    pub failed_messages: usize,
}

impl Figures<'_> {
    /// One line for standard output. The function's name is the only dimension: each value is billed.
    pub fn line(&self, function: &str, now: i64) -> Value {
        let Figures { trigger, report, error, .. } = *self;
        let mut figures = vec![
            ("Objects", "Count", report.objects),
            ("Records", "Count", report.records),
            ("Bytes", "Bytes", report.bytes),
            ("Duplicates", "Count", report.duplicates),
            ("SetAside", "Count", report.dead_letters.max(report.set_aside.len() as u64)),
            ("FailedMessages", "Count", self.failed_messages as u64),
        ];
        // Only a scheduled run looks at all of a job's work.
        if trigger == Trigger::Schedule {
            let behind = error.is_some() || report.unfinished || report.details.contains_key("overdue");
            figures.push(("CaughtUp", "Count", u64::from(!behind)));
        }
        if trigger == Trigger::Mapping {
            figures.push(("Wakeups", "Count", 1));
        }
        if error.is_some_and(|error| error.kind == ErrorKind::Stopped) {
            figures.push(("Stopped", "Count", 1));
        }
        let declared: Vec<_> =
            figures.iter().map(|(name, unit, _)| json!({"Name": name, "Unit": unit})).collect();
        let directive =
            json!({"Namespace": "millrace", "Dimensions": [["FunctionName"]], "Metrics": declared});
        let mut line =
            json!({"_aws": {"Timestamp": now, "CloudWatchMetrics": [directive]}, "FunctionName": function});
        figures.into_iter().for_each(|(name, _, value)| line[name] = value.into());
        line
    }
}
