//! Routing record after record, without rendering a path for each.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::FixedState;

use crate::{Route, Template, Unroutable};

/// Times and values that lead to a known route are forgotten once there are this many for each route.
const SHORTCUTS_PER_ROUTE: usize = 4;
const MAX_STRETCHES: usize = 4096;
const MAX_VALUE: usize = 1025;
const TIME_BYTES: usize = size_of::<i64>();

/// One record's field values, in the order of [`Template::fields`]. Made to be reused.
#[derive(Debug)]
pub struct Values {
    /// Room for a time, and then each value after its length: the router's lookup key as it stands.
    packed: Vec<u8>,
}

impl Default for Values {
    fn default() -> Values {
        Values { packed: vec![0; TIME_BYTES] }
    }
}

impl Values {
    #[inline]
    pub fn clear(&mut self) {
        self.packed.truncate(TIME_BYTES);
    }

    /// A missing value is an empty one.
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        // What is cut here is still too long for a key.
        let value = &value[..value.len().min(MAX_VALUE)];
        self.packed.extend_from_slice(&(value.len() as u16).to_le_bytes());
        self.packed.extend_from_slice(value);
    }

    fn unpack(&self) -> Vec<&[u8]> {
        let (mut rest, mut values) = (&self.packed[TIME_BYTES..], Vec::new());
        while let Some((length, after)) = rest.split_first_chunk() {
            let (value, after) = after.split_at(u16::from_le_bytes(*length).into());
            values.push(value);
            rest = after;
        }
        values
    }
}

/// Numbers a template's routes from 0, in the order in which they first appear.
#[derive(Debug)]
pub struct Router {
    template: Template,
    routes: Vec<Route>,
    by_path: HashMap<(String, Vec<String>), usize, FixedState>,
    shortcuts: HashMap<Box<[u8]>, usize, FixedState>,
    /// In order.
    stretches: Vec<Range<i64>>,
    current: Range<i64>,
    /// The route of `current`, for a template without fields.
    current_route: Option<usize>,
}

impl Router {
    pub fn new(template: Template) -> Router {
        Router {
            template,
            routes: Vec::new(),
            by_path: HashMap::default(),
            shortcuts: HashMap::default(),
            stretches: Vec::new(),
            current: 0..0,
            current_route: None,
        }
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// Returns an index into [`Router::routes`].
    #[inline]
    pub fn route(&mut self, time: i64, values: &mut Values) -> Result<usize, Unroutable> {
        if !self.current.contains(&time) {
            self.move_to(time);
        }
        if let Some(index) = self.current_route {
            return Ok(index);
        }
        values.packed[..TIME_BYTES].copy_from_slice(&self.current.start.to_le_bytes());
        let index = match self.shortcuts.get(&values.packed[..]) {
            Some(&index) => index,
            None => self.learn(time, values)?,
        };
        self.current_route = self.template.fields().is_empty().then_some(index);
        Ok(index)
    }

    fn move_to(&mut self, time: i64) {
        self.current_route = None;
        let at = self.stretches.partition_point(|stretch| stretch.end <= time);
        match self.stretches.get(at) {
            Some(stretch) if stretch.contains(&time) => self.current = stretch.clone(),
            _ => {
                self.current = self.template.stretch(time);
                if self.stretches.len() == MAX_STRETCHES {
                    self.stretches.clear();
                } else if self.current.contains(&time) {
                    self.stretches.insert(at, self.current.clone());
                }
            }
        }
    }

    #[cold]
    fn learn(&mut self, time: i64, values: &Values) -> Result<usize, Unroutable> {
        let route = self.template.route(time, &values.unpack())?;
        let index = *self.by_path.entry((route.folder.clone(), route.name.clone())).or_insert_with(|| {
            self.routes.push(route);
            self.routes.len() - 1
        });
        if self.shortcuts.len() > MAX_STRETCHES + SHORTCUTS_PER_ROUTE * self.routes.len() {
            self.shortcuts.clear();
        }
        self.shortcuts.insert(values.packed[..].into(), index);
        Ok(index)
    }
}
