//! The report, for a person or as JSON.

use std::{fmt::Write as _, io::Write as _};

use indicatif::{DecimalBytes, HumanCount};
use millrace_engine::{Error, Report};
use serde_json::{Value, json};

use crate::advice::Flags;

const SET_ASIDE_SHOWN: usize = 10;

/// A closed pipe is ignored here: the work is done, and the exit status tells how.
pub fn print(command: &str, report: &Report, error: Option<&Error>, as_json: bool, typed: &Flags) {
    let mut text = String::new();
    // What these print is their result, and a report would spoil it.
    let as_json = as_json && !matches!(command, "tail" | "completions");
    if as_json {
        let mut report = json!(report);
        if let Some(error) = error {
            report["error"] = json!({"kind": error.kind.name(), "message": error.message});
        }
        text = format!("{report}\n");
    } else if let Some(page) = crate::pages::render(command, report, typed) {
        text = page;
    } else if matches!(command, "listen" | "exec") {
        // Standard output may be the logger's.
        if report.records > 0 || error.is_none() {
            let _ = writeln!(
                std::io::stderr(),
                "{command}: {}, {}",
                count(report.records, "record"),
                DecimalBytes(report.bytes)
            );
        }
    } else if !matches!(command, "tail" | "completions") {
        report.details.iter().for_each(|(name, value)| write_detail(&mut text, 0, name, value));
        let moved = report.objects + report.records + report.duplicates + report.dead_letters > 0;
        if moved || (error.is_none() && text.is_empty()) {
            let _ = writeln!(text, "{command}: {}", summary(report));
        }
    }
    let _ = std::io::stdout().write_all(text.as_bytes());

    let mut notes = std::io::stderr().lock();
    if !as_json {
        for entry in report.set_aside.iter().take(SET_ASIDE_SHOWN) {
            let place = entry.record.map(|record| format!(", record {record}")).unwrap_or_default();
            let _ = writeln!(
                notes,
                "set aside: {}{place}: {}",
                printable(&entry.source),
                printable(&entry.reason)
            );
        }
        if report.set_aside.len() > SET_ASIDE_SHOWN {
            let _ = writeln!(notes, "and more: --json lists them");
        }
    }
    if let Some(error) = error {
        let lines: Vec<_> = error.message.lines().map(printable).collect();
        let _ = writeln!(notes, "millrace {command}: {}", lines.join("\n"));
    }
}

pub fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn summary(report: &Report) -> String {
    let mut parts = vec![
        count(report.objects, "object"),
        count(report.records, "record"),
        DecimalBytes(report.bytes).to_string(),
    ];
    for (number, noun) in [(report.duplicates, "duplicate"), (report.dead_letters, "dead letter")] {
        parts.extend((number > 0).then(|| count(number, noun)));
    }
    parts.join(", ")
}

/// An indented outline. The members of an object in a list share a line.
fn write_detail(text: &mut String, depth: usize, name: &str, value: &Value) {
    let indent = "  ".repeat(depth);
    let name = printable(name);
    let _ = match value {
        Value::Object(members) => {
            let heading = writeln!(text, "{indent}{name}:");
            members.iter().for_each(|(name, value)| write_detail(text, depth + 1, name, value));
            heading
        }
        Value::Array(items) if !items.is_empty() => writeln!(text, "{indent}{name}:")
            .and_then(|()| items.iter().try_for_each(|item| writeln!(text, "{indent}  {}", one_line(item)))),
        _ => writeln!(text, "{indent}{name}: {}", one_line(value)),
    };
}

fn one_line(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Null => "none".to_owned(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        Value::Array(items) => items.iter().map(one_line).collect::<Vec<_>>().join(" "),
        Value::Object(members) => {
            let member =
                |(name, value): (&String, &Value)| format!("{}: {}", printable(name), one_line(value));
            members.iter().map(member).collect::<Vec<_>>().join(", ")
        }
        other => other.to_string(),
    }
}

/// Keys and records are users' text, and must not command the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}
