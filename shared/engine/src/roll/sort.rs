//! Giving each record its path and its line: the work that is done once for every record.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use millrace_codec::{Entry, FieldPath, Record, envelope, json};
use millrace_template::{Extension, Field, Id, Route, Router, Values};

use super::{Format, Options, Recipe, buffer::Buffer};
use crate::{Context, Location, SetAside, log::Fetched, stored};

pub const DEAD_LETTERS: &str = "_dead-letters/";
/// The buffer's output for dead letters. The routes' follow it.
const DEAD: usize = 0;
const MAX_REPORTED: usize = 100;

/// Why sorting stopped inside a batch.
pub enum Pause {
    /// The buffer has work to do for this output.
    Tend(usize),
    /// The next record needs one path too many.
    TooManyPaths,
}

/// A header, or else a JSON field.
struct Named {
    header: Box<[u8]>,
    field: FieldPath,
}

impl Named {
    fn new(name: &str) -> Named {
        Named { header: name.as_bytes().into(), field: FieldPath::new(name) }
    }

    /// Of a repeated header the last counts, as in Kafka's own client.
    #[inline]
    fn read<T>(&self, record: Record, with: impl FnOnce(Option<&[u8]>) -> T) -> T {
        if let Some((_, Some(value))) = record.headers().rfind(|(name, _)| **name == *self.header) {
            return with(Some(value));
        }
        let field = record.value().and_then(|value| self.field.find(value));
        with(field.as_ref().and_then(|field| field.text()))
    }
}

enum Source {
    Named(Named),
    Topic,
    Partition,
    Key,
}

/// The records of one commit.
pub struct Load<'a> {
    pub recipe: &'a Recipe,
    pub buffer: Buffer<'a>,
    /// The offsets that have been sorted.
    pub ranges: BTreeMap<i32, Range<i64>>,
    pub max_paths: usize,
    pub tombstones: u64,
    /// The first of the dead letters.
    pub set_aside: Vec<SetAside>,
    topic: &'a str,
    router: Router,
    sources: Vec<Source>,
    values: Values,
    time_field: Option<Named>,
    /// For a redo: the digests of the routes to keep, and for each output whether it is one of them.
    only: Option<(BTreeSet<String>, Vec<bool>)>,
}

impl<'a> Load<'a> {
    pub fn new(context: &'a Context, options: &'a Options, recipe: &'a Recipe, topic: &'a str) -> Load<'a> {
        let sources = recipe.template.fields().iter().map(|field| match field {
            Field::Named(name) => Source::Named(Named::new(name)),
            Field::Topic => Source::Topic,
            Field::Partition => Source::Partition,
            Field::Key => Source::Key,
            Field::Dir => unreachable!("roll's templates are parsed without it"),
        });
        Load {
            recipe,
            buffer: Buffer::new(context, options, recipe.compression),
            ranges: BTreeMap::new(),
            max_paths: options.max_open_files,
            tombstones: 0,
            set_aside: Vec::new(),
            topic,
            router: Router::new(recipe.template.clone()),
            sources: sources.collect(),
            values: Values::default(),
            time_field: recipe.layout.time_field.as_deref().map(Named::new),
            only: None,
        }
    }

    /// Drops all records but those of the routes with these digests.
    pub fn only(self, routes: BTreeSet<String>) -> Load<'a> {
        Load { only: Some((routes, Vec::new())), ..self }
    }

    pub fn paths(&self) -> usize {
        self.router.routes().len()
    }

    /// Sorts the batch's records from `next` on, and leaves `next` at the first that is not taken.
    pub fn sort(&mut self, fetched: &Fetched, next: &mut usize) -> Option<Pause> {
        let (topic, format) = (self.topic, self.recipe.layout.format);
        let partition = fetched.partition.to_string();
        while *next < fetched.batch.len() {
            let record = fetched.batch.record(*next);
            if format == Format::Lines && record.value().is_none() {
                self.tombstones += 1;
                *next += 1;
                continue;
            }
            let routed = self.route(record, &partition);
            let (output, time) = routed.as_ref().map_or((DEAD, 0), |&(route, time)| (route + 1, time));
            if output > self.max_paths {
                return Some(Pause::TooManyPaths);
            }
            *next += 1;
            if self.only.is_some() && !self.is_wanted(output) {
                continue;
            }
            let needs_tending = self.buffer.push(output, time, |text| match (&routed, format) {
                (Err(reason), _) => envelope::write_with_reason(text, topic, record, reason),
                (_, Format::Envelope) => envelope::write(text, topic, record),
                (_, Format::Lines) => write_line(text, record.value().unwrap_or_default()),
            });
            if let Err(reason) = routed
                && self.set_aside.len() < MAX_REPORTED
            {
                let source = format!("{topic}, partition {partition}, offset {}", record.entry.number);
                self.set_aside.push(SetAside { source, record: None, reason });
            }
            if needs_tending {
                return Some(Pause::Tend(output));
            }
        }
        None
    }

    pub fn holds_dead_letters(&self, output: usize) -> bool {
        output == DEAD
    }

    pub fn location(&self, output: usize, first_time: i64, id: Id) -> Location {
        let (template, codec) = (&self.recipe.template, self.recipe.layout.codec.extension());
        let format = match self.recipe.layout.format {
            _ if template.names_files() => "",
            Format::Lines => ".log",
            Format::Envelope => ".jsonl",
        };
        let key = match self.route_of(output) {
            Some(route) => template.key(route, first_time, id, Extension { format, codec }),
            None => format!("{}{DEAD_LETTERS}{id}.jsonl{codec}", template.prefix()),
        };
        Location::new(template.bucket(), key)
    }

    /// The URL of the folder whose marker covers this output, and its window's end.
    pub fn time_folder(&self, output: usize) -> Option<(String, i64)> {
        let (folder, window) = self.route_of(output)?.time_folder()?;
        Some((Location::new(self.recipe.template.bucket(), folder).to_string(), window.end))
    }

    /// The same for the same route in any run, unlike the output's index.
    pub fn route_digest(&self, output: usize) -> String {
        let key =
            self.route_of(output).map(|route| self.recipe.template.key(route, 0, "/", Extension::default()));
        hex::encode(&stored::digest(&[&key.unwrap_or_default()])[..12])
    }

    fn route_of(&self, output: usize) -> Option<&Route> {
        self.router.routes().get(output.checked_sub(1)?)
    }

    fn is_wanted(&mut self, output: usize) -> bool {
        let Some((routes, mut wanted)) = self.only.take() else { return true };
        wanted.extend((wanted.len()..=output).map(|new| routes.contains(&self.route_digest(new))));
        self.only.insert((routes, wanted)).1[output]
    }

    /// The record's route and time, or why it has none.
    #[inline]
    fn route(&mut self, record: Record, partition: &str) -> Result<(usize, i64), String> {
        let time = match self.time_of(record) {
            Ok(time) => time,
            Err(_) if !self.recipe.template.uses_time() => 0,
            Err(lack) => {
                let field = self.recipe.layout.time_field.as_deref().unwrap_or("the record");
                return Err(format!("{field} {lack}"));
            }
        };
        self.values.clear();
        for source in &self.sources {
            match source {
                Source::Named(named) => {
                    named.read(record, |value| self.values.push(value.unwrap_or_default()))
                }
                Source::Topic => self.values.push(self.topic.as_bytes()),
                Source::Partition => self.values.push(partition.as_bytes()),
                Source::Key => self.values.push(record.key().unwrap_or_default()),
            }
        }
        self.router.route(time, &mut self.values).map(|route| (route, time)).map_err(|why| why.to_string())
    }

    #[inline]
    fn time_of(&self, record: Record) -> Result<i64, &'static str> {
        let Some(field) = &self.time_field else {
            return Some(record.entry.timestamp)
                .filter(|&time| time != Entry::NO_TIMESTAMP)
                .ok_or("has no timestamp");
        };
        field.read(record, |text| {
            let time =
                self.recipe.time_format.read(text.ok_or("is missing")?, self.recipe.template.calendar());
            time.ok_or("does not read as a time: see --time-format")
        })
    }
}

#[inline]
fn write_line(text: &mut Vec<u8>, value: &[u8]) {
    let line = value.strip_suffix(b"\n").unwrap_or(value);
    text.reserve(line.len() + 1);
    // A carriage return ends a line for Hadoop's readers too. One at the very end is part of a CRLF.
    let spans_lines = memchr::memchr2(b'\n', b'\r', line.strip_suffix(b"\r").unwrap_or(line)).is_some();
    if !(spans_lines && json::onto_one_line(line, text)) {
        text.extend_from_slice(line);
    }
    text.push(b'\n');
}
