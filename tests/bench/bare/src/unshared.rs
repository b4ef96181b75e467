//! The fan function with a transaction for each object, which shows what sharing one gains.

use std::{process::ExitCode, time::Duration};

use millrace_config::commands;
use millrace_engine::{Result, fan};
use millrace_lambda::{Event, Invocation};

fn main() -> ExitCode {
    millrace_lambda::serve(&commands::fan::COMMAND, handle)
}

async fn handle(invocation: &Invocation, _: Event) -> Result<()> {
    let usual = commands::fan::options(&invocation.settings)?;
    fan::run(&invocation.context, &fan::Options { longest_transaction: Duration::ZERO, ..usual }).await
}
