//! What a roll job is told, checked before it starts.

use std::{path::PathBuf, str::FromStr, time::Duration};

use millrace_codec::{Codec, Compression};
use millrace_template::{Calendar, Purpose, Template, TimeFormat};
use serde::{Deserialize, Serialize};

use crate::{Error, Location, Result};

#[derive(Clone, Debug)]
pub struct Options {
    pub topics: Topics,
    pub layout: Layout,
    /// The folder for state; by default the one in the destination's bucket.
    pub state: Option<Location>,
    /// Sets this archive apart from the topic's others; by default the topic's name.
    pub name: Option<String>,
    pub redirect: bool,
    pub from: Start,
    pub worker: Worker,
    /// Without one, a roll is always due.
    pub interval: Option<Duration>,
    pub flush: bool,
    pub follow: bool,
    pub grace: Duration,
    pub max_size: u64,
    pub buffer_dir: PathBuf,
    pub buffer_memory: usize,
    pub max_open_files: usize,
    pub uploads: usize,
}

impl Options {
    pub fn new(topics: Topics, layout: Layout) -> Options {
        Options {
            topics,
            layout,
            state: None,
            name: None,
            redirect: false,
            from: Start::Earliest,
            worker: Worker::ONLY,
            interval: None,
            flush: false,
            follow: false,
            grace: Duration::from_secs(5 * 60),
            max_size: 128 << 20,
            buffer_dir: std::env::temp_dir(),
            buffer_memory: 16 << 20,
            max_open_files: 20_000,
            uploads: 16,
        }
    }

    /// Refuses settings that are wrong, or that do not go together.
    pub fn check(&self) -> Result<Recipe> {
        let recipe = self.layout.check()?;
        let several = !matches!(&self.topics, Topics::List(names) if names.len() == 1);
        let is_name = |name: &String| name.len() <= 200 && is_topic_name(name);
        let fault = if several && !recipe.template.separates_topics() {
            "with several topics, --to needs a folder %{@topic} above its time folders"
        } else if several && self.layout.table.is_some() {
            "--table takes one topic: run a job for each"
        } else if !self.name.iter().all(is_name) {
            "--name has up to 200 letters, digits, dots, hyphens and underscores"
        } else {
            return Ok(recipe);
        };
        Err(Error::usage(fault))
    }
}

/// All that decides which object a record goes to, and as what bytes. The state keeps a copy, from which
/// a repair can make an object again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub to: String,
    pub time_zone: String,
    pub round: Option<Duration>,
    pub time_field: Option<String>,
    pub time_format: Option<String>,
    pub format: Format,
    pub codec: Codec,
    pub level: Option<i32>,
    /// `database.table`
    pub table: Option<String>,
}

/// A [`Layout`] that has been checked.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub layout: Layout,
    pub template: Template,
    pub time_format: TimeFormat,
    pub compression: Compression,
}

impl Layout {
    pub fn new(to: impl Into<String>) -> Layout {
        Layout {
            to: to.into(),
            time_zone: "UTC".into(),
            round: None,
            time_field: None,
            time_format: None,
            format: Format::Lines,
            codec: Codec::Gzip,
            level: None,
            table: None,
        }
    }

    pub fn check(&self) -> Result<Recipe> {
        fn blame<E: std::fmt::Display>(setting: &str) -> impl Fn(E) -> Error {
            move |why| Error::usage(format!("--{setting}: {why}"))
        }
        let mut calendar = Calendar::new(&self.time_zone).map_err(blame("time-zone"))?;
        if let Some(step) = self.round {
            calendar = calendar.rounded(step).map_err(blame("round"))?;
        }
        let layout = Layout { time_zone: calendar.zone_name().into(), ..self.clone() };
        let template = Template::parse(&self.to, Purpose::Records, calendar).map_err(blame("to"))?;
        if let Some(ending) = template.codec_extension().filter(|&ending| ending != self.codec.extension()) {
            return Err(blame("to")(format!(
                "the name ends in {ending}, from which readers take the codec, but --codec is {}",
                self.codec
            )));
        }
        if self.time_format.is_some() && self.time_field.is_none() {
            return Err(Error::usage("--time-format needs --time-field"));
        }
        if let Some(table) = &self.table {
            super::table::check_layout(table, &template).map_err(blame("table"))?;
        }
        let time_format =
            self.time_format.as_deref().unwrap_or("auto").parse().map_err(blame("time-format"))?;
        let compression = self.codec.at_level(self.level).map_err(blame("level"))?;
        Ok(Recipe { layout, template, time_format, compression })
    }

    /// The settings that say which times a folder holds, as they are typed.
    pub fn destination(&self) -> String {
        let round = self.round.map(|step| format!(" --round {}s", step.as_secs())).unwrap_or_default();
        format!("--to '{}' --time-zone {}{round}", self.to, self.time_zone)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Lines,
    Envelope,
}

impl FromStr for Format {
    type Err = String;

    fn from_str(name: &str) -> Result<Format, String> {
        match name.to_ascii_lowercase().as_str() {
            "lines" => Ok(Format::Lines),
            "envelope" => Ok(Format::Envelope),
            _ => Err(format!("roll writes lines or envelope, not {name:?}")),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Topics {
    List(Vec<String>),
    Pattern(regex_lite::Regex),
}

impl FromStr for Topics {
    type Err = String;

    fn from_str(text: &str) -> Result<Topics, String> {
        if text.starts_with('^') {
            let pattern = regex_lite::Regex::new(text);
            return pattern.map(Topics::Pattern).map_err(|why| format!("{text:?} is not a pattern: {why}"));
        }
        let mut names: Vec<String> = text.split(',').map(|name| name.trim().to_owned()).collect();
        names.sort();
        names.dedup();
        match names.iter().find(|name| !is_topic_name(name)) {
            Some(name) => Err(format!("{name:?} is not a topic's name; a pattern begins with ^")),
            None => Ok(Topics::List(names)),
        }
    }
}

fn is_topic_name(name: &str) -> bool {
    !["", ".", ".."].contains(&name)
        && name.len() < 250
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

/// Where reading begins when the state does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    /// Epoch milliseconds.
    Time(i64),
}

impl Start {
    /// A time without an offset is in this zone.
    pub fn parse(text: &str, time_zone: &str) -> Result<Start> {
        let calendar = Calendar::new(time_zone).map_err(|why| Error::usage(format!("--time-zone: {why}")))?;
        match text.to_ascii_lowercase().as_str() {
            "earliest" => Ok(Start::Earliest),
            "latest" => Ok(Start::Latest),
            _ => TimeFormat::Auto.read(text.as_bytes(), &calendar).map(Start::Time).ok_or_else(|| {
                Error::usage(format!(
                    "--from is earliest, latest or a time such as 2027-01-02T09:00:00Z, not {text:?}"
                ))
            }),
        }
    }
}

/// One of several runs that share a topic's partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Worker {
    index: u32,
    count: u32,
}

impl Worker {
    pub const ONLY: Worker = Worker { index: 0, count: 1 };

    pub fn share(self, partitions: i32) -> Vec<i32> {
        (0..partitions).filter(|&partition| partition as u32 % self.count == self.index).collect()
    }
}

impl FromStr for Worker {
    type Err = String;

    fn from_str(text: &str) -> Result<Worker, String> {
        match text.split_once('/').map(|(number, count)| (number.parse::<u32>(), count.parse())) {
            Some((Ok(number), Ok(count))) if (1..=count).contains(&number) => {
                Ok(Worker { index: number - 1, count })
            }
            _ => Err(format!("a worker is i/N, with i from 1 to N, as in 2/4; not {text:?}")),
        }
    }
}
