//! A record as Flume's logger sink prints it.

use std::io::Write;

use millrace_codec::Record;

use crate::output::printable;

const ROW: usize = 16;

pub fn write(out: &mut Vec<u8>, record: Record, max_bytes: usize) {
    let text = |bytes: &[u8]| printable(&String::from_utf8_lossy(bytes));
    let header =
        |(name, value): (_, Option<_>)| format!("{}={}", text(name), value.map_or("null".into(), text));
    let headers: Vec<_> = record.headers().map(header).collect();
    let _ = write!(out, "Event: {{ headers:{{{}}} body:", headers.join(", "));
    match record.value() {
        Some(body) => write_dump(out, &body[..body.len().min(max_bytes)]),
        None => out.extend_from_slice(b"null"),
    }
    out.extend_from_slice(b" }\n");
}

fn write_dump(out: &mut Vec<u8>, body: &[u8]) {
    let digit = |half: u8| b"0123456789ABCDEF"[usize::from(half)];
    for (index, row) in body.chunks(ROW).enumerate() {
        if index > 0 {
            let _ = write!(out, "\n{:08X}", index * ROW);
        }
        out.extend(row.iter().flat_map(|byte| [b' ', digit(byte >> 4), digit(byte & 15)]));
        out.resize(out.len() + 3 * (ROW - row.len()) + 1, b' ');
        out.extend(row.iter().map(|&byte| if (b' '..=b'~').contains(&byte) { byte } else { b'.' }));
    }
}
