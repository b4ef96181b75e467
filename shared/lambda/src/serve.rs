//! The loop around a function's handler.

use std::{cell::RefCell, process::ExitCode};

use lambda_runtime::{Diagnostic, LambdaEvent, service_fn};
use millrace_config::{
    Command, Given, Settings,
    commands::{self, operate},
    common,
};
use millrace_engine::{Context, Error, Result, fan::Notice};
use millrace_host::{LogStyle, Machine};
use serde_json::{Value, json};

use crate::{
    Batch, Event, Message, deadline,
    metrics::{Figures, Trigger},
    packed, stack,
};

/// What an event may ask any function to run, beside `backfill`.
const COMMANDS: &[&str] = &["status", "doctor", "redrive", "repair"];

pub struct Invocation {
    pub context: Context,
    pub settings: Settings,
    /// None unless the event is from SQS.
    failed_messages: Option<RefCell<Vec<String>>>,
}

impl Invocation {
    /// Runs the job once, as the command would.
    pub async fn run(&self) -> Result<()> {
        self.settings.job()?.run(&self.context).await
    }

    /// Has SQS deliver this one message again. Any other sender gets the error.
    pub fn retry(&self, message: &Message, error: Error) -> Result<()> {
        let Some(failed) = &self.failed_messages else { return Err(error) };
        tracing::error!(message_id = message.id, kind = error.kind.name(), "{error}");
        failed.borrow_mut().push(message.id.clone());
        Ok(())
    }

    /// The objects of each message that can be read. The others are retried.
    pub async fn objects<'a>(&self, batch: &'a Batch) -> Result<Vec<(&'a Message, Vec<Notice>)>> {
        let mut readable = Vec::new();
        for message in &batch.messages {
            match message.objects(&self.context).await {
                Ok(objects) => readable.push((message, objects)),
                Err(error) => self.retry(message, error)?,
            }
        }
        Ok(readable)
    }
}

/// Serves `command`'s function. `handle` gets every event but [`Event::Command`].
pub fn serve(command: &'static Command, handle: impl AsyncFn(&Invocation, Event) -> Result<()>) -> ExitCode {
    millrace_host::init_logging(LogStyle::Json);
    if std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_none() {
        eprintln!(
            "millrace-{0} runs on Lambda or under `cargo lambda watch`; here, use `millrace {0}`",
            command.name
        );
        return ExitCode::from(2);
    }
    let served = millrace_host::block_on(async {
        let machine = Machine::start().await;
        lambda_runtime::run(service_fn(|event: LambdaEvent<Value>| async {
            Box::pin(invoke(&machine, command, &handle, event)).await.map_err(|error| {
                tracing::error!(kind = error.kind.name(), "{error}");
                Diagnostic { error_type: error.kind.name().to_owned(), error_message: error.message }
            })
        }))
        .await
    });
    if let Err(error) = served {
        tracing::error!("the Lambda runtime failed: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn invoke(
    machine: &Machine,
    command: &'static Command,
    handle: impl AsyncFn(&Invocation, Event) -> Result<()>,
    LambdaEvent { payload, context: lambda }: LambdaEvent<Value>,
) -> Result<Value> {
    if let Some(request) = stack::Request::parse(&payload) {
        return request.answer(machine, settings_for(command, &Event::Tick)).await;
    }
    let event = Event::parse(payload)?;
    let trigger = Trigger::of(&event);
    let settings = settings_for(command, &event)?;
    let mut context = machine.context(&settings).await?;
    context.deadline = Some(deadline::from_lambda(lambda.deadline, context.now()));
    let from_queue = matches!(&event, Event::Notifications(batch) if batch.from_queue);
    let invocation = Invocation { context, settings, failed_messages: from_queue.then(RefCell::default) };

    let outcome = match event {
        Event::Command(..) => invocation.run().await,
        event => handle(&invocation, event).await,
    };
    let Invocation { context, failed_messages, .. } = invocation;
    let (report, failed) = (context.report(), failed_messages.map(RefCell::into_inner));
    let failed_messages = failed.as_ref().map_or(0, Vec::len);
    let figures = Figures { trigger, report: &report, error: outcome.as_ref().err(), failed_messages };
    println!("{}", figures.line(&lambda.env_config.function_name, context.now()));
    if outcome.is_err() || failed_messages > 0 {
        machine.forget_cluster();
    }
    outcome?;
    let mut reply = json!(report);
    if let Some(failed) = failed {
        reply["batchItemFailures"] = failed.iter().map(|id| json!({"itemIdentifier": id})).collect();
    }
    Ok(reply)
}

fn settings_for(own: &'static Command, event: &Event) -> Result<Settings> {
    let (command, mut given) = match event {
        Event::Command(name, fields) => {
            let command = match name.as_str() {
                "backfill" if matches!(own.name, "fan" | "split") => Some(own),
                name if name == own.name => Some(own),
                name => commands::find(name).filter(|_| COMMANDS.contains(&name)),
            };
            let command = command.ok_or_else(|| {
                let known = COMMANDS.join(", ");
                Error::usage(format!(
                    "{name:?} is no command of this function: use {known}, or on fan and split backfill"
                ))
            })?;
            (command, Given::from_event(command, fields)?)
        }
        _ => (own, Given::default()),
    };
    // An invocation has to end, whatever a shared settings file says.
    given.values.insert(common::FOLLOW.name, vec!["false".to_owned()]);
    let environment = packed::unpack(Settings::environment())?;
    let settings = Settings::new(command, given.clone(), environment.clone())?;
    // A function's role is for its own job, whatever else it is told of.
    if command.name == operate::DOCTOR.name
        && !settings.is_set(&operate::JOB)
        && operate::is_configured(&settings, own)
    {
        given.values.insert(operate::JOB.name, vec![own.name.to_owned()]);
        return Settings::new(command, given, environment);
    }
    Ok(settings)
}
