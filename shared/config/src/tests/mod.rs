mod finding;
mod operating;
mod reference;

use millrace_engine::Result;

use crate::{Settings, command_line, commands, given_flags};

/// The settings of `millrace <words>`, under these variables and with this file.
fn settings(words: &[&str], variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> Result<Settings> {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, file).unwrap();
    let start = ["millrace", "--config", saved.path().to_str().unwrap()];
    let matches = command_line().try_get_matches_from(start.iter().chain(words)).unwrap();
    let (name, flags) = matches.subcommand().unwrap();
    let command = commands::find(name).unwrap();
    let environment = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    Settings::new(command, given_flags(command, flags), environment)
}

/// Why there is no job.
fn refusal(words: &[&str], variables: &[(&str, &str)], file: impl AsRef<[u8]>) -> String {
    let error =
        settings(words, variables, file).and_then(|settings| settings.job()).err().expect("it is taken");
    assert_eq!(error.kind, millrace_engine::ErrorKind::Usage, "{error}");
    error.message
}
