//! The roll function: run by a schedule.

use std::process::ExitCode;

use millrace_config::commands;
use millrace_engine::Result;
use millrace_lambda::{Event, Invocation};

fn main() -> ExitCode {
    millrace_lambda::serve(&commands::roll::COMMAND, handle)
}

/// Any event only wakes it: the work comes from the state and the topic.
async fn handle(invocation: &Invocation, _: Event) -> Result<()> {
    invocation.run().await
}
