//! Finding a setting's value: a flag beats the environment, and that beats the file.

use std::{collections::BTreeMap, fmt::Display, str::FromStr, time::Duration};

use millrace_engine::{Error, Job, Result};
use serde_json::{Map, Value};

use crate::{Command, Setting, commands, common, setting::Shape};

const KAFKA_VARIABLES: &str = "MILLRACE_KAFKA_";

pub type Environment = BTreeMap<String, String>;

/// Flags, or the settings in a function's event.
#[derive(Clone, Default)]
pub struct Given {
    pub values: BTreeMap<&'static str, Vec<String>>,
    /// Each as `key=value`.
    pub kafka: Vec<String>,
}

impl Given {
    /// Only the command's own settings: whoever may invoke a function must not be able to send its
    /// credentials to other brokers.
    pub fn from_event(command: &Command, event: &Map<String, Value>) -> Result<Given> {
        let mut given = Given::default();
        for (name, value) in event.iter().filter(|(name, _)| *name != "command") {
            let setting = command.own_settings().find(|setting| setting.name == name.replace('_', "-"));
            let setting =
                setting.ok_or_else(|| Error::usage(format!("{} has no setting {name:?}", command.name)))?;
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            match value {
                Value::Null => None,
                Value::Array(items) => given.values.insert(setting.name, items.iter().map(text).collect()),
                one => given.values.insert(setting.name, vec![text(one)]),
            };
        }
        Ok(given)
    }
}

/// The settings of one command. May hold secrets, so it is not `Debug`.
#[derive(Clone)]
pub struct Settings {
    command: &'static Command,
    given: Given,
    environment: Environment,
    file: toml::Table,
}

impl Settings {
    /// This process's variables that are millrace's.
    pub fn environment() -> Environment {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        std::env::vars_os().filter_map(text).filter(|(name, _)| name.starts_with("MILLRACE_")).collect()
    }

    /// An empty variable counts as unset.
    pub fn new(command: &'static Command, given: Given, mut environment: Environment) -> Result<Settings> {
        // A shell leaves it there when it reads variables from a file with CRLF.
        environment.values_mut().for_each(|value| value.truncate(value.trim_end_matches('\r').len()));
        environment.retain(|_, value| !value.is_empty());
        let mut settings = Settings { command, given, environment, file: toml::Table::new() };
        if let Some(path) = settings.get::<String>(&common::CONFIG)? {
            settings.file = crate::file::read(&path)?;
        }
        Ok(settings)
    }

    pub fn command(&self) -> &'static Command {
        self.command
    }

    /// What another command would find, given the same flags.
    pub fn of(&self, command: &'static Command) -> Settings {
        Settings { command, ..self.clone() }
    }

    /// These settings, with `other`'s value for each of `shared` that has none of its own.
    pub fn or_from(&self, other: &'static Command, shared: &[Setting]) -> Settings {
        let (mut settings, theirs) = (self.clone(), self.of(other));
        for setting in
            shared.iter().filter(|setting| self.find(&Setting { default: None, ..**setting }).is_none())
        {
            settings.given.values.extend(theirs.find(setting).map(|(values, _)| (setting.name, values)));
        }
        settings
    }

    /// Keeps only the common flags.
    pub fn without_flags(&self) -> Settings {
        let mut settings = self.clone();
        settings.given.values.retain(|name, _| common::ALL.iter().any(|common| common.name == *name));
        settings
    }

    /// Drops the command's own variables, and its section of the file.
    pub fn unconfigured(mut self) -> Settings {
        let prefix = self.variable_prefix();
        self.environment.retain(|name, _| !name.starts_with(&prefix));
        self.file.remove(self.command.name);
        self
    }

    /// Whether it has a value other than by default.
    pub fn is_set(&self, setting: &Setting) -> bool {
        self.find(&Setting { default: None, ..*setting }).is_some()
    }

    fn variable_prefix(&self) -> String {
        format!("MILLRACE_{}_", self.command.name.to_uppercase())
    }

    pub fn job(&self) -> Result<Job> {
        let name = self.command.name;
        self.command.job.ok_or_else(|| Error::usage(format!("{name} runs only on the command line")))?(self)
    }

    /// Variables that look meant for this command, and that it does not know.
    pub fn unknown_variables(&self) -> impl Iterator<Item = &String> {
        let prefix = self.variable_prefix();
        let known: Vec<_> =
            self.command.own_settings().map(|setting| setting.variable(self.command.name)).collect();
        self.environment.keys().filter(move |name| name.starts_with(&prefix) && !known.contains(name))
    }

    /// The values, and how the user wrote the setting's name.
    fn find(&self, setting: &Setting) -> Option<(Vec<String>, String)> {
        if let Some(values) = self.given.values.get(setting.name) {
            return Some((values.clone(), setting.flag()));
        }
        let variable = setting.variable(self.command.name);
        if let Some(value) = self.environment.get(&variable) {
            return Some((vec![value.clone()], variable));
        }
        let section = if setting.is_common() { Some(&self.file) } else { self.section(self.command.name) };
        let values = match section.and_then(|section| section.get(setting.name)) {
            Some(toml::Value::Array(items)) => items.iter().map(toml_text).collect(),
            Some(one) => vec![toml_text(one)],
            None => return setting.default.map(|default| (vec![default.to_owned()], setting.flag())),
        };
        let place =
            if setting.is_common() { String::new() } else { format!(" under [{}]", self.command.name) };
        Some((values, format!("{}{place} in the settings file", setting.name)))
    }

    fn section(&self, name: &str) -> Option<&toml::Table> {
        self.file.get(name)?.as_table()
    }

    /// Parses one value, and names where it came from if that fails.
    pub fn parse<T, E: Display>(
        &self,
        setting: &Setting,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let Some((values, origin)) = self.find(setting) else { return Ok(None) };
        parse(&values.join(",")).map(Some).map_err(|error| Error::usage(format!("{origin}: {error}")))
    }

    pub fn get<T: FromStr<Err: Display>>(&self, setting: &Setting) -> Result<Option<T>> {
        self.parse(setting, str::parse)
    }

    /// For a setting that has a default or must be given.
    pub fn require<T: FromStr<Err: Display>>(&self, setting: &Setting) -> Result<T> {
        self.present(setting, self.get(setting)?)
    }

    pub fn present<T>(&self, setting: &Setting, value: Option<T>) -> Result<T> {
        let name = self.command.name;
        value.ok_or_else(|| {
            Error::usage(format!("{name} needs {} or {}", setting.flag(), setting.variable(name)))
        })
    }

    pub fn switch(&self, setting: &Setting) -> Result<bool> {
        let on = self.parse(setting, |text| match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(format!("{text:?} is neither true nor false")),
        });
        Ok(on?.unwrap_or(false))
    }

    /// A whole number within `range`.
    pub fn number<T>(&self, setting: &Setting, range: std::ops::RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        self.parse(setting, |text| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                format!("{text:?} is not a whole number from {} to {}", range.start(), range.end())
            })
        })
    }

    /// In bytes, from 1 to `max`.
    pub fn size(&self, setting: &Setting, max: u64) -> Result<Option<u64>> {
        self.parse(setting, |text| match text.parse::<bytesize::ByteSize>() {
            Ok(size) if (1..=max).contains(&size.0) => Ok(size.0),
            Ok(_) => Err(format!("{text} is not between 1 byte and {}", bytesize::ByteSize(max))),
            Err(_) => Err(format!("{text:?} is not a size such as 128MiB or 1GB")),
        })
    }

    pub fn duration(&self, setting: &Setting) -> Result<Option<Duration>> {
        const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
        self.parse(setting, |text| match humantime::parse_duration(text) {
            Ok(duration) if duration <= TEN_YEARS => Ok(duration),
            Ok(_) => Err(format!("{text} is more than ten years")),
            Err(_) => Err(format!("{text:?} is not a duration such as 30s or 1h")),
        })
    }

    pub fn list(&self, setting: &Setting) -> Vec<String> {
        let values = self.find(setting).map(|(values, _)| values).unwrap_or_default();
        if setting.shape == Shape::Trailing {
            return values;
        }
        values.iter().flat_map(|value| split_at_commas(value)).map(str::to_owned).collect()
    }

    /// librdkafka's properties, weakest first.
    pub fn kafka_properties(&self) -> Result<Vec<(String, String)>> {
        let mut properties = commands::sources::kafka_defaults(self.command);
        if let Some(section) = self.section("kafka") {
            flatten("", section, &mut properties);
        }
        properties.extend(self.environment.iter().filter_map(|(name, value)| {
            let name = name.strip_prefix(KAFKA_VARIABLES)?.to_lowercase();
            Some((if name == "log_level" { name } else { name.replace('_', ".") }, value.clone()))
        }));
        for property in &self.given.kafka {
            let (name, value) = property.split_once('=').ok_or_else(|| Error::usage("-X takes key=value"))?;
            properties.push((name.to_owned(), value.to_owned()));
        }
        Ok(properties)
    }
}

/// Commas inside braces belong to a glob or a pattern.
fn split_at_commas(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth <= 0
    };
    text.split(is_separator).map(str::trim)
}

fn toml_text(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// TOML reads `security.protocol = …` as nested tables.
fn flatten(path: &str, table: &toml::Table, properties: &mut Vec<(String, String)>) {
    for (name, value) in table {
        match value.as_table() {
            Some(inner) => flatten(&format!("{path}{name}."), inner, properties),
            None => properties.push((format!("{path}{name}"), toml_text(value))),
        }
    }
}
