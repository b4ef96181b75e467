//! Passes over JSON by its quotes and brackets alone, whether or not it is valid.

use super::{is_space, plain_run, skip_space};

/// Finds the comma or closing bracket that ends the current level, on input that arrives in parts.
#[derive(Debug, Default)]
pub struct Skipper {
    pub depth: usize,
    pub in_string: bool,
}

impl Skipper {
    /// `Ok` with the place of that byte, or `Err` with where to go on from once there is more.
    pub fn run(&mut self, data: &[u8], mut at: usize) -> Result<usize, usize> {
        loop {
            if self.in_string {
                at = string_end(data, at)?;
                self.in_string = false;
            }
            match data.get(at).ok_or(at)? {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b',' | b'}' | b']' if self.depth == 0 => return Ok(at),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            at += 1;
        }
    }
}

/// From inside a string, the place after its closing quote; or `Err` with where to go on from.
#[inline(always)]
fn string_end(data: &[u8], mut at: usize) -> Result<usize, usize> {
    loop {
        at = plain_run(data, at);
        match data[at..] {
            [b'"', ..] => return Ok(at + 1),
            [] | [b'\\'] => return Err(at),
            [b'\\', ..] => at += 2,
            _ => at += 1,
        }
    }
}

/// The value at `at`, and the place of the comma or bracket after it.
#[inline(always)]
fn value_at(data: &[u8], at: usize) -> Option<(&[u8], usize)> {
    if data.get(at) == Some(&b'"') {
        let end = string_end(data, at + 1).ok()?;
        return Some((&data[at..end], skip_space(data, end)));
    }
    let next = Skipper::default().run(data, at).ok()?;
    let length = data[at..next].iter().rposition(|&byte| !is_space(byte))? + 1;
    Some((&data[at..at + length], next))
}

/// A walk over an object's members. It ends early where the object is malformed or cut short.
pub struct Members<'a> {
    data: &'a [u8],
    at: usize,
    /// What has to come before the next name.
    lead: u8,
}

impl<'a> Members<'a> {
    #[inline]
    pub fn of(data: &'a [u8]) -> Members<'a> {
        Members { data, at: skip_space(data, 0), lead: b'{' }
    }

    /// The next name, as written between its quotes. The walk then stands at its value.
    #[inline(always)]
    pub fn name(&mut self) -> Option<&'a [u8]> {
        let start = self.after(self.at, self.lead).filter(|&at| self.data.get(at) == Some(&b'"'))? + 1;
        let end = string_end(self.data, start).ok()?;
        self.at = self.after(skip_space(self.data, end), b':')?;
        self.lead = b',';
        Some(&self.data[start..end - 1])
    }

    #[inline(always)]
    pub fn value(&mut self) -> Option<&'a [u8]> {
        let (value, next) = value_at(self.data, self.at)?;
        self.at = next;
        Some(value)
    }

    /// Walks on to the value of the member `name`.
    pub fn seek(&mut self, name: &[u8]) -> Option<()> {
        while self.name()? != name {
            self.value()?;
        }
        Some(())
    }

    /// All that the walk has not passed.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.data[self.at..]
    }

    #[inline(always)]
    fn after(&self, at: usize, byte: u8) -> Option<usize> {
        (self.data.get(at) == Some(&byte)).then(|| skip_space(self.data, at + 1))
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (&'a [u8], &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.name()?, self.value()?))
    }
}

/// The elements of a valid array.
pub fn elements(array: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (value, next) = value_at(array, skip_space(array, at + 1))?;
        at = next;
        Some(value)
    })
}
