//! The elements of JSON arrays: bare, or in the objects that CloudTrail and CloudWatch Logs put around them.

use bytes::Bytes;

use super::{Edge, Input, Layout};
use crate::{
    Fault, MAX_RECORD_SIZE, Position,
    json::{self, Members, Skipper, Validator, Verdict, skip_space},
    sniff::{BOM, HEAD},
};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Outside,
    /// Looking for the end of a CloudWatch delivery, whose group and stream may come after its events.
    Delivery,
    BeforeElement,
    Element,
    Flawed(&'static str),
    AfterElement,
    /// In the wrapping object, after the array.
    Trailer,
}

pub struct Elements {
    /// The current CloudWatch delivery without its events: an object that is not closed.
    pub head: Bytes,
    layout: Layout,
    phase: Phase,
    scanned: usize,
    validator: Validator,
    skipper: Skipper,
}

impl Elements {
    pub fn at(position: &Position) -> Elements {
        Elements {
            head: position.head.clone(),
            layout: position.layout,
            phase: if position.records == 0 { Phase::Outside } else { Phase::AfterElement },
            scanned: 0,
            validator: Validator::default(),
            skipper: Skipper::default(),
        }
    }

    pub fn next(&mut self, input: Input) -> Result<Edge, Fault> {
        let edge = self.scan(input)?;
        match edge {
            Edge::Dry if input.eof && self.phase != Phase::Outside => {
                return Err(Fault::new(
                    "the JSON ends before its array does: the object is cut short or malformed",
                ));
            }
            Edge::Dry => {}
            _ => self.scanned = 0,
        }
        Ok(edge)
    }

    fn scan(&mut self, input: Input) -> Result<Edge, Fault> {
        let text = input.text;
        if matches!(self.phase, Phase::Outside | Phase::BeforeElement | Phase::AfterElement) {
            match skip_space(text, 0) {
                0 if text.is_empty() => return Ok(Edge::Dry),
                0 => {}
                gap => return Ok(Edge::Gap(gap)),
            }
        }
        match self.phase {
            Phase::Outside => self.open(input),
            Phase::Delivery => self.open_delivery(text),
            Phase::BeforeElement | Phase::AfterElement if text[0] == b']' => {
                Ok(self.pass(1, if self.layout == Layout::Array { Phase::Outside } else { Phase::Trailer }))
            }
            Phase::BeforeElement | Phase::AfterElement if text[0] == b',' => {
                Ok(self.pass(1, Phase::BeforeElement))
            }
            Phase::BeforeElement if text[0] != b'}' => {
                self.validator.begin(false);
                self.phase = Phase::Element;
                Ok(self.element(input))
            }
            Phase::BeforeElement | Phase::AfterElement => {
                Err(Fault::new(format!("the JSON array is malformed at byte {}", input.offset)))
            }
            Phase::Element => Ok(self.element(input)),
            Phase::Flawed(flaw) => Ok(self.flawed(input, flaw)),
            Phase::Trailer => Ok(match self.skipper.run(text, 0) {
                Ok(end) => {
                    self.pass(end + 1, if text[end] == b',' { Phase::Trailer } else { Phase::Outside })
                }
                Err(0) => Edge::Dry,
                Err(passed) => Edge::Gap(passed),
            }),
        }
    }

    fn pass(&mut self, length: usize, phase: Phase) -> Edge {
        self.phase = phase;
        Edge::Gap(length)
    }

    fn element(&mut self, input: Input) -> Edge {
        let (at, verdict) = self.validator.run(input.text, self.scanned, input.eof);
        self.scanned = at;
        let flaw = match (verdict, input.text.get(at)) {
            (Verdict::Flawed(flaw), _) => flaw,
            // The next byte tells a whole number from the start of `007`.
            (Verdict::Unfinished, _) | (_, None) => return input.unfinished(at),
            (_, Some(&next)) if json::is_space(next) || matches!(next, b',' | b']') => {
                self.phase = Phase::AfterElement;
                return Edge::Record { length: at, next: at, flaw: None };
            }
            _ => "is not valid JSON",
        };
        self.skipper = Skipper { depth: self.validator.depth(), in_string: self.validator.in_string() };
        self.phase = Phase::Flawed(flaw);
        self.flawed(input, flaw)
    }

    fn flawed(&mut self, input: Input, flaw: &'static str) -> Edge {
        match self.skipper.run(input.text, self.scanned) {
            Ok(end) => {
                self.phase = Phase::AfterElement;
                Edge::Record { length: end, next: end, flaw: Some(flaw) }
            }
            Err(at) => {
                self.scanned = at;
                input.unfinished(at)
            }
        }
    }

    fn open(&mut self, input: Input) -> Result<Edge, Fault> {
        let text = input.text;
        match (self.layout, text[0]) {
            (Layout::Array, b'[') => Ok(self.pass(1, Phase::BeforeElement)),
            (Layout::Cloudwatch, b'{') => {
                (self.phase, self.scanned) = (Phase::Delivery, 1);
                self.open_delivery(text)
            }
            _ if text.len() < HEAD && !input.eof => Ok(Edge::Dry),
            _ if text.starts_with(BOM) => Ok(Edge::Gap(BOM.len())),
            (Layout::Array, _) => Err(Fault::new(format!(
                "something other than an array follows the JSON array, at byte {}",
                input.offset
            ))),
            (Layout::Cloudtrail, _) => match array_start(&text[..text.len().min(HEAD)], b"Records") {
                Some(start) => Ok(self.pass(start, Phase::BeforeElement)),
                None => Err(not_a("CloudTrail file, with an array named Records")),
            },
            _ => Err(not_a(DELIVERY)),
        }
    }

    fn open_delivery(&mut self, text: &[u8]) -> Result<Edge, Fault> {
        let text = &text[..text.len().min(MAX_RECORD_SIZE)];
        let delivery = loop {
            match self.skipper.run(text, self.scanned) {
                Ok(end) if text[end] == b',' => self.scanned = end + 1,
                Ok(end) => break &text[..=end],
                Err(_) if text.len() == MAX_RECORD_SIZE => {
                    return Err(Fault::new("a CloudWatch Logs delivery is larger than 16 MiB"));
                }
                Err(at) => {
                    self.scanned = at;
                    return Ok(Edge::Dry);
                }
            }
        };
        let start = array_start(delivery, b"logEvents").ok_or_else(|| not_a(DELIVERY))?;
        let mut head = Vec::new();
        for (name, value) in Members::of(delivery).filter(|(name, _)| name != b"logEvents") {
            // These only test that the destination can be reached.
            if (name, value) == (b"messageType", b"\"CONTROL_MESSAGE\"") {
                return Ok(self.pass(delivery.len(), Phase::Outside));
            }
            let lead = if head.is_empty() { b"{\"" } else { b",\"" };
            [lead, name, b"\":", value].iter().for_each(|part| head.extend_from_slice(part));
        }
        if head.len() > HEAD || !json::is_value(&[&head[..], b"}"].concat()) {
            return Err(not_a(DELIVERY));
        }
        self.head = head.into();
        Ok(self.pass(start, Phase::BeforeElement))
    }
}

const DELIVERY: &str = "CloudWatch Logs delivery, with a group, a stream and an array named logEvents";

fn not_a(what: &str) -> Fault {
    Fault::new(format!("the text is not a {what}; choose another --format"))
}

/// The place just inside the array that is the member `name` of `object`.
fn array_start(object: &[u8], name: &[u8]) -> Option<usize> {
    let mut members = Members::of(object);
    members.seek(name)?;
    members.rest().strip_prefix(b"[").map(|inside| object.len() - inside.len())
}
