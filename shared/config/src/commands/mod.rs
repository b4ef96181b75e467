//! The commands, each with its settings and the job that they make.

pub mod bundle;
pub mod fan;
pub mod operate;
pub mod reading;
pub mod redrive;
pub mod roll;
pub mod sources;
pub mod split;

use crate::{Command, Setting};

pub static ALL: &[&Command] = &[
    &fan::COMMAND,
    &split::COMMAND,
    &roll::COMMAND,
    &bundle::COMMAND,
    &operate::STATUS,
    &operate::DOCTOR,
    &operate::REPAIR,
    &redrive::COMMAND,
    &sources::LISTEN,
    &sources::EXEC,
    &sources::TAIL,
    &COMPLETIONS,
];

pub const SHELL: Setting = Setting::positional("shell", "SHELL", "bash, zsh, fish, elvish or powershell");

pub static COMPLETIONS: Command = Command {
    name: "completions",
    about: "Print the script by which a shell completes millrace's commands and flags",
    examples: &[
        "millrace completions bash > ~/.local/share/bash-completion/completions/millrace",
        "millrace completions fish > ~/.config/fish/completions/millrace.fish",
    ],
    settings: &[&[SHELL]],
    job: None,
};

pub fn find(name: &str) -> Option<&'static Command> {
    ALL.iter().copied().find(|command| command.name == name)
}

/// Checks a name by Kafka's rules.
pub fn topic_name(name: &str) -> Result<String, String> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&name.len()) && name.bytes().all(legal) && !matches!(name, "." | "..") {
        return Ok(name.to_owned());
    }
    Err(format!("{name:?} is not a topic's name: use up to 249 letters, digits, '.', '_' and '-'"))
}
