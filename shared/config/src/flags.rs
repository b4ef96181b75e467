//! The command line, made from the declarations.

use clap::{Arg, ArgAction, ArgMatches};

use crate::{
    Command, Given, Setting,
    commands::{self, operate},
    setting::Shape,
};

const KAFKA_PROPERTY: &str = "kafka-property";

pub fn command_line() -> clap::Command {
    clap::Command::new("millrace")
        .about("Moves records between S3 and Kafka exactly once")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .after_help(
            "Examples:\n  \
             millrace fan s3://landing/orders/ --topic orders                 # S3 to Kafka\n  \
             millrace roll --topic orders --to 's3://lake/orders/%Y-%m-%d/'   # Kafka to S3\n  \
             millrace status --topic orders\n\n\
             Set MILLRACE_BROKERS, and the usual AWS variables or profile.\n\n\
             Exit status: 0 done; 1 failed, and safe to run again; 2 wrong usage or settings; \
             3 done, but something was set aside.",
        )
        .args(
            crate::common::ALWAYS
                .iter()
                .map(|setting| argument(setting, "").global(true).help_heading("Common")),
        )
        .arg(
            Arg::new(KAFKA_PROPERTY)
                .short('X')
                .value_name("KEY=VALUE")
                .action(ArgAction::Append)
                .global(true)
                .help_heading("Common")
                .help("A librdkafka property [env: MILLRACE_KAFKA_<KEY>]"),
        )
        .subcommands(commands::ALL.iter().map(|command| subcommand(command)))
}

fn subcommand(command: &Command) -> clap::Command {
    clap::Command::new(command.name)
        .about(command.about)
        .after_help(format!("Examples:\n  {}", command.examples.join("\n  ")))
        .args(
            command
                .own_settings()
                .map(|setting| argument(setting, command.name).help_heading(heading(command, setting))),
        )
}

fn heading(command: &Command, setting: &Setting) -> Option<&'static str> {
    let is_in = |group: &[Setting]| group.iter().any(|its| its.name == setting.name);
    match command.name == operate::REPAIR.name {
        true if is_in(operate::CHOICES) => Some("Choices"),
        true if !is_in(operate::NAMING) => Some("For split, as the stop's message gives them"),
        _ => None,
    }
}

fn argument(setting: &Setting, command: &str) -> Arg {
    let help = match setting.default {
        Some(default) => format!("{} [default: {default}]", setting.help),
        None => setting.help.to_owned(),
    };
    let long_help = format!("{help} [env: {}]", setting.variable(command));
    let argument = Arg::new(setting.name).help(help).long_help(long_help).value_name(setting.placeholder);
    match setting.shape {
        // `--flush=false` overrules the environment or the file.
        Shape::Switch => argument
            .long(setting.name)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
        Shape::One => argument.long(setting.name),
        Shape::List => argument.long(setting.name).action(ArgAction::Append),
        Shape::Positional => argument,
        Shape::Trailing => argument.num_args(1..).last(true),
    }
}

/// What was typed after `command`'s name.
pub fn given_flags(command: &Command, matches: &ArgMatches) -> Given {
    let values = |name| matches.get_many::<String>(name).map(|values| values.cloned().collect::<Vec<_>>());
    Given {
        values: command
            .all_settings()
            .filter_map(|setting| Some((setting.name, values(setting.name)?)))
            .collect(),
        kafka: values(KAFKA_PROPERTY).unwrap_or_default(),
    }
}
