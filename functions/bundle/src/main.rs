//! The bundle function: woken by a notification or a schedule, it scans the source once.

use std::process::ExitCode;

use millrace_config::commands;
use millrace_engine::{Error, Result};
use millrace_lambda::{Event, Invocation};

fn main() -> ExitCode {
    millrace_lambda::serve(&commands::bundle::COMMAND, handle)
}

async fn handle(invocation: &Invocation, event: Event) -> Result<()> {
    match event {
        Event::Kafka(_) => {
            Err(Error::usage("bundle reads no topic: only fan takes the Kafka mapping's event"))
        }
        // Thresholds are about all that waits, so the objects that a notification names do not matter.
        Event::Notifications(_) | Event::Tick | Event::Command(..) => invocation.run().await,
    }
}
