//! The fan function: woken by the Kafka mapping, a notification or a schedule.

use std::process::ExitCode;

use millrace_config::commands;
use millrace_engine::{Error, Result, fan};
use millrace_lambda::{Event, Invocation};

fn main() -> ExitCode {
    millrace_lambda::serve(&commands::fan::COMMAND, handle)
}

async fn handle(invocation: &Invocation, event: Event) -> Result<()> {
    let (context, options) = (&invocation.context, commands::fan::options(&invocation.settings)?);
    match event {
        Event::Kafka(ends) => {
            let pointers = &options.target.pointers;
            if let Some(end) = ends.iter().find(|end| end.topic != *pointers) {
                return Err(Error::usage(format!(
                    "the mapping reads {}, but fan's pointers are in {pointers}",
                    end.topic
                )));
            }
            let goals: Vec<_> = ends.iter().map(|end| (end.lane, end.end)).collect();
            fan::deliver_lanes(context, &options, &goals).await
        }
        Event::Notifications(batch) => {
            let objects = invocation.objects(&batch).await?.into_iter().flat_map(|(_, objects)| objects);
            fan::deliver_notified(context, &options, &objects.collect::<Vec<_>>()).await?;
            // There may be no Kafka mapping to wake the next run, so the sender has to.
            match context.report().unfinished {
                true => Err(Error::transient("the deadline came first: the next run goes on from there")),
                false => Ok(()),
            }
        }
        Event::Tick | Event::Command(..) => fan::run(context, &options).await,
    }
}
