//! A checked template, and the keys that come of it.

use std::fmt;
use std::ops::Range;

use crate::calendar::{Reading, USABLE_TIMES, Unit};
use crate::escape::Escape;
use crate::parse::{Parsed, Part, Segment, parse};
use crate::{Calendar, Field, Id, Invalid, Purpose, Window, hive};

const MAX_KEY: usize = 1024;
/// S3 has no such limit, but MinIO has, and so has any disk that the objects are copied to.
const MAX_SEGMENT: usize = 255;
/// The room that a name leaves for an [`Extension`].
const EXTENSION_ROOM: usize = 24;
/// The endings from which readers take a file's codec.
const CODEC_ENDINGS: [&str; 7] = [".gz", ".zst", ".bz2", ".snappy", ".lz4", ".lzo", ".deflate"];

/// Why a record has no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unroutable {
    #[error("the time is outside the years 1000 to 9000")]
    Time,
    #[error("the key would be longer than {MAX_KEY} bytes, or one of its names longer than {MAX_SEGMENT}")]
    TooLong,
}

/// What a name ends with. Each part has its dot, or is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extension<'a> {
    /// Added unless the template's file name has an extension of its own.
    pub format: &'a str,
    /// Added unless the name already ends with it.
    pub codec: &'a str,
}

/// A template with its folder and fields filled in: what the records of one object share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The key up to and including its last `/`.
    pub folder: String,
    /// The file name's texts and values, to go between its time escapes and ids.
    pub(crate) name: Vec<String>,
    window: Option<(usize, Window)>,
}

impl Route {
    /// The deepest folder that has a time escape, and its window, if [`Template::has_windows`].
    pub fn time_folder(&self) -> Option<(&str, Window)> {
        self.window.map(|(length, window)| (&self.folder[..length], window))
    }
}

#[derive(Clone, Debug)]
pub struct Template {
    text: String,
    parsed: Parsed,
    calendar: Calendar,
    prefix: String,
    folder_escapes: Vec<Escape>,
    /// The number of folders down to the last that has a time escape.
    time_depth: usize,
    names_files: bool,
    has_extension: bool,
}

impl Template {
    /// `text` is a whole URL: `s3://bucket/…`.
    pub fn parse(text: &str, purpose: Purpose, calendar: Calendar) -> Result<Template, Invalid> {
        let mut parsed = parse(text, purpose)?;
        let names_files = !parsed.name.is_empty();
        let has_extension = place_id(&mut parsed.name);
        let prefix = parsed.folders.iter().map_while(|folder| match &folder[..] {
            [Part::Text(text)] => Some(format!("{text}/")),
            _ => None,
        });
        let template = Template {
            text: text.into(),
            prefix: prefix.collect(),
            folder_escapes: parsed.folders.iter().flat_map(escapes).collect(),
            time_depth: parsed
                .folders
                .iter()
                .rposition(|folder| escapes(folder).count() > 0)
                .map_or(0, |at| at + 1),
            parsed,
            calendar,
            names_files,
            has_extension,
        };
        // A Wednesday in September has the longest names.
        match template.route(1_790_121_600_000, &[]) {
            Ok(_) => Ok(template),
            Err(why) => Err(Invalid(format!("bad template: {why}\n  {text}"))),
        }
    }

    pub fn bucket(&self) -> &str {
        &self.parsed.bucket
    }

    /// The folders before the first escape, each with its `/`. Every key begins with them.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn calendar(&self) -> &Calendar {
        &self.calendar
    }

    /// The values to supply, in this order.
    pub fn fields(&self) -> &[Field] {
        &self.parsed.fields
    }

    /// False if the template ends in `/`.
    pub fn names_files(&self) -> bool {
        self.names_files
    }

    /// The codec's extension, such as `.gz`, if the template's file name ends with one.
    pub fn codec_extension(&self) -> Option<&'static str> {
        let Some(Part::Text(last)) = self.parsed.name.last() else { return None };
        CODEC_ENDINGS.into_iter().find(|ending| last.ends_with(ending))
    }

    /// Whether any time escape is there, in a folder or in the file name.
    pub fn uses_time(&self) -> bool {
        self.time_depth > 0 || escapes(&self.parsed.name).count() > 0
    }

    /// Whether each time folder covers one period that ends. `%Y/%m/%d/` does; `%H/` alone does not.
    pub fn has_windows(&self) -> bool {
        Escape::name_one_period(&self.folder_escapes)
    }

    /// Whether two topics can never share a time folder, or a folder if there is no time in any.
    pub fn separates_topics(&self) -> bool {
        let depth = if self.time_depth > 0 { self.time_depth } else { self.parsed.folders.len() };
        self.parsed.folders[..depth].iter().flatten().any(|part| self.is_field(part, &Field::Topic))
    }

    /// The names, in lower case, of the folders of the form `name=…`.
    pub fn partition_names(&self) -> Vec<String> {
        self.parsed.folders.iter().filter_map(partition_name).map(str::to_lowercase).collect()
    }

    /// Whether, for one topic, a folder of another form varies above one of the form `name=…`.
    pub fn varies_above_partitions(&self) -> bool {
        let folders = self.parsed.folders.iter().rev().skip_while(|folder| partition_name(folder).is_none());
        let mut others = folders.filter(|folder| partition_name(folder).is_none()).flatten();
        others.any(|part| !matches!(part, Part::Text(_)) && !self.is_field(part, &Field::Topic))
    }

    /// `values` go with [`Template::fields`]. One that is empty, or absent, is a missing value.
    pub fn route(&self, time: i64, values: &[&[u8]]) -> Result<Route, Unroutable> {
        if self.uses_time() && !USABLE_TIMES.contains(&time) {
            return Err(Unroutable::Time);
        }
        if values.iter().any(|value| value.len() > MAX_KEY) {
            return Err(Unroutable::TooLong);
        }
        let reading = self.read(time);
        let (timed, below) = self.parsed.folders.split_at(self.time_depth);
        let mut folder = String::new();
        self.write_folders(timed, &reading, values, &mut folder);
        let window = self.window(time).map(|window| (folder.len(), window));
        self.write_folders(below, &reading, values, &mut folder);

        let (name, longest_name) = self.fill_name(&reading, values);
        let longest_folder = folder.split('/').map(str::len).max().unwrap_or(0);
        if folder.len() + longest_name > MAX_KEY || longest_folder.max(longest_name) > MAX_SEGMENT {
            return Err(Unroutable::TooLong);
        }
        Ok(Route { folder, name, window })
    }

    /// `time` is for the file name's escapes.
    pub fn key(&self, route: &Route, time: i64, id: impl fmt::Display, extension: Extension) -> String {
        let reading = self.read(time);
        let mut key = route.folder.clone();
        let mut texts = route.name.iter().map(String::as_str);
        for part in &self.parsed.name {
            match part {
                Part::Time(escape) => {
                    key.extend(texts.next());
                    escape.write(&reading, &mut key);
                }
                Part::Id => key.extend([texts.next().unwrap_or_default(), &id.to_string()]),
                _ => {}
            }
        }
        key.extend(texts);
        if !self.has_extension {
            key.push_str(extension.format);
        }
        if !key.ends_with(extension.codec) {
            key.push_str(extension.codec);
        }
        key
    }

    /// The window of the time folder in which this time belongs, if [`Template::has_windows`].
    pub fn window(&self, time: i64) -> Option<Window> {
        let unit = self.unit().filter(|_| self.has_windows() && USABLE_TIMES.contains(&time))?;
        let label = |time: i64| {
            let (reading, mut label) = (self.read(time), String::new());
            self.folder_escapes.iter().for_each(|escape| escape.write(&reading, &mut label));
            label
        };
        let mut stretches = self.calendar.stretches(time, unit);
        if stretches.len() > 1 {
            // `%z` and `%s` tell apart the two passes through an hour that is repeated.
            let own = label(time);
            stretches.retain(|stretch| label(stretch.start) == own);
        }
        Some(Window { start: stretches.first()?.start, end: stretches.last()?.end })
    }

    /// The windows that end after `time`, each once, in the order of their ends.
    pub fn windows_after(&self, mut time: i64) -> impl Iterator<Item = Window> {
        std::iter::from_fn(move || {
            loop {
                let window = self.window(time)?;
                time = self.stretch(time).end;
                if time == window.end {
                    return Some(window);
                }
            }
        })
    }

    /// The time folder of a window, where it depends on nothing but the time and the topic.
    pub fn time_folder(&self, window: Window, topic: &str) -> Option<String> {
        let timed = &self.parsed.folders[..self.time_depth];
        let is_known =
            |part| matches!(part, &Part::Text(_) | &Part::Time(_)) || self.is_field(part, &Field::Topic);
        timed.iter().flatten().all(is_known).then(|| {
            let mut folder = String::new();
            let values = vec![topic.as_bytes(); self.fields().len()];
            self.write_folders(timed, &self.read(window.start), &values, &mut folder);
            folder
        })
    }

    /// Instants around `time` that have the same folder, or else the same lack of one.
    pub(crate) fn stretch(&self, time: i64) -> Range<i64> {
        match self.unit() {
            _ if !self.uses_time() => i64::MIN..i64::MAX,
            _ if !USABLE_TIMES.contains(&time) => time..time,
            None => USABLE_TIMES,
            Some(unit) => {
                let stretch = self.calendar.stretch(time, unit);
                stretch.start.max(USABLE_TIMES.start)..stretch.end.min(USABLE_TIMES.end)
            }
        }
    }

    fn unit(&self) -> Option<Unit> {
        self.folder_escapes.iter().map(|escape| escape.unit()).max()
    }

    fn read(&self, time: i64) -> Reading {
        self.calendar.read(time.clamp(USABLE_TIMES.start, USABLE_TIMES.end))
    }

    fn is_field(&self, part: &Part, field: &Field) -> bool {
        matches!(part, Part::Field(index) if self.parsed.fields[*index] == *field)
    }

    fn write_folders(&self, folders: &[Segment], time: &Reading, values: &[&[u8]], path: &mut String) {
        for folder in folders {
            if self.is_field(&folder[0], &Field::Dir) {
                write_dir(values.first().copied().unwrap_or_default(), path);
            } else {
                folder.iter().for_each(|part| write_part(part, time, values, path));
                path.push('/');
            }
        }
    }

    /// Returns the name cut at its time escapes and ids, and the longest that it can become.
    fn fill_name(&self, time: &Reading, values: &[&[u8]]) -> (Vec<String>, usize) {
        let (mut name, mut texts, mut taken, mut room) = (String::new(), Vec::new(), 0, EXTENSION_ROOM);
        for part in &self.parsed.name {
            room += match part {
                Part::Time(escape) => escape.width(),
                Part::Id => Id::WIDTH,
                _ => {
                    write_part(part, time, values, &mut name);
                    continue;
                }
            };
            texts.push(name[taken..].to_owned());
            // Holds the place, so that the next value is not escaped as the name's start.
            name.push('0');
            taken = name.len();
        }
        if matches!(self.parsed.name.last(), Some(Part::Field(_))) {
            hive::spoil_ending(&mut name, &CODEC_ENDINGS);
        }
        texts.push(name[taken..].to_owned());
        (texts, name.len() + room)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

fn escapes(segment: &Segment) -> impl Iterator<Item = Escape> {
    segment.iter().filter_map(|part| if let Part::Time(escape) = part { Some(*escape) } else { None })
}

fn partition_name(folder: &Segment) -> Option<&str> {
    let Part::Text(text) = folder.first()? else { return None };
    text.split_once('=').map(|(name, _)| name)
}

fn write_part(part: &Part, time: &Reading, values: &[&[u8]], path: &mut String) {
    match part {
        Part::Text(text) => path.push_str(text),
        Part::Time(escape) => escape.write(time, path),
        Part::Field(index) => hive::push_value(path, values.get(*index).copied().unwrap_or_default()),
        Part::Host(name) => hive::push_value(path, name.as_bytes()),
        Part::Id => {}
    }
}

/// The path comes from a key, so it is escaped already, if it ever was to be.
fn write_dir(dir: &[u8], path: &mut String) {
    for folder in String::from_utf8_lossy(dir).split('/').filter(|folder| !folder.is_empty()) {
        match folder.trim() {
            "." | ".." => hive::push_value(path, folder.as_bytes()),
            _ => path.push_str(folder),
        }
        path.push('/');
    }
}

/// Gives a name that lacks the id one, before its extension. Returns whether it has an extension.
fn place_id(name: &mut Segment) -> bool {
    let mut extension = String::new();
    let is_only_part = name.len() == 1;
    if let Some(Part::Text(last)) = name.last_mut() {
        let stem = CODEC_ENDINGS.iter().find_map(|ending| last.strip_suffix(ending)).unwrap_or(last);
        let start =
            if is_only_part && last.starts_with('.') { 0 } else { stem.rfind('.').unwrap_or(stem.len()) };
        extension = last.split_off(start);
        if last.is_empty() {
            name.pop();
        }
    }
    if !name.contains(&Part::Id) {
        let is_set_off = matches!(name.last(), Some(Part::Text(last)) if last.ends_with(['-', '_']));
        if !name.is_empty() && !is_set_off {
            name.push(Part::Text("-".into()));
        }
        name.push(Part::Id);
    }
    let has_extension = !extension.is_empty();
    name.extend(has_extension.then_some(Part::Text(extension)));
    has_extension
}
