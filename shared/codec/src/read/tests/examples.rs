use super::{LIMIT, gzip, object};
use crate::{BatchBuilder, CutAt, Field, FieldPath, Position, Reader, Reading, Step, envelope, json};

pub const TRAIL: &str = r#"{"Records":[{"eventVersion":"1.08","n":1}, {"eventVersion":"1.08","n":2}]}"#;
pub const WATCH: &str = concat!(
    r#"{"messageType":"CONTROL_MESSAGE","logGroup":"","logStream":"","logEvents":[{"message":"hi"}]}"#,
    r#"{"messageType":"DATA_MESSAGE","logGroup":"g","logStream":"s","logEvents":[{"id":"1"},{"id":"2"}]}"#,
    r#"{"logEvents":[{"id":"3"}],"logGroup":"h","logStream":"t"}"#,
);

#[test]
fn compression_is_known_by_its_bytes() {
    let members = [gzip("a\nb"), gzip(""), gzip("c\r\n\nd\n"), vec![0; 9]].concat();
    let zstd = zstd::encode_all(&members[..], 1).unwrap();
    for bytes in [gzip(&members), zstd, members] {
        assert_eq!(object("x.log", bytes).records(), ["a", "bc", "d"]);
    }
    assert!(object("x", gzip(gzip(gzip("a")))).fault().contains("more than twice"));
    assert!(object("x", [gzip("a"), b"junk".into()].concat()).fault().contains("followed by"));
}

#[test]
fn a_cut_archive_is_a_fault_and_gives_no_partial_line() {
    let text: String = (0..20_000).map(|n| format!("{n}.\n")).collect();
    for whole in [gzip(&text), zstd::encode_all(text.as_bytes(), 1).unwrap()] {
        let outcome = object("x", &whole[..whole.len() - 900]).read();
        assert!(outcome.shown().iter().all(|line| line.ends_with('.')));
        assert!(outcome.fault.unwrap().contains("cut short"));
    }
}

#[test]
fn binary_containers_are_named() {
    let heads: [(&[u8], _); 6] = [
        (b"PAR1\x15\x04", "Parquet"),
        (b"Obj\x01", "Avro"),
        (b"ORC\x11\0", "ORC"),
        (b"PK\x03\x04", "zip"),
        (b"BZh91AY&SY", "bzip2"),
        (b"\xFD7zXZ\0", "xz"),
    ];
    for (head, name) in heads {
        assert!(object("x.log", gzip(head)).fault().contains(name));
    }
    assert_eq!(object("x", "ORCHARD\nSEQ").records(), ["ORCHARD", "SEQ"]);
}

#[test]
fn json_values_keep_their_bytes() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("x.NDJSON", "\u{feff}{\"n\":1}\r\n\r\n{\"n\":2}", &["{\"n\":1}", "{\"n\":2}"]),
        ("a.json", "{}{\"n\":2} 3 \"x\"", &["{}", "{\"n\":2}", "3", "\"x\""]),
        ("a.json", "[\n  {\n    \"n\": 1\n  },\n  1E400\n]\n", &["{\n    \"n\": 1\n  }", "1E400"]),
        ("a.json", "[1]\n[2]", &["[1]", "[2]"]),
        ("a.jsonl", "[1,2]", &["[1,2]"]),
        ("a.json", "[{\"a\":NaN,\"b\":[1,2]},007,2]", &["!", "!", "2"]),
        ("a.json", "{\"n\":1}\n{\"n\":\n{\"n\":3}\n", &["{\"n\":1}", "!", "{\"n\":3}"]),
        ("a.json", "2027-01-01 up\n[INFO] x\n200 OK\n{}", &["!", "!", "!", "{}"]),
        ("a.json", "{\n  \"a\": x,\n  \"b\": [\n    {}\n  ]\n}\n{\n}", &["!", "{\n}"]),
        ("a.json", "", &[]),
    ];
    for (name, text, records) in cases {
        assert_eq!(object(name, text).records(), *records, "{text}");
    }
    assert!(object("a.json", "[1,2").fault().contains("cut short"));
    assert!(object("a.jsonl", "[".repeat(2000)).read().reason(1).contains("1024"));
}

#[test]
fn keys_come_from_fields() {
    let text =
        r#"{"u":{"id":9007199254740993}} {"u.id":"a\u00e9\ud83d\ude00"} {"u":{},"id":1} {"u":{"id":null}}"#;
    let keys = object("a.json", text).with(r#"{"key":"u.id"}"#).read().keys;
    assert_eq!(keys, [Some("9007199254740993".into()), Some("aé😀".into()), None, None]);
    assert_eq!(
        object("a.csv", "n,ID\n1,\"a\"\"\"").with(r#"{"key":"id"}"#).read().keys,
        [Some("a\"".into())]
    );
    assert_eq!(FieldPath::new("é").find(br#"{"a":"}","\u00e9" : 1.10 ,"#), Some(Field::Number(b"1.10")));
}

#[test]
fn an_oversize_record_is_one_reject() {
    let long = "x".repeat(3 << 20);
    for (name, head) in [("a.log", ""), ("a.json", ""), ("a.csv", "h\n")] {
        let outcome = object(name, format!("{head}1\n\"{long}\"\r\n2\n")).read_in(100_000, LIMIT, None);
        assert_eq!(
            outcome.items.iter().map(|(_, item)| item.is_ok()).collect::<Vec<_>>(),
            [true, false, true]
        );
        assert!(outcome.reason(2).contains("--max-record-size"));
    }
}

#[test]
fn tables_as_people_save_them() {
    let saved = [
        "id,price\n1,\"2,50\"",
        "id;price\n1;2,50\n",
        "id; price\n1; 2,50\n",
        "id;price;\n1;2,50;\n",
        "\u{feff}sep=|\r\nid|price\r\n\r\n|\r\n1|2,50\r\n",
        "\n\"id\"\t\"price\"\r1\t2,50\t\r",
    ];
    for text in saved {
        assert_eq!(object("x.CSV.gz", gzip(text)).records(), [r#"{"id":"1","price":"2,50"}"#], "{text}");
    }
    let quoted = object("x.csv", "id,note\r\n007,\"two\nlines, one \"\"row\"\"\"\r\n");
    assert_eq!(quoted.records(), [r#"{"id":"007","note":"two\nlines, one \"row\""}"#]);
    assert_eq!(object("x.csv", "a,,a\n1,2,3").records(), [r#"{"a":"1","column_2":"2","a_2":"3"}"#]);
    assert_eq!(object("x.tsv", "a\n\"Hi\" she said").records(), [r#"{"a":"\"Hi\" she said"}"#]);
    assert_eq!(object("x.csv", "1;2").with(r#"{"columns":["a","b"]}"#).records(), [r#"{"a":"1","b":"2"}"#]);
    let broken = object("x.csv", "a,b\n1\n1,\"x\n2,\"y\n3,4\n5,\"z\n6,7\n");
    assert_eq!(broken.records(), ["!", "!", r#"{"a":"3","b":"4"}"#, "!"]);
}

#[test]
fn a_title_asks_for_skip_rows() {
    for title in ["Sales", "Sales,,", "Sales, 2027"] {
        let table = object("x.csv", format!("{title}\n\na,b,c\n1,2,3\n"));
        assert!(table.fault().contains("--skip-rows"));
        assert_eq!(table.with(r#"{"skip_rows":1}"#).records(), [r#"{"a":"1","b":"2","c":"3"}"#]);
    }
}

#[test]
fn a_title_as_wide_as_its_table_is_not_the_header() {
    let titled = [
        "Sales, January\nid,sum\nx,2\ny,-3\n",
        "Details,,Values\nid,day,sum\n1,Monday,2\n",
        ",2026,2027\ntown,low,high\nOslo,1,2\n",
        "Staff, by town\nname,town\nAda,Oslo\n",
        "Staff, January 5, 2027\nname,town,team\nAda,Oslo,red\n",
        "North, south, east, west\r\n\r\na,b,c,d\r\nw,x,y,z\r\n",
        "North, south, east, west\na,b,c,d\nw,x,y,1\n",
    ];
    for text in titled {
        assert!(object("x.csv", text).fault().contains("--skip-rows"), "{text}");
    }
    let doubtful = object("x.csv", "id, sum\nx,a\ny,b\n");
    assert!(doubtful.fault().contains("--skip-rows 0"));
    let said = doubtful.with(r#"{"skip_rows":0}"#);
    assert_eq!(said.records(), [r#"{"id":"x","sum":"a"}"#, r#"{"id":"y","sum":"b"}"#]);
    let headers = [
        "id, sum\n1,2\n3,4\n",
        "id, sum\nx,\ny,4\n",
        "id,sum\nx,none\ny,4\n",
        ",low,high\nOslo,1,2\nRome,3,4\n",
        ",town\nAda,Oslo\nBo,Rome\n",
        "id, sum\nx, a\ny, b\n",
        "a, b, c, d\ns,t,u,v\nw,x,y,z\n",
    ];
    for text in headers {
        assert_eq!(object("x.csv", text).records().len(), 2, "{text}");
    }
}

#[test]
fn encodings() {
    let latin = object("b.csv", b"name\ncaf\xe9\n");
    assert!(latin.read().reason(1).contains("--encoding"));
    assert_eq!(latin.with(r#"{"encoding":"windows-1252"}"#).records(), [r#"{"name":"café"}"#]);
    let wide: Vec<u8> = "\u{feff}name\r\ncafé".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(object("b.csv", &wide).records(), [r#"{"name":"café"}"#]);
    assert!(object("b.csv", &wide[2..]).fault().contains("--encoding utf-16le"));
}

#[test]
fn a_header_in_unmarked_utf16_of_any_script_asks_for_the_encoding() {
    let text = "имя,город\nАда,Осло\n";
    for (encoding, bytes) in [("utf-16le", u16::to_le_bytes as fn(_) -> _), ("utf-16be", u16::to_be_bytes)] {
        let table = object("b.csv", text.encode_utf16().flat_map(bytes).collect::<Vec<_>>());
        assert!(table.fault().contains(encoding));
        let named = table.with(&format!(r#"{{"encoding":"{encoding}"}}"#));
        assert_eq!(named.records(), [r#"{"имя":"Ада","город":"Осло"}"#]);
    }
}

#[test]
fn aws_logs_are_recognised() {
    assert_eq!(object("x", TRAIL).records()[1], r#"{"eventVersion":"1.08","n":2}"#);
    assert!(object("x.json", r#"{"digestStartTime":"","digestEndTime":""}"#).records().is_empty());
    let event = r#"{"Records":[{"eventVersion":"2.1","eventSource":"aws:s3"}]}"#;
    assert_eq!(object("x.json", event).records(), [event]);
    let events = object("x", gzip(gzip(WATCH))).records();
    assert_eq!(
        events[1..],
        [r#"{"logGroup":"g","logStream":"s","id":"2"}"#, r#"{"logGroup":"h","logStream":"t","id":"3"}"#]
    );
}

#[test]
fn envelopes_keep_everything() {
    const STORED: &str = concat!(
        r#"{"millrace_envelope":1,"topic":"t","partition":3,"offset":1,"timestamp":17,"key_base64":"/wA=","#,
        r#""value":"é\n","headers":[{"name":"h","value":""},{"name":"h","value":null}]}"#,
        "\n",
        r#"{"millrace_envelope":1,"topic":"t","partition":0,"offset":2,"timestamp":null,"key":"","#,
        r#""value":null,"headers":[]}"#,
        "\n"
    );
    let written = |batch: &crate::Batch| {
        let mut out = Vec::new();
        batch.iter().for_each(|record| envelope::write(&mut out, "t", record));
        String::from_utf8(out).unwrap()
    };
    let mut builder = BatchBuilder::default();
    let entry = builder.push(1, Some(b"\xff\0"), Some("é\n".as_bytes()));
    (entry.partition, entry.timestamp) = (3, 17);
    builder.header(b"h", Some(b""));
    builder.header(b"h", None);
    builder.push(2, Some(b""), None).partition = 0;
    assert_eq!(written(&builder.finish()), STORED);

    let mut reader = Reader::new("x.log", &Reading::default(), 7, None).unwrap();
    reader.push(STORED.into());
    reader.finish();
    let Ok(Step::Piece(piece)) = reader.step() else { panic!("no piece") };
    assert_eq!(written(&piece.batch), STORED);
    assert!(object("x", r#"{"millrace_envelope":2}"#).fault().contains("upgrade"));
}

#[test]
fn a_stored_position_resumes() {
    let stored = r#"{"records":1,"offset":8,"layout":{"rows":{"delimiter":59,"names_at":0}},"seekable":true,"head":"YTtiCg=="}"#;
    let position: Position = serde_json::from_str(stored).unwrap();
    let outcome = object("x.csv", "???????\n3;4\n").read_in(3, LIMIT, Some(&position));
    assert_eq!(outcome.items, [(2, Ok(br#"{"a":"3","b":"4"}"#.into()))]);
}

#[test]
fn pieces_keep_the_format() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("x.csv", "a\r\n\"1\n\"\r\n2\r\n3", &["a\r\n\"1\n\"\r\n2\r\n", "a\r\n3"]),
        ("x.json", "[1, 2, 3]", &["[1,\n2]\n", "[3]\n"]),
        ("x.json", "[1]\n{\"bad\n[3]\n", &["[1]\n{\"bad\n", "[[3]\n]\n"]),
        ("x.json", "1\n2\n[x, 3]\n", &["1\n2\n", "\u{feff}\u{feff}[x, 3]\n"]),
    ];
    for (name, text, expected) in cases {
        let pieces = object(name, text).cut(CutAt { lines: Some(2), size: None }, 1, None).unwrap();
        assert_eq!(pieces.into_iter().map(|(piece, _)| piece.bytes).collect::<Vec<_>>(), *expected);
    }
}

#[test]
fn a_line_like_a_signature_may_begin_a_piece() {
    let source = object("x", b"a\r\n\x89PNG\r\n%PDF-\n");
    let pieces = source.cut(CutAt { lines: Some(1), size: None }, 1, None).unwrap();
    assert_eq!(pieces.iter().flat_map(|(piece, _)| piece.records()).collect::<Vec<_>>(), source.records());
}

#[test]
fn a_value_goes_onto_one_line() {
    let mut out = Vec::new();
    assert!(!json::onto_one_line(b"not\njson", &mut out));
    assert!(json::onto_one_line(b"{\r\n  \"a b\": 1.10\n}\n", &mut out));
    assert_eq!(out, b"{\"a b\": 1.10}");
}

#[test]
fn a_line_that_cannot_be_converted_is_not_cut_into_a_sound_one() {
    let broken = object("x.log", b"\xFF\xFEa\0\n\0\x00\xD8\n\0");
    assert_eq!(broken.records(), ["a", "!"]);
    assert!(broken.cut(crate::CutAt { lines: Some(1), size: None }, 99, None).is_none());
}

#[test]
fn a_piece_is_not_read_by_what_its_first_record_looks_like() {
    let source = object("x.log", b"a\n\xFF\xFEb\n\xEF\xBB\xBFc\n\x1F\x8B\x08d\nSEQ\x06e\nPK\x03\x04f\n");
    let pieces = source.cut(crate::CutAt { lines: Some(1), size: None }, 99, None).unwrap();
    assert_eq!(pieces.iter().flat_map(|(piece, _)| piece.records()).collect::<Vec<_>>(), source.records());
}

#[test]
fn a_row_like_utf16_or_a_separator_line_may_begin_a_piece() {
    let source =
        object("x.csv", b"plain\n\0a\0b\0c\0d\0\na\0b\0c\0d\0\nsep=;\n").with(r#"{"columns":["text"]}"#);
    let pieces = source.cut(crate::CutAt { lines: Some(1), size: None }, 99, None).unwrap();
    assert_eq!(pieces.len(), 4);
    assert_eq!(pieces.iter().flat_map(|(piece, _)| piece.records()).collect::<Vec<_>>(), source.records());
}
