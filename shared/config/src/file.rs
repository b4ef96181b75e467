//! Reading the settings file. No message repeats a value from it: that may be a password.

use millrace_engine::{Error, Result};
use toml::{Table, Value};

use crate::{commands, common};

pub fn read(path: &str) -> Result<Table> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Error::usage(format!("cannot read {path}: {error}")))?;
    let file: Table = text.parse().map_err(|error: toml::de::Error| {
        // The error's own text quotes the line.
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        Error::usage(format!("{path}, line {}: {}", before.matches('\n').count() + 1, error.message()))
    })?;
    checked(file).map_err(|why| Error::usage(format!("{path}: {why}")))
}

fn checked(file: Table) -> Result<Table, String> {
    let is_common = |name: &str| common::ALL.iter().any(|setting| setting.name == name);
    let mut file = respelled(file)?;
    for (name, value) in &mut file {
        match (commands::find(name), value) {
            (None, Value::Table(_)) if name == "kafka" => {}
            (None, value) if is_common(name) => check_value(name, value)?,
            (Some(command), Value::Table(section)) => {
                *section = respelled(std::mem::take(section))?;
                for (key, value) in section {
                    if is_common(key) || command.own_settings().all(|setting| setting.name != key) {
                        let advice =
                            if is_common(key) { "it goes above the first section" } else { "see its --help" };
                        return Err(format!("[{name}] has no setting {key:?}: {advice}"));
                    }
                    check_value(key, value)?;
                }
            }
            _ => return Err(format!("{name:?} is neither a common setting nor a command's section")),
        }
    }
    Ok(file)
}

fn check_value(name: &str, value: &Value) -> Result<(), String> {
    let is_nested = |item: &Value| item.is_table() || item.is_array();
    match value.is_table() || value.as_array().is_some_and(|items| items.iter().any(is_nested)) {
        true => Err(format!("{name} takes a value or a list, not a table")),
        false => Ok(()),
    }
}

/// Names may be written as in variables: `TIME_ZONE`.
fn respelled(table: Table) -> Result<Table, String> {
    let mut respelled = Table::new();
    for (name, value) in table {
        let name = name.to_lowercase().replace('_', "-");
        if respelled.insert(name.clone(), value).is_some() {
            return Err(format!("{name} is given twice"));
        }
    }
    Ok(respelled)
}
