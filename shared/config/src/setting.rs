//! How a setting and a command are declared.

use millrace_engine::{Job, Result};

use crate::{Settings, common};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Switch,
    One,
    /// Repeated, or separated by commas.
    List,
    /// The argument without a flag.
    Positional,
    /// The words after `--`.
    Trailing,
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub placeholder: &'static str,
    pub help: &'static str,
    pub default: Option<&'static str>,
    pub(crate) shape: Shape,
}

impl Setting {
    pub const fn value(name: &'static str, placeholder: &'static str, help: &'static str) -> Setting {
        Setting { name, placeholder, help, default: None, shape: Shape::One }
    }

    pub const fn switch(name: &'static str, help: &'static str) -> Setting {
        Setting { shape: Shape::Switch, ..Setting::value(name, "", help) }
    }

    pub const fn list(name: &'static str, placeholder: &'static str, help: &'static str) -> Setting {
        Setting { shape: Shape::List, ..Setting::value(name, placeholder, help) }
    }

    pub const fn positional(name: &'static str, placeholder: &'static str, help: &'static str) -> Setting {
        Setting { shape: Shape::Positional, ..Setting::value(name, placeholder, help) }
    }

    pub const fn source(help: &'static str) -> Setting {
        Setting::positional("source", "SOURCE", help)
    }

    pub const fn trailing(name: &'static str, placeholder: &'static str, help: &'static str) -> Setting {
        Setting { shape: Shape::Trailing, ..Setting::value(name, placeholder, help) }
    }

    pub const fn default(self, default: &'static str) -> Setting {
        Setting { default: Some(default), ..self }
    }

    /// The same setting, explained for another command.
    pub const fn help(self, help: &'static str) -> Setting {
        Setting { help, ..self }
    }

    /// Common settings have no command in their name.
    pub fn is_common(&self) -> bool {
        common::ALL.iter().any(|common| common.name == self.name)
    }

    /// As it is written on the command line.
    pub fn flag(&self) -> String {
        match self.shape {
            Shape::Positional | Shape::Trailing => self.placeholder.to_owned(),
            _ => format!("--{}", self.name),
        }
    }

    pub fn variable(&self, command: &str) -> String {
        let path = if self.is_common() { self.name.to_owned() } else { format!("{command}_{}", self.name) };
        format!("MILLRACE_{path}").replace('-', "_").to_uppercase()
    }
}

pub struct Command {
    pub name: &'static str,
    pub about: &'static str,
    pub examples: &'static [&'static str],
    /// In groups, so that commands can share some. [`common::ALWAYS`] comes on top.
    pub settings: &'static [&'static [Setting]],
    /// None for what only the command line can do.
    pub job: Option<fn(&Settings) -> Result<Job>>,
}

impl Command {
    pub fn own_settings(&self) -> impl Iterator<Item = &'static Setting> {
        self.settings.iter().copied().flatten()
    }

    pub fn all_settings(&self) -> impl Iterator<Item = &'static Setting> {
        self.own_settings().chain(common::ALWAYS)
    }
}
