use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{
    LIMIT, Object,
    examples::{TRAIL, WATCH},
    gzip, object,
};
use crate::{CutAt, json};

const TOKENS: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"",
    "\\",
    "\n",
    "\n",
    "\r\n",
    "\r",
    " ",
    "  ",
    ";",
    "\t",
    "1",
    "-",
    "0",
    ".",
    "e",
    "true",
    "é",
    "\"a\"",
    "{\"a\":",
    "{\"a\":1}\n",
    "[2]",
    "\\u00e9",
    "\u{feff}",
    "a,b\n",
];

fn soup() -> impl Strategy<Value = String> {
    prop::collection::vec(select(TOKENS), 0..40).prop_map(|tokens| tokens.concat())
}

/// The filler takes reading past what is sniffed, so that the rest arrives bit by bit.
fn objects(body: impl Strategy<Value = String>) -> impl Strategy<Value = Object> {
    (0..6, body, 0..4).prop_map(|(kind, body, packing)| {
        let filler = " ".repeat(17_000);
        let (name, text) = match kind {
            0 => ("x.log", format!("a{filler}\n{body}")),
            1 => ("x.json", format!("{{}}{filler}\n{body}")),
            2 => ("x.json", format!("[{}]", body.trim_end().replace('\n', ","))),
            3 => ("x.csv", format!("a,b\n1,2\n{body}")),
            4 => ("x", format!("{TRAIL}{{\"Records\":[{filler}{}]}}", body.trim_end().replace('\n', ","))),
            _ => ("x", format!("{WATCH}{filler}{WATCH}")),
        };
        let bytes = match packing {
            0 => gzip(text),
            1 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.into_bytes(),
        };
        object(name, bytes).with(r#"{"key":"a"}"#)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 128, max_shrink_time: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn chunks_and_resuming_change_nothing(object in objects(soup()), chunk in 1..40usize) {
        let (whole, chunked) = (object.read(), object.read_in(chunk, LIMIT, None));
        prop_assert_eq!((&chunked.items, &chunked.fault), (&whole.items, &whole.fault));
        let each = object.cut(CutAt { lines: Some(1), size: None }, 999, None).unwrap_or_default();
        for position in chunked.positions.iter().chain(each.iter().map(|(_, position)| position)) {
            let rest = object.read_in(5000, LIMIT, Some(position));
            prop_assert_eq!(&rest.items[..], &whole.items[position.records() as usize..]);
            prop_assert_eq!(&rest.fault, &whole.fault);
        }
    }

    #[test]
    fn the_size_limit_changes_no_number(before in soup(), after in soup(), name in select(&["x", "x.jsonl", "x.csv"][..])) {
        let object = object(name, format!("a\n{before}\"{}\"{after}", "x".repeat(330_000)));
        let (roomy, tight) = (object.read(), object.read_in(997, 1000, None));
        prop_assert_eq!(roomy.items.len(), tight.items.len());
        for (roomy, tight) in roomy.items.iter().zip(&tight.items) {
            prop_assert!(roomy == tight || (tight.1.is_err() && !matches!(&roomy.1, Ok(it) if it.len() < 1000)));
        }
    }

    #[test]
    fn pieces_read_as_their_source(
        object in objects(prop::collection::vec(select(&["{}\n", "[1]\n", "[x,1]\n", "x\n", "\"a\",2\n"][..]), 0..9).prop_map(|it| it.concat())),
        lines in 1..4u64,
    ) {
        let limits = CutAt { lines: Some(lines), size: Some(200) };
        let Some(pieces) = object.cut(limits, 77, None) else {
            prop_assert!(object.read().fault.is_some());
            return Ok(());
        };
        prop_assert_eq!(pieces.iter().flat_map(|(piece, _)| piece.records()).collect::<Vec<_>>(), object.records());
        for (index, (_, position)) in pieces.iter().enumerate() {
            let rest = object.cut(limits, 5000, Some(position)).unwrap();
            prop_assert!(rest.iter().map(|it| &it.0.bytes).eq(pieces[index + 1..].iter().map(|it| &it.0.bytes)));
        }
    }

    #[test]
    fn cells_come_back_as_written(cells in prop::collection::vec(soup(), 2)) {
        let (mut writer, mut row, mut length) = (csv_core::Writer::new(), vec![0; 4096], 0);
        for cell in &cells {
            length += writer.field(cell.as_bytes(), &mut row[length..]).2;
            length += writer.delimiter(&mut row[length..]).1;
        }
        let records = object("x.csv", [b"a,b,c\n", &row[..length], b"."].concat()).records();
        prop_assert_eq!(records, [serde_json::json!({"a": cells[0], "b": cells[1], "c": "."}).to_string()]);
    }

    #[test]
    fn validity_agrees_with_serde(texts in prop::collection::vec(prop::collection::vec(select(TOKENS), 0..6), 100)) {
        for text in texts.iter().map(|tokens| tokens.concat()) {
            let valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(json::is_value(text.as_bytes()), valid, "{}", text);
        }
    }

    #[test]
    fn any_bytes_are_numbered_without_gaps(text in soup(), noise in any::<Vec<u8>>(), head in select(&["", "\x1f", "sep=", "{\"millrace_envelope\":1,"][..])) {
        for format in crate::Format::ALL {
            let object = object("x", [head.as_bytes(), text.as_bytes(), &noise].concat());
            let items = object.with(&format!(r#"{{"format":"{format}","key":"a.a"}}"#)).read_in(7, 50, None).items;
            prop_assert!(items.iter().map(|item| item.0).eq(1..=items.len() as u64));
        }
    }
}
