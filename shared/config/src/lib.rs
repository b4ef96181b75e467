//! Each setting, declared once for flag, environment and TOML; builds the engine's options.

pub mod commands;
pub mod common;

mod file;
mod flags;
mod setting;
mod settings;
#[cfg(test)]
mod tests;

pub use flags::{command_line, given_flags};
pub use setting::{Command, Setting};
pub use settings::{Environment, Given, Settings};
