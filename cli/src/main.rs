//! The `millrace` command: arguments in, engine call, report out.

mod advice;
mod output;
mod pages;
mod progress;
mod signals;
mod sources;

use std::{io::Write, process::ExitCode};

use clap_complete::Shell;
use millrace_config::{Settings, commands, common};
use millrace_engine::{Context, Error, ErrorKind, Report, Result};
use millrace_host::{LogStyle, Machine};

fn main() -> ExitCode {
    let matches = millrace_config::command_line().get_matches();
    let (name, flags) = matches.subcommand().expect("a command is required");
    let command = commands::find(name).expect("the command line is made from the commands");
    millrace_host::init_logging(LogStyle::Text);

    let typed = advice::Flags::typed(flags);

    let settings =
        Settings::new(command, millrace_config::given_flags(command, flags), Settings::environment());
    let (settings, json) = match settings.and_then(|settings| Ok((settings.switch(&common::JSON)?, settings)))
    {
        Ok((json, settings)) => (settings, json),
        Err(error) => {
            return conclude(
                name,
                &Report::default(),
                Some(error),
                flags.contains_id(common::JSON.name),
                &typed,
            );
        }
    };
    let mut report = Report::default();
    let outcome = millrace_host::block_on(run(&settings, json, &mut report));
    conclude(name, &report, outcome.err(), json, &typed)
}

async fn run(settings: &Settings, json: bool, report: &mut Report) -> Result<()> {
    let start = async || Machine::start().await.context(settings).await;
    let (context, outcome);
    match settings.command().name {
        "completions" => return print_completions(settings),
        "listen" => {
            let options = commands::sources::listen(settings)?;
            context = start().await?;
            outcome = stoppable(
                &context,
                "lines that got no OK may be missing",
                sources::listen(&context, &options, json),
            )
            .await;
        }
        "exec" => {
            let options = commands::sources::exec(settings)?;
            context = start().await?;
            outcome = stoppable(
                &context,
                "the last lines of the command may be missing",
                sources::exec(&context, &options, json),
            )
            .await;
        }
        "tail" => {
            let options = commands::sources::tail(settings)?;
            context = start().await?;
            outcome =
                stoppable(&context, "not all was printed", sources::tail(&context, &options, json)).await;
        }
        _ => {
            let job = settings.job()?;
            context = start().await?;
            outcome = tokio::select! {
                biased;
                outcome = stoppable(&context, "nothing is lost, and it is safe to run again", job.run(&context)) => outcome,
                never = progress::show(&context) => match never {},
            };
        }
    }
    *report = context.report();
    // Being told to stop is how following ends, but any other run has then not done its job.
    if outcome.is_ok() && report.unfinished && !settings.switch(&common::FOLLOW)? {
        return Err(Error::failed("stopped before the end: run it again to go on from here"));
    }
    if report.details.get("healthy").is_some_and(|healthy| healthy == false) {
        return Err(Error::failed("not every check passed"));
    }
    outcome
}

/// Runs `work`, and asks it to stop on a signal.
async fn stoppable(
    context: &Context,
    if_cut_short: &str,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    tokio::select! {
        biased;
        error = signals::relay(context, if_cut_short) => Err(error),
        outcome = work => outcome,
    }
}

fn print_completions(settings: &Settings) -> Result<()> {
    let known =
        |name: &str| name.parse::<Shell>().map_err(|_| format!("{name:?} is not {}", commands::SHELL.help));
    let shell = settings.present(&commands::SHELL, settings.parse(&commands::SHELL, known)?)?;
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut millrace_config::command_line(), "millrace", &mut script);
    std::io::stdout()
        .write_all(&script)
        .map_err(|error| Error::failed(format!("cannot print the script: {error}")))
}

fn conclude(
    command: &str,
    report: &Report,
    error: Option<Error>,
    json: bool,
    typed: &advice::Flags,
) -> ExitCode {
    let error = error.map(|error| Error::new(error.kind, typed.add_to(&error.message)));
    output::print(command, report, error.as_ref(), json, typed);
    ExitCode::from(match error {
        Some(error) if error.kind == ErrorKind::Usage => 2,
        Some(_) => 1,
        None if report.has_set_aside() => 3,
        None => 0,
    })
}
