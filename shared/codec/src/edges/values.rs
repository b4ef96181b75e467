//! Top-level JSON values: one a line, back to back, or pretty-printed.
//!
//! A line that is cut short may take the lines after it for its own rest, so a flaw can show long after
//! its record has ended. That record's end is then found from its lines, and reading goes back to there.

use serde::{Deserialize, Serialize};

use super::{Edge, Input};
use crate::{
    json::{Validator, Verdict, is_space, skip_space},
    sniff::BOM,
};

/// Reading goes back no further than this.
const MAX_BACKTRACK: u64 = 4 << 20;
/// How far past a value, or a line break, to look for what follows.
const PEEK: usize = 256;
const PEEK_VALUES: usize = 4;

/// Keeps going back linear: text that two values have failed in is read a line at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backtrack {
    until: u64,
    times: u8,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Between,
    Value,
    /// The value is whole, if what follows it makes sense.
    Ended,
    Flawed(&'static str),
}

/// Places are offsets in the object's text.
#[derive(Default)]
pub struct Values {
    pub backtrack: Backtrack,
    phase: Phase,
    validator: Validator,
    validated: u64,
    indent: usize,
    /// The value is a number or a literal, which does not show its own end.
    bare: bool,
    extent: Extent,
}

impl Values {
    pub fn new(backtrack: Backtrack) -> Values {
        Values { backtrack, ..Values::default() }
    }

    #[inline]
    pub fn next(&mut self, input: Input) -> Edge {
        let local = |place: u64| (place - input.offset) as usize;
        if let Phase::Between = self.phase
            && let Some(edge) = self.begin(input)
        {
            return edge;
        }
        if let Phase::Value = self.phase {
            let (at, verdict) = self.validator.run(input.text, local(self.validated), input.eof);
            self.validated = input.offset + at as u64;
            match verdict {
                Verdict::Whole => self.phase = Phase::Ended,
                Verdict::Flawed(flaw) => self.phase = Phase::Flawed(flaw),
                Verdict::Unfinished => return self.let_go(input),
            }
        }
        if let Phase::Ended = self.phase {
            let length = local(self.validated);
            match sequel(&input.text[length..], input.eof, self.bare) {
                Sequel::Unknown => return Edge::Dry,
                Sequel::Fine(line_break) => return self.record(length, length + line_break, None),
                Sequel::Junk => self.phase = Phase::Flawed("is not valid JSON"),
            }
        }
        let Phase::Flawed(flaw) = self.phase else { unreachable!("every other phase has returned") };
        self.extent.run(input);
        if self.extent.is_out_of_reach(self.validated) {
            // The flaw's own line is then the last that is certain to be this record's.
            self.extent = Extent { at: self.validated, line: Line::Inner, ..Extent::default() };
            self.extent.run(input);
        }
        if !self.extent.found {
            return input.unfinished(local(self.extent.at));
        }
        if self.validated > self.extent.at {
            self.backtrack.until = self.backtrack.until.max(self.validated);
            self.backtrack.times = self.backtrack.times.saturating_add(1);
        }
        let length = local(self.extent.at);
        self.record(length, input.text.len().min(length + 1), Some(flaw))
    }

    /// Passes what lies between values; `None` at the start of one.
    #[inline]
    fn begin(&mut self, input: Input) -> Option<Edge> {
        let text = input.text;
        match *text {
            [] => return Some(Edge::Dry),
            [first, ..] if is_space(first) => {
                let gap = &text[..skip_space(text, 0)];
                self.indent =
                    memchr::memrchr(b'\n', gap).map_or(self.indent + gap.len(), |at| gap.len() - at - 1);
                return Some(Edge::Gap(gap.len()));
            }
            // Files that were joined end to end each bring their mark.
            [0xEF, ..] if text.starts_with(BOM) => return Some(Edge::Gap(BOM.len())),
            [0xEF] | [0xEF, _] if !input.eof => return Some(Edge::Dry),
            [first, ..] => self.bare = !matches!(first, b'{' | b'[' | b'"'),
        }
        if input.offset >= self.backtrack.until {
            self.backtrack = Backtrack::default();
        }
        self.validator.begin(self.backtrack.times >= 2);
        self.validated = input.offset;
        self.extent = Extent { at: input.offset, indent: self.indent, ..Extent::default() };
        self.phase = Phase::Value;
        None
    }

    /// Gives up the part of a long value that is this record's even if a flaw turns up.
    fn let_go(&mut self, input: Input) -> Edge {
        if self.validated - input.offset <= input.hold as u64 {
            return Edge::Dry;
        }
        self.extent.run(input);
        let certain = match self.extent.is_out_of_reach(self.validated) {
            true => self.validated,
            false => self.validated.min(self.extent.at),
        };
        input.unfinished((certain - input.offset) as usize)
    }

    #[inline]
    fn record(&mut self, length: usize, next: usize, flaw: Option<&'static str>) -> Edge {
        (self.phase, self.indent) = (Phase::Between, 0);
        Edge::Record { length, next, flaw }
    }
}

enum Sequel {
    Unknown,
    /// With the length of the line break that comes at once, if one does.
    Fine(usize),
    Junk,
}

/// Judges what follows a value on its line, so that `2027-01-01 started` does not give the record `2027`.
#[inline]
fn sequel(rest: &[u8], eof: bool, bare: bool) -> Sequel {
    match rest {
        [b'\n', ..] => return Sequel::Fine(1),
        [b'\r', b'\n', ..] => return Sequel::Fine(2),
        [b'{' | b'[', ..] if !bare => return Sequel::Fine(0),
        _ if rest.len() < PEEK && !eof => return Sequel::Unknown,
        _ => {}
    }
    let rest = &rest[..rest.len().min(PEEK)];
    let spaces = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    let fine = match rest.get(spaces) {
        None | Some(b'\r' | b'\n') => true,
        Some(_) if bare && spaces == 0 => false,
        Some(b'{' | b'[') if !bare => true,
        Some(_) if rest[spaces..].starts_with(BOM) => true,
        Some(_) => rest_of_line_is_values(&rest[spaces..], rest.len() < PEEK),
    };
    if fine { Sequel::Fine(0) } else { Sequel::Junk }
}

fn rest_of_line_is_values(text: &[u8], eof: bool) -> bool {
    let mut at = 0;
    for _ in 0..PEEK_VALUES {
        if matches!(text.get(at), None | Some(b'\r' | b'\n')) {
            break;
        }
        match Validator::default().run(text, at, eof) {
            (_, Verdict::Unfinished) => return true,
            (_, Verdict::Flawed(_)) => return false,
            (end, Verdict::Whole) if matches!(text.get(end), Some(b'-' | b'0'..=b'9')) => return false,
            (end, Verdict::Whole) => at = end + text[end..].iter().take_while(|b| b" \t".contains(b)).count(),
        }
    }
    true
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    #[default]
    First,
    Inner,
    Last,
}

/// Where a record ends if it is flawed: with its line or, if it is pretty-printed, with its indented block.
#[derive(Default)]
struct Extent {
    /// The record reaches at least this far; once `found`, exactly.
    at: u64,
    found: bool,
    line: Line,
    indent: usize,
    /// The last byte so far that is not white space.
    last: u8,
}

impl Extent {
    fn is_out_of_reach(&self, flaw: u64) -> bool {
        self.found && flaw > self.at + MAX_BACKTRACK
    }

    fn run(&mut self, input: Input) {
        while !self.found {
            let rest = &input.text[(self.at - input.offset) as usize..];
            let (line, after) = rest.split_at(memchr::memchr(b'\n', rest).unwrap_or(rest.len()));
            self.last = line.trim_ascii_end().last().copied().unwrap_or(self.last);
            self.at += line.len() as u64;
            if after.len() < PEEK && !input.eof {
                return;
            }
            let after = &after[..after.len().min(PEEK)];
            let start = skip_space(after, 0);
            let indent = after[..start].iter().rev().take_while(|&&byte| byte != b'\n').count();
            let deeper = indent > self.indent;
            self.line = match (self.line, self.last, after.get(start)) {
                (Line::First, b'{' | b'[' | b',', Some(_)) if deeper => Line::Inner,
                (Line::First, b'{', Some(b'"')) => Line::Inner,
                (Line::Inner, _, _) if deeper => Line::Inner,
                (Line::Inner, _, Some(b'}' | b']')) => Line::Last,
                (Line::Inner, _, Some(next)) if !matches!(next, b'{' | b'[') => Line::Inner,
                (Line::Last, b',', Some(next)) if !matches!(next, b'{' | b'[') => Line::Inner,
                _ => return self.found = true,
            };
            self.at += start as u64;
        }
    }
}
