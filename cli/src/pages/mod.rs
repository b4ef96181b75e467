//! The reports of `status`, `doctor` and `repair`, for a person.

mod doctor;
mod repair;
mod status;

use millrace_engine::Report;
use serde::de::DeserializeOwned;

use crate::{advice::Flags, output::printable};

/// None for the commands that have no page of their own.
pub fn render(command: &str, report: &Report, typed: &Flags) -> Option<String> {
    let mut page = Page::default();
    match command {
        "status" => detail(report, "status").iter().for_each(|overview| status::write(&mut page, overview)),
        "doctor" => doctor::write(&mut page, &detail::<Vec<_>>(report, "checks").unwrap_or_default()),
        "repair" => repair::write(&mut page, report, &typed.0),
        _ => return None,
    }
    Some(typed.add_to(&page.0))
}

fn detail<T: DeserializeOwned>(report: &Report, name: &str) -> Option<T> {
    serde_json::from_value(report.details.get(name)?.clone()).ok()
}

#[derive(Default)]
struct Page(String);

impl Page {
    const WIDTH: usize = 100;

    /// Kept whole, so that it can be copied.
    fn line(&mut self, indent: usize, text: impl AsRef<str>) {
        self.0 += &format!("{:indent$}{}\n", "", printable(text.as_ref()));
    }

    /// Wrapped at spaces, except within a command in backquotes.
    fn prose(&mut self, indent: usize, text: &str) {
        for paragraph in text.lines() {
            let (mut line, mut in_command) = (String::new(), false);
            let is_break = |character| {
                in_command ^= character == '`';
                character == ' ' && !in_command
            };
            for word in paragraph.split_inclusive(is_break) {
                if !line.is_empty() && indent + line.len() + word.len() > Page::WIDTH {
                    self.line(indent, std::mem::take(&mut line).trim_end());
                }
                line += word;
            }
            self.line(indent, line);
        }
    }

    fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }
}
