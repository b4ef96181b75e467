//! Where the log goes, and how much of it.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub enum LogStyle {
    /// Warnings, for a person.
    Text,
    /// A JSON object a line, for CloudWatch Logs.
    Json,
}

/// `MILLRACE_LOG` sets the level. The SDK stays out of it: its detail can hold secrets and records.
pub fn init_logging(style: LogStyle) {
    let usual = if matches!(style, LogStyle::Text) { LevelFilter::WARN } else { LevelFilter::INFO };
    let level = std::env::var("MILLRACE_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(usual);
    let ours = Targets::new().with_target("millrace", level).with_target("librdkafka", level);
    let registry = tracing_subscriber::registry().with(ours);
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    match style {
        LogStyle::Text => registry.with(lines).init(),
        LogStyle::Json => registry.with(lines.json().flatten_event(true)).init(),
    }
}
