//! Record edges: any bytes give the same records in any chunks, from any position, and in pieces.

use bytes::Bytes;
use millrace_codec::{Cut, CutAt, Cutter, Position, Reader, Reading, Step, sniff};

use crate::{merging::gzip, pick};

/// Past these, an input is a bomb: reading it all would only slow the search.
const MAX_RECORDS: usize = 20_000;
const MAX_BYTES: usize = 2 << 20;

pub const NAMES: &[&str] = &["x", "x.json", "x.jsonl", "x.csv", "x.tsv"];
const READINGS: &[&str] = &[
    "{}",
    r#"{"key":"a.b"}"#,
    r#"{"format":"cloudtrail"}"#,
    r#"{"format":"cloudwatch"}"#,
    r#"{"format":"envelope"}"#,
    r#"{"format":"csv","columns":["a","b"],"key":"a"}"#,
    r#"{"skip-rows":1,"delimiter":";"}"#,
    r#"{"encoding":"shift_jis"}"#,
];
pub const TEXTS: &[&[u8]] = &[
    b"one\r\n\ntwo\n\0three",
    b"{\"a\":{\"b\":\"\\u00e9\"}}\n{bad\n\0{\n \"a\": [1.5e3, true, null]\n}{}",
    b"\xEF\xBB\xBF[{\"a\":1},\0 2, \"x\"]",
    b"sep=;\na;b;a\r\n1;\"x\"\"\n\";3\r\n\x004;5;6",
    b"a,b\n1,2\n\0\"3\",4\n",
    b"\xFF\xFEa\0\t\0b\0\n\x001\0\t\x002\0",
    b"{\"Records\":[{\"eventVersion\":\"1\",\"eventSource\":\"s\"},\0{\"a\":2}]}",
    br#"{"messageType":"DATA_MESSAGE","logGroup":"g","logStream":"s","logEvents":[{"id":"1"},{"id":"2"}]}"#,
    br#"{"millrace_envelope":1,"topic":"t","partition":0,"offset":1,"timestamp":5,"key_base64":"/w==","value":"v","headers":[{"name":"n","value":null}]}"#,
];

/// A key and a value; None for a record that is rejected.
pub type Item = Option<(Option<Vec<u8>>, Option<Vec<u8>>)>;

#[derive(Clone)]
pub struct Object {
    pub name: String,
    pub bytes: Bytes,
    pub reading: Reading,
}

#[derive(Default)]
pub struct Outcome {
    pub items: Vec<Item>,
    pub is_whole: bool,
    positions: Vec<Position>,
}

impl Object {
    pub fn new(name: &str, bytes: impl Into<Bytes>) -> Object {
        Object { name: name.into(), bytes: bytes.into(), reading: Reading::default() }
    }

    /// None for a bomb.
    pub fn read(&self, chunk: usize, resume: Option<&Position>) -> Option<Outcome> {
        let mut reader = Reader::new(&self.name, &self.reading, 1 << 20, resume).unwrap();
        let mut rest = self.bytes.slice(reader.start_offset() as usize..);
        let (mut outcome, mut size) = (Outcome::default(), 0);
        let before = resume.map_or(0, Position::records);
        while outcome.items.len() < MAX_RECORDS && size < MAX_BYTES {
            match reader.step() {
                Ok(Step::NeedInput) if rest.is_empty() => reader.finish(),
                Ok(Step::NeedInput) => {
                    // What is only sniffed goes in at once.
                    let sniffed = sniff::HEAD.saturating_sub(self.bytes.len() - rest.len());
                    let size = if self.bytes.len() > sniff::HEAD { chunk.max(sniffed) } else { chunk };
                    reader.push(rest.split_to(size.min(rest.len())));
                }
                Ok(Step::Piece(piece)) => {
                    size += piece.batch.value_bytes() as usize + 64;
                    outcome.items.resize(outcome.items.len() + piece.batch.len() + piece.rejects.len(), None);
                    assert_eq!(before + outcome.items.len() as u64, piece.position.records());
                    for record in piece.batch.iter() {
                        let pair = (record.key().map(Vec::from), record.value().map(Vec::from));
                        let place = &mut outcome.items[(record.entry.number - before - 1) as usize];
                        assert!(place.replace(pair).is_none(), "two records have one number");
                    }
                    outcome.positions.push(piece.position);
                }
                end => return Some(Outcome { is_whole: end.is_ok(), ..outcome }),
            }
        }
        None
    }

    /// None after a fault.
    fn cut(&self, lines: u64, chunk: usize) -> Option<Vec<Object>> {
        let at = CutAt { lines: Some(lines), size: None };
        let mut cutter = Cutter::new(&self.name, &self.reading, at, None).unwrap();
        let (mut rest, mut pieces, mut piece) = (self.bytes.clone(), Vec::new(), Vec::new());
        loop {
            match cutter.step().ok()? {
                Cut::NeedInput if rest.is_empty() => cutter.finish(),
                Cut::NeedInput => cutter.push(rest.split_to(chunk.min(rest.len()))),
                Cut::Bytes(bytes) => piece.extend_from_slice(&bytes),
                Cut::PieceEnd { .. } => {
                    let piece = Object::new(&self.name, std::mem::take(&mut piece));
                    pieces.push(Object { reading: cutter.reading(), ..piece });
                }
                Cut::End => return Some(pieces),
            }
        }
    }

    pub fn check(&self, choice: u8) {
        let chunk = 1 + choice as usize % 64;
        let (Some(whole), Some(chunked)) = (self.read(usize::MAX, None), self.read(chunk, None)) else {
            return;
        };
        assert_eq!(whole.is_whole, chunked.is_whole, "chunks change the end");
        // How much comes before a damaged stream's fault may depend on the chunks.
        let both = whole.items.len().min(chunked.items.len());
        assert_eq!(whole.items[..both], chunked.items[..both], "chunks change the records");
        if !whole.is_whole {
            return;
        }
        assert_eq!(whole.items.len(), chunked.items.len(), "chunks change the count");
        if let Some(position) = chunked.positions.get(choice as usize % chunked.positions.len().max(1)) {
            let stored = serde_json::from_slice(&serde_json::to_vec(position).unwrap()).unwrap();
            let Some(rest) = self.read(4096, Some(&stored)) else { return };
            assert_eq!(
                rest.items,
                whole.items[position.records() as usize..],
                "resuming changes the records"
            );
        }
        if whole.items.len() < 50
            && let Some(pieces) = self.cut(1 + choice as u64 / 64, 4096)
        {
            let read: Vec<_> = pieces.iter().filter_map(|piece| piece.read(usize::MAX, None)).collect();
            // A piece of little but garbage may be refused whole, as may one whose lines add up to a signature.
            let is_foreign =
                |piece: &Object| matches!(sniff::foreign(&piece.bytes), Some("ORC" | "Parquet" | "tar"));
            if (whole.items.contains(&None) || pieces.iter().any(is_foreign))
                && !read.iter().all(|piece| piece.is_whole)
            {
                return;
            }
            let read = read.into_iter().flat_map(|piece| piece.items);
            let sound = |items: Vec<Item>| items.into_iter().flatten().collect::<Vec<_>>();
            assert_eq!(sound(read.collect()), sound(whole.items), "pieces change the records");
        }
    }
}

pub fn check(input: &[u8]) {
    let [name, reading, choice, shape, text @ ..] = input else { return };
    let mut text = text.to_vec();
    // White space in place of a NUL takes the rest past what is sniffed, so that it arrives bit by bit.
    if shape & 1 == 1
        && let Some(at) = text.iter().position(|&byte| byte == 0)
    {
        text.splice(at..=at, [b' '; sniff::HEAD]);
    }
    let object = Object::new(pick(NAMES, *name), if shape & 14 == 14 { gzip(&text) } else { text });
    Object { reading: serde_json::from_str(pick(READINGS, *reading)).unwrap(), ..object }.check(*choice);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = TEXTS.iter().map(|text| text.to_vec()).chain([gzip(TEXTS[0])]);
    let named =
        |text: Vec<u8>| (0..NAMES.len() as u8).map(move |name| [&[name, 0, 3, 1][..], &text].concat());
    texts.flat_map(named).collect()
}
