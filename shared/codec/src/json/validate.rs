//! Checks JSON's grammar and finds a value's end, on input that arrives in parts.

use super::{is_space, plain_run};

pub const MAX_DEPTH: usize = 1024;

const MALFORMED: &str = "is not valid JSON";
const TOO_DEEP: &str = "nests deeper than 1024 levels";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Value,
    FirstElement,
    FirstName,
    Name,
    InName,
    Colon,
    InString,
    InNumber(Number),
    AfterValue,
}

/// The part of a number that was read last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Number {
    Sign,
    Zero,
    Whole,
    Point,
    Fraction,
    E,
    ExponentSign,
    Exponent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Whole,
    /// Call again with more input.
    Unfinished,
    Flawed(&'static str),
}

/// Does not look at UTF-8, so that where a value ends does not depend on its encoding.
#[derive(Debug, Default)]
pub struct Validator {
    state: State,
    depth: usize,
    /// A bit for each open container: set for an object.
    objects: [u64; MAX_DEPTH / 64],
    one_line: bool,
}

impl Validator {
    #[inline]
    pub fn begin(&mut self, one_line: bool) {
        (self.state, self.depth, self.one_line) = (State::Value, 0, one_line);
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn in_string(&self) -> bool {
        matches!(self.state, State::InName | State::InString)
    }

    /// Reads on from `at`. Returns where it stopped: after the value, at the flaw, or where to go on from.
    pub fn run(&mut self, data: &[u8], mut at: usize, eof: bool) -> (usize, Verdict) {
        let mut state = self.state;
        let one_line = self.one_line;
        let dry = if eof { Verdict::Flawed("ends before its JSON value does") } else { Verdict::Unfinished };

        macro_rules! stop {
            ($verdict:expr) => {{
                self.state = state;
                return (at, $verdict);
            }};
        }
        macro_rules! token {
            () => {
                loop {
                    match data.get(at) {
                        Some(&byte) if byte > b' ' => break byte,
                        Some(&byte) if is_space(byte) && !(one_line && byte == b'\n') => at += 1,
                        Some(_) => stop!(Verdict::Flawed(MALFORMED)),
                        None => stop!(dry),
                    }
                }
            };
        }
        macro_rules! rest_of_string {
            () => {
                loop {
                    at = plain_run(data, at);
                    if data.get(at) == Some(&b'"') {
                        break at += 1;
                    }
                    match escape_length(&data[at..]) {
                        Some(0) => stop!(Verdict::Flawed(MALFORMED)),
                        Some(length) => at += length,
                        None => stop!(dry),
                    }
                }
            };
        }

        // The states stand in the order in which they follow each other, so most steps fall through.
        loop {
            if matches!(state, State::Name | State::FirstName) {
                match token!() {
                    b'"' => state = State::InName,
                    b'}' if state == State::FirstName => {
                        self.depth -= 1;
                        state = State::AfterValue;
                    }
                    _ => stop!(Verdict::Flawed(MALFORMED)),
                }
                at += 1;
            }
            if state == State::InName {
                rest_of_string!();
                state = State::Colon;
            }
            if state == State::Colon {
                if token!() != b':' {
                    stop!(Verdict::Flawed(MALFORMED));
                }
                at += 1;
                state = State::Value;
            }
            if matches!(state, State::Value | State::FirstElement) {
                let byte = token!();
                state = match byte {
                    b'"' => State::InString,
                    b'1'..=b'9' => State::InNumber(Number::Whole),
                    b'0' => State::InNumber(Number::Zero),
                    b'-' => State::InNumber(Number::Sign),
                    b'{' | b'[' => {
                        let Some(word) = self.objects.get_mut(self.depth / 64) else {
                            stop!(Verdict::Flawed(TOO_DEEP))
                        };
                        let bit = self.depth % 64;
                        *word = *word & !(1 << bit) | u64::from(byte == b'{') << bit;
                        self.depth += 1;
                        if byte == b'{' { State::FirstName } else { State::FirstElement }
                    }
                    b']' if state == State::FirstElement => {
                        self.depth -= 1;
                        State::AfterValue
                    }
                    _ => {
                        match &data[at..] {
                            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => at += 3,
                            [b'f', b'a', b'l', b's', b'e', ..] => at += 4,
                            rest if rest.len() < 5 && !eof => stop!(Verdict::Unfinished),
                            _ => stop!(Verdict::Flawed(MALFORMED)),
                        }
                        State::AfterValue
                    }
                };
                at += 1;
            }
            if state == State::InString {
                rest_of_string!();
                state = State::AfterValue;
            } else if let State::InNumber(mut part) = state {
                at = read_number(data, at, &mut part);
                state = State::InNumber(part);
                if at == data.len() && !eof {
                    stop!(Verdict::Unfinished);
                }
                if !matches!(part, Number::Zero | Number::Whole | Number::Fraction | Number::Exponent) {
                    stop!(Verdict::Flawed(MALFORMED));
                }
                state = State::AfterValue;
            }
            while state == State::AfterValue {
                let Some(level) = self.depth.checked_sub(1) else { stop!(Verdict::Whole) };
                let in_object = self.objects[level / 64] >> (level % 64) & 1 == 1;
                match (token!(), in_object) {
                    (b',', true) => state = State::Name,
                    (b',', false) => state = State::Value,
                    (b'}', true) | (b']', false) => self.depth = level,
                    _ => stop!(Verdict::Flawed(MALFORMED)),
                }
                at += 1;
            }
        }
    }
}

/// Zero if `data` does not begin with a valid escape; `None` if it is too short to tell.
#[inline]
fn escape_length(data: &[u8]) -> Option<usize> {
    match data {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(2),
        [b'\\', b'u', rest @ ..] if rest.iter().take(4).all(u8::is_ascii_hexdigit) => {
            (rest.len() >= 4).then_some(6)
        }
        [] | [b'\\'] => None,
        _ => Some(0),
    }
}

#[inline]
fn read_number(data: &[u8], mut at: usize, part: &mut Number) -> usize {
    use Number::*;
    loop {
        if matches!(part, Whole | Fraction | Exponent) {
            while data.get(at).is_some_and(u8::is_ascii_digit) {
                at += 1;
            }
        }
        *part = match (data.get(at), *part) {
            (Some(b'.'), Zero | Whole) => Point,
            (Some(b'e' | b'E'), Zero | Whole | Fraction) => E,
            (Some(b'+' | b'-'), E) => ExponentSign,
            (Some(b'0'), Sign) => Zero,
            (Some(b'0'..=b'9'), Sign) => Whole,
            (Some(b'0'..=b'9'), Point) => Fraction,
            (Some(b'0'..=b'9'), E | ExponentSign) => Exponent,
            _ => return at,
        };
        at += 1;
    }
}
