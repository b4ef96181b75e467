//! The `millrace` command: arguments in, engine call, report out.

mod output;
mod progress;
mod signals;

use std::process::ExitCode;

use millrace_config::{Settings, commands, common};
use millrace_engine::{Context, Error, ErrorKind, Report, Result};
use millrace_host::{LogStyle, Machine};

fn main() -> ExitCode {
    let matches = millrace_config::command_line().get_matches();
    let (name, flags) = matches.subcommand().expect("a command is required");
    let command = commands::find(name).expect("the command line is made from the commands");
    millrace_host::init_logging(LogStyle::Text);

    let settings =
        Settings::new(command, millrace_config::given_flags(command, flags), Settings::environment());
    let (settings, json) = match settings.and_then(|settings| Ok((settings.switch(&common::JSON)?, settings)))
    {
        Ok((json, settings)) => (settings, json),
        Err(error) => {
            return conclude(name, &Report::default(), Some(error), flags.contains_id(common::JSON.name));
        }
    };
    let mut report = Report::default();
    let outcome = millrace_host::block_on(run(&settings, &mut report));
    conclude(name, &report, outcome.err(), json)
}

async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let job = settings.job()?;
    let context = Machine::start().await.context(settings).await?;
    let outcome = attended(&context, job.run(&context)).await;
    *report = context.report();
    // Being told to stop is how following ends, but any other run has then not done its job.
    if outcome.is_ok() && report.unfinished && !settings.switch(&common::FOLLOW)? {
        return Err(Error::failed("stopped before the end: run it again to go on from here"));
    }
    outcome
}

/// Runs `work` under a progress bar, and asks it to stop on a signal.
async fn attended(context: &Context, work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        biased;
        error = signals::relay(context) => Err(error),
        outcome = work => outcome,
        never = progress::show(context) => match never {},
    }
}

fn conclude(command: &str, report: &Report, error: Option<Error>, json: bool) -> ExitCode {
    output::print(command, report, error.as_ref(), json);
    ExitCode::from(match error {
        Some(error) if error.kind == ErrorKind::Usage => 2,
        Some(_) => 1,
        None if report.has_set_aside() => 3,
        None => 0,
    })
}
