//! The split function: turns S3's notifications into pointers, cutting the objects first if asked to.

use std::process::ExitCode;

use millrace_config::commands;
use millrace_engine::{Error, Result, split::Splitter};
use millrace_lambda::{Event, Invocation};

fn main() -> ExitCode {
    millrace_lambda::serve(&commands::split::COMMAND, handle)
}

async fn handle(invocation: &Invocation, event: Event) -> Result<()> {
    let batch = match event {
        Event::Notifications(batch) => batch,
        Event::Kafka(_) => return Err(Error::usage("the Kafka mapping's events are for the fan function")),
        Event::Tick | Event::Command(..) => return invocation.run().await,
    };
    let options = commands::split::options(&invocation.settings)?;
    let mut splitter = Splitter::new(&invocation.context, &options, None);
    for (message, objects) in invocation.objects(&batch).await? {
        let mut outcome = Ok(());
        for object in &objects {
            outcome = outcome.and(splitter.take_notified(object).await);
        }
        match outcome {
            // Pointers wait in one batch, so a failure to announce is that of every message.
            Err(error) if options.cut.is_none() => return Err(error),
            Err(error) => invocation.retry(message, error)?,
            Ok(()) => {}
        }
    }
    splitter.finish().await
}
