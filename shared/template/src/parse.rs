//! A template's text into its parts, or a refusal with the place marked.

use std::mem;
use std::ops::Range;

use crate::escape::Escape;
use crate::{Invalid, host};

/// What a template names, which decides the fields that it may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// roll's objects: any field but `%{@dir}`.
    Records,
    /// Bundles. The one field is `%{@dir}`, which ends the folder unless the template places it.
    Bundles,
    /// split's pieces: no fields.
    Pieces,
}

/// A value that the caller supplies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// The Kafka header of this name, or else the JSON field.
    Named(String),
    Topic,
    Partition,
    Key,
    /// A path of any depth, perhaps empty, taken from an existing key.
    Dir,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// Never empty, and without a `/`.
    Text(String),
    Time(Escape),
    /// An index into the template's fields.
    Field(usize),
    Host(String),
    Id,
}

pub(crate) type Segment = Vec<Part>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Parsed {
    pub bucket: String,
    pub folders: Vec<Segment>,
    pub name: Segment,
    pub fields: Vec<Field>,
}

pub(crate) fn parse(text: &str, purpose: Purpose) -> Result<Parsed, Invalid> {
    let mut parser = Parser { text, purpose, parsed: Parsed::default(), segment_start: 0, id_at: None };
    let mut at = parser.bucket()?;
    parser.segment_start = at;
    while let Some(character) = text[at..].chars().next() {
        let end = at + character.len_utf8();
        at = match character {
            '%' => parser.escape(at)?,
            '/' => parser.end_folder(at).map(|()| end)?,
            _ if character.is_control() => {
                return Err(parser.refuse(at..end, "a key holds no control character"));
            }
            _ => {
                push_text(&mut parser.parsed.name, &text[at..end]);
                end
            }
        };
    }
    parser.finish()
}

pub(crate) fn push_text(segment: &mut Segment, text: &str) {
    match segment.last_mut() {
        Some(Part::Text(last)) => last.push_str(text),
        _ => segment.push(Part::Text(text.into())),
    }
}

struct Parser<'a> {
    text: &'a str,
    purpose: Purpose,
    /// Its `name` is the segment being read.
    parsed: Parsed,
    segment_start: usize,
    id_at: Option<Range<usize>>,
}

impl Parser<'_> {
    fn refuse(&self, place: Range<usize>, why: &str) -> Invalid {
        let shown = self.text.replace(char::is_control, "?");
        let indent = " ".repeat(self.text[..place.start].chars().count());
        let marks = "^".repeat(self.text[place].chars().count().max(1));
        Invalid(format!("bad template: {why}\n  {shown}\n  {indent}{marks}"))
    }

    /// Returns where the key begins.
    fn bucket(&mut self) -> Result<usize, Invalid> {
        let scheme = ["s3://", "s3a://", "s3n://"].into_iter().find(|scheme| {
            self.text.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme))
        });
        let start = scheme.ok_or_else(|| self.refuse(0..0, "it begins with s3:// and a bucket"))?.len();
        let end = self.text[start..].find('/').map_or(self.text.len(), |slash| start + slash);
        let bucket = &self.text[start..end];
        if bucket.is_empty()
            || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        {
            return Err(self.refuse(start..end, "a bucket's name goes here, with no escape in it"));
        }
        self.parsed.bucket = bucket.into();
        Ok(end)
    }

    /// Reads the escape at `start`, and returns its end.
    fn escape(&mut self, start: usize) -> Result<usize, Invalid> {
        let Some(letter) = self.text[start + 1..].chars().next() else {
            return Err(self.refuse(start..start + 1, "write %% for a percent sign"));
        };
        let after = start + 1 + letter.len_utf8();
        match letter {
            '{' | '[' => {
                let closer = if letter == '{' { '}' } else { ']' };
                let Some(length) = self.text[after..].find(closer) else {
                    return Err(self.refuse(start..self.text.len(), &format!("this has no closing {closer}")));
                };
                let (name, place) = (&self.text[after..after + length], start..after + length + 1);
                let part = if letter == '{' { self.field(name, &place) } else { host_part(name) };
                let part = part.map_err(|why| self.refuse(place.clone(), why))?;
                self.parsed.name.push(part);
                return Ok(place.end);
            }
            '%' => push_text(&mut self.parsed.name, "%"),
            'D' => self.spell_out("m/d/y", start)?,
            'c' => self.spell_out("a b e H:M:S Y", start)?,
            _ => {
                let why = "no such escape; the usual ones are %Y %m %d %H %M %S and %{field}, and %% is a percent sign";
                let escape = Escape::new(letter).ok_or_else(|| self.refuse(start..after, why))?;
                self.parsed.name.push(Part::Time(escape));
            }
        }
        Ok(after)
    }

    fn spell_out(&mut self, letters: &str, at: usize) -> Result<(), Invalid> {
        for letter in letters.chars() {
            match Escape::new(letter) {
                Some(escape) => self.parsed.name.push(Part::Time(escape)),
                None if letter == '/' => self.end_folder(at)?,
                None => push_text(&mut self.parsed.name, letter.encode_utf8(&mut [0; 4])),
            }
        }
        Ok(())
    }

    fn field(&mut self, name: &str, place: &Range<usize>) -> Result<Part, &'static str> {
        let is_odd = |character: char| character.is_control() || "%{".contains(character);
        let field = match name {
            "@id" => {
                self.id_at = Some(place.clone());
                return Ok(Part::Id);
            }
            "@topic" => Field::Topic,
            "@partition" => Field::Partition,
            "@key" => Field::Key,
            "@dir" => Field::Dir,
            // Logstash's own two fields are the only ones that go by such names.
            _ if name.starts_with('@') && !["@timestamp", "@version"].contains(&name) => {
                return Err("the built-in fields are @topic, @partition, @key, @id and, for bundle, @dir");
            }
            _ if name.is_empty() || name.trim() != name || name.contains(is_odd) => {
                return Err("a header's or a JSON field's name goes between the braces, as in %{user.id}");
            }
            _ => Field::Named(name.into()),
        };
        let is_whole_folder = self.parsed.name.is_empty() && self.text[place.end..].starts_with('/');
        match (self.purpose, &field) {
            (Purpose::Bundles, Field::Dir) if is_whole_folder => {}
            (Purpose::Bundles, Field::Dir) => return Err("%{@dir} stands alone between two slashes"),
            (_, Field::Dir) => return Err("only bundle has %{@dir}"),
            (Purpose::Records, _) => {}
            _ => return Err("only roll can name an object by a record's field"),
        }
        Ok(Part::Field(self.index_of(field)))
    }

    fn index_of(&mut self, field: Field) -> usize {
        let fields = &mut self.parsed.fields;
        fields.iter().position(|known| *known == field).unwrap_or_else(|| {
            fields.push(field);
            fields.len() - 1
        })
    }

    fn end_folder(&mut self, slash: usize) -> Result<(), Invalid> {
        if let Some(place) = self.id_at.clone() {
            return Err(self.refuse(place, "%{@id} belongs in the file name"));
        }
        let place = mem::replace(&mut self.segment_start, slash + 1).min(slash)..slash;
        match mem::take(&mut self.parsed.name) {
            segment if segment.is_empty() => {}
            segment if matches!(&segment[..], [Part::Text(text)] if [".", ".."].contains(&text.trim())) => {
                return Err(self.refuse(place, "a key has no . or .. folders"));
            }
            segment => self.parsed.folders.push(segment),
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Parsed, Invalid> {
        // A name that is all extension, such as `.json`, has the id put before it.
        let is_hidden = match &self.parsed.name[..] {
            [Part::Text(text)] if text.starts_with('.') && text.len() > 1 && !text.contains("..") => false,
            [Part::Text(text), ..] => text.starts_with(['_', '.']),
            _ => false,
        };
        if is_hidden {
            let why = "Hive, Spark and Athena skip a file whose name begins with _ or .";
            return Err(self.refuse(self.segment_start..self.segment_start + 1, why));
        }
        if self.purpose == Purpose::Bundles && self.parsed.fields.is_empty() {
            let dir = Part::Field(self.index_of(Field::Dir));
            self.parsed.folders.push(vec![dir]);
        }
        Ok(self.parsed)
    }
}

fn host_part(name: &str) -> Result<Part, &'static str> {
    let value = match name.to_ascii_lowercase().as_str() {
        "localhost" => host::name(),
        "ip" => host::address(),
        "fqdn" => host::canonical_name(),
        _ => return Err("the escapes for this machine are %[localhost], %[ip] and %[fqdn]"),
    };
    value.map(Part::Host).ok_or("this machine's name does not resolve")
}
