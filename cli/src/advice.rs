//! Makes the commands that a message advises reach the same brokers as this one did.

use clap::ArgMatches;
use millrace_config::common;
use millrace_engine::shell_word;

const ADVISED: [&str; 2] = ["`millrace repair ", "`millrace tail "];

/// The common flags that were typed, each after a space. Not `-X`, which may hold a password.
pub struct Flags(pub String);

impl Flags {
    pub fn typed(matches: &ArgMatches) -> Flags {
        let flags =
            common::ALWAYS.iter().filter(|setting| setting.name != common::JSON.name).filter_map(|setting| {
                Some(format!(" {} {}", setting.flag(), shell_word(matches.get_one::<String>(setting.name)?)))
            });
        Flags(flags.collect())
    }

    /// Adds them to each command that stands in backquotes.
    pub fn add_to(&self, text: &str) -> String {
        let (mut amended, mut rest) = (String::new(), text);
        while let Some(start) = ADVISED.iter().filter_map(|command| rest.find(command)).min()
            && let Some(length) = rest[start + 1..].find('`')
        {
            let (through_command, after) = rest.split_at(start + 1 + length);
            amended.extend([through_command, &self.0, "`"]);
            rest = &after[1..];
        }
        amended + rest
    }
}
