//! Turns a CSV row into a JSON object of strings.

use std::collections::{HashMap, HashSet};

use super::{
    Fault,
    decode::{Draft, Refusal},
};
use crate::{
    Reading,
    edges::csv::{self, Dialect},
    json,
};

pub struct Table {
    delimiter: u8,
    /// For each column, what comes before its text: `{"id":"`, then `","name":"` and so on.
    leads: Vec<Vec<u8>>,
    /// The columns up to the last with a name. Those after it count only in rows that fill them.
    least: usize,
    /// The header has a space after each separator.
    spaced: bool,
    key: Option<usize>,
}

impl Table {
    pub fn new(dialect: Dialect, head: &[u8], reading: &Reading) -> Result<Table, Fault> {
        let (names, spaced) = match (dialect.names_at, &reading.columns) {
            (Some(at), _) => header_names(head.get(at..).unwrap_or_default(), dialect.delimiter)?,
            (None, Some(columns)) => (columns.clone(), false),
            (None, None) => return Err(Fault::new("reading began with --columns, and needs it to go on")),
        };
        let least = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let names = distinct(names);
        let key = reading.key.as_deref().and_then(|key| {
            let alike = || names.iter().position(|name| name.trim().eq_ignore_ascii_case(key));
            names.iter().position(|name| name == key).or_else(alike)
        });
        let lead = |(index, name): (usize, &String)| {
            let mut lead = if index == 0 { b"{".to_vec() } else { b"\",".to_vec() };
            json::write_string(&mut lead, name.as_bytes());
            lead.extend_from_slice(b":\"");
            lead
        };
        Ok(Table {
            delimiter: dialect.delimiter,
            leads: names.iter().enumerate().map(lead).collect(),
            least,
            spaced,
            key,
        })
    }

    #[inline]
    pub fn add(&self, row: &[u8], number: u64, limit: usize, draft: &mut Draft) -> Result<(), Refusal> {
        let out = &mut draft.made;
        let start = out.len();
        let plain = json::plain_run(row, 0) == row.len();
        let mut cells = csv::cells(row, self.delimiter);
        let (mut count, mut key) = (0, None);
        for (lead, cell) in self.leads.iter().zip(&mut cells) {
            let cell = if self.spaced && count > 0 { cell.unspaced() } else { cell };
            if count >= self.least.max(1) && cell.written.is_empty() {
                count += 1;
                continue;
            }
            out.extend_from_slice(lead);
            if plain {
                out.extend_from_slice(cell.written);
            } else {
                // Escapes can make six bytes of one, so a long cell is stopped on the way.
                for part in cell.text().chunks(64 << 10) {
                    json::write_escaped(out, part);
                    if out.len() - start > limit {
                        return Err(Refusal::TooLarge((out.len() - start) as u64));
                    }
                }
            }
            if self.key == Some(count) {
                key = Some(cell.text());
            }
            count += 1;
        }
        if count < self.least || cells.any(|extra| !extra.written.is_empty()) {
            return Err(Refusal::Flaw(format!(
                "has {} fields where there are {} columns; see --delimiter, --skip-rows and --columns",
                csv::cells(row, self.delimiter).count(),
                self.leads.len()
            )));
        }
        out.extend_from_slice(b"\"}");
        draft.push_made(start, number);
        if key.is_some() {
            draft.batch.set_key(draft.batch.len() - 1, key.as_deref());
        }
        Ok(())
    }
}

/// The names, and whether each separator has a space after it.
fn header_names(row: &[u8], delimiter: u8) -> Result<(Vec<String>, bool), Fault> {
    let row = row.strip_suffix(b"\n").unwrap_or(row);
    let cells: Vec<_> = csv::cells(row.strip_suffix(b"\r").unwrap_or(row), delimiter).collect();
    let spaced = cells.len() > 1 && cells[1..].iter().all(csv::Cell::follows_space);
    let names = cells.into_iter().map(|cell| if spaced { cell.unspaced() } else { cell });
    names
        .map(|cell| String::from_utf8(cell.text().into_owned()))
        .collect::<Result<_, _>>()
        .map(|names| (names, spaced))
        .map_err(|_| {
            Fault::new("the header is not UTF-8; name its encoding with --encoding, such as windows-1252")
        })
}

/// An empty name becomes `column_3`, after its place. The second `id` becomes `id_2`.
fn distinct(names: Vec<String>) -> Vec<String> {
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut uses: HashMap<String, usize> = HashMap::new();
    let rename = |(index, name): (usize, String)| {
        let given = !name.trim().is_empty();
        let stem = if given { name } else { format!("column_{}", index + 1) };
        let count = uses.entry(stem.clone()).or_default();
        loop {
            *count += 1;
            let name = if *count == 1 { stem.clone() } else { format!("{stem}_{count}") };
            if (given && *count == 1) || taken.insert(name.clone()) {
                return name;
            }
        }
    };
    names.into_iter().enumerate().map(rename).collect()
}
