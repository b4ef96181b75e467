//! An invocation's figures, in CloudWatch's embedded metric format.

use millrace_engine::Report;
use serde_json::{Value, json};

/// One line for standard output. The function's name is the only dimension: each value is billed.
pub fn line(function: &str, now: i64, report: &Report, failed_messages: usize) -> Value {
    let figures = [
        ("Objects", "Count", report.objects),
        ("Records", "Count", report.records),
        ("Bytes", "Bytes", report.bytes),
        ("Duplicates", "Count", report.duplicates),
        ("SetAside", "Count", report.dead_letters.max(report.set_aside.len() as u64)),
        ("FailedMessages", "Count", failed_messages as u64),
    ];
    let declared: Vec<_> =
        figures.iter().map(|(name, unit, _)| json!({"Name": name, "Unit": unit})).collect();
    let directive = json!({"Namespace": "millrace", "Dimensions": [["FunctionName"]], "Metrics": declared});
    let mut line =
        json!({"_aws": {"Timestamp": now, "CloudWatchMetrics": [directive]}, "FunctionName": function});
    figures.into_iter().for_each(|(name, _, value)| line[name] = value.into());
    line
}
