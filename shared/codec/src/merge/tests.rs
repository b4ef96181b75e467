use std::io::Write;

use proptest::prelude::*;

use super::*;
use crate::{
    Codec, Compression, Reader, Reading, Step,
    compress::{
        Joiner,
        tests::{decompress, mixed_text, noise},
    },
    sequencefile::{Layout, SYNC_ESCAPE, tests as sequence},
};

const MARKER: Marker = [9; 16];

/// Feeds `file` in steps, and takes a piece whenever there is `step` of it.
fn convert(name: &str, file: &[u8], step: usize) -> Result<(Input, Vec<Piece>), Fault> {
    let (mut input, mut pieces, mut rest) = (Input::new(name, MARKER), Vec::new(), file);
    let mut progress = Progress::NeedsInput;
    while progress != Progress::Done {
        if progress == Progress::NeedsInput {
            let bytes = rest.split_off(..step.min(rest.len())).unwrap();
            input.push(Bytes::copy_from_slice(bytes), rest.is_empty());
        }
        progress = input.advance(step)?;
        pieces.extend((progress != Progress::NeedsInput).then(|| input.take()));
    }
    Ok((input, pieces))
}

/// The merged file's name and bytes.
fn merge(name: &str, files: &[impl AsRef<[u8]>], step: usize) -> (String, Vec<u8>) {
    let mut inputs: Vec<_> = files.iter().map(|file| convert(name, file.as_ref(), step).unwrap()).collect();
    inputs.retain(|(input, _)| input.kind().is_some());
    let mut output = inputs.first().and_then(|(input, _)| input.output()).unwrap_or(Output::empty(name));
    let mut bytes = vec![output.header()];
    for (input, pieces) in inputs {
        assert_eq!(input.kind(), Some(output.kind()));
        bytes.extend(pieces.into_iter().flat_map(|piece| output.add(piece)));
    }
    bytes.push(output.finish());
    (format!("x{}{}", output.extension([name].into_iter()), output.codec().extension()), bytes.concat())
}

fn pack(codec: Codec, text: &[u8]) -> Vec<u8> {
    let (mut joiner, mut body) = (Joiner::new(codec), Vec::new());
    joiner.add(Compression::from(codec).compress_into(text, &mut body));
    [joiner.header(), &body, &joiner.trailer()].concat()
}

/// One member, with a name in its header and a flush after each of `texts` but the last.
fn member(texts: &[Vec<u8>], level: u32) -> Vec<u8> {
    let mut gzip = flate2::GzBuilder::new().filename("a").write(Vec::new(), flate2::Compression::new(level));
    for (index, text) in texts.iter().enumerate() {
        if index > 0 {
            gzip.flush().unwrap();
        }
        gzip.write_all(text).unwrap();
    }
    gzip.finish().unwrap()
}

fn records(name: &str, file: &[u8]) -> Vec<Vec<u8>> {
    let mut reader = Reader::new(name, &Reading::default(), 1 << 24, None).unwrap();
    reader.push(Bytes::copy_from_slice(file));
    reader.finish();
    let mut records = Vec::new();
    while let Step::Piece(piece) = reader.step().unwrap() {
        assert_eq!(piece.rejects, []);
        records.extend(piece.batch.iter().map(|record| record.value().unwrap().to_vec()));
    }
    records
}

fn refusal(name: &str, file: &[u8]) -> String {
    convert(name, file, 1 << 20).err().expect("the file was taken").reason
}

fn kind(name: &str, file: &[u8]) -> Option<Kind> {
    convert(name, file, 1 << 20).unwrap().0.kind().cloned()
}

fn codec() -> impl Strategy<Value = Codec> {
    prop::sample::select(vec![Codec::Gzip, Codec::Zstd, Codec::None])
}

/// A name, and files that may be merged under it.
fn text_files() -> impl Strategy<Value = (&'static str, Vec<String>)> {
    let value = r#"(\{"a":[1-9]\}|\[1,\[\]\]|"b,\]"|7|\{\n  "a": 1\n\})"#;
    let files = |pattern: &str| {
        let file = prop::string::string_regex(&format!("\u{feff}?{pattern}")).unwrap();
        prop::collection::vec(file, 1..5)
    };
    prop_oneof![
        (Just("x.log"), files("[ab\r\n]{0,12}")),
        (Just("x.ndjson"), files(&format!("({value}(\r?\n)+){{0,3}}{value}?"))),
        (Just("x.json"), files(&format!(r"(\[({value},\n?){{0,3}}{value}\]|\[\]|{value}\n{value})\n?"))),
        (Just("x.csv"), files("(id|\"id\"),note(\r?\n([0-9],(a|\"b\n,\"\"\")|,)){0,4}(\r?\n)?")),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_merged_file_reads_as_its_inputs_did((name, texts) in text_files(), codec in codec(), step in 1..60usize) {
        let name = format!("{name}{}", codec.extension());
        let files: Vec<_> = texts.iter().map(|text| pack(codec, text.as_bytes())).collect();
        let (merged_name, merged) = merge(&name, &files, step);
        let expected: Vec<_> = files.iter().flat_map(|file| records(&name, file)).collect();
        prop_assert_eq!(records(&merged_name, &decompress(codec, &merged)), expected);
    }

    #[test]
    fn gzip_files_join_into_one_member_without_compressing_again(
        files in prop::collection::vec(prop::collection::vec((prop::collection::vec(mixed_text(), 0..3), 0..=9u32), 1..3), 1..3),
        step in prop_oneof![1..8usize, 8..100_000usize],
    ) {
        let (mut stored, mut expected) = (Vec::new(), Vec::new());
        for members in &files {
            let mut file = member(&[b"first".to_vec()], 6);
            expected.extend(b"first");
            for (texts, level) in members {
                let texts: Vec<_> = texts.iter().map(|text| text[..text.len().min(step * 300)].to_vec()).collect();
                file.extend(member(&texts, *level));
                expected.extend(texts.concat());
            }
            match expected.last() {
                Some(b'\n') => {}
                Some(b'\r') => expected.extend(b"\r\n"),
                _ => expected.push(b'\n'),
            }
            stored.push(file);
        }
        let (_, merged) = merge("x.log.gz", &stored, step);
        prop_assert!(decompress(Codec::Gzip, &merged) == expected);
        // Text that was stored at level 0 would have shrunk.
        prop_assert!(merged.len().abs_diff(stored.concat().len()) < 150);
    }

    #[test]
    fn a_cut_or_damaged_archive_is_refused(zstd: bool, at: prop::sample::Index, cut: bool) {
        let codec = if zstd { Codec::Zstd } else { Codec::Gzip };
        let text = [&b"text"[..], &noise(1, 5, 3000), b"\n"].concat();
        let mut file = pack(codec, &text);
        let at = 10 + at.index(file.len() - 10);
        if cut { file.truncate(at) } else { file[at] ^= 0x10 }
        // A flip in padding changes nothing.
        if convert("x.log", &file, 500).is_ok() {
            prop_assert!(!cut && decompress(codec, &merge("x.log", &[file], 500).1) == text);
        }
    }

    #[test]
    fn sequence_files_keep_their_payloads(
        layout in sequence::layout(),
        files in prop::collection::vec(sequence::payloads(), 1..4),
        step in 1..500usize,
    ) {
        let file = |(payloads, marker): (&Vec<_>, u8)| sequence::file(&sequence::header(layout.clone(), marker), payloads).0;
        let (_, merged) = merge("x", &files.iter().zip(6..).map(file).collect::<Vec<_>>(), step);
        let payloads = files.into_iter().flatten().flatten().collect();
        prop_assert_eq!(sequence::walk(&merged, 1000), Ok((sequence::header(layout, MARKER[0]), payloads)));
    }
}

#[test]
fn sync_entries_are_spread_and_never_side_by_side() {
    let sync = [&SYNC_ESCAPE[..], &MARKER].concat();
    for (files, records) in [(300, 1), (1, 300), (3, 100)] {
        let payloads = [vec![None, None], vec![Some(vec![0; 4000]); records], vec![None]].concat();
        let file = sequence::file(&sequence::header(Layout::Plain, 1), &payloads).0;
        let (_, merged) = merge("x", &vec![file; files], 64 << 10);
        let places: Vec<_> = memchr::memmem::find_iter(&merged, &sync).collect();
        assert!(places.len() >= 10, "{places:?}");
        assert!(places.windows(2).all(|pair| (4000..210_000).contains(&(pair[1] - pair[0]))), "{places:?}");
    }
}

#[test]
fn headers_marks_and_brackets_do_not_land_inside() {
    let text = |name, files: &[&str]| String::from_utf8(merge(name, files, 100).1).unwrap();
    assert_eq!(text("x", &["a", "", "\u{feff}b\n"]), "a\nb\n");
    assert_eq!(text("x.csv", &["id", "\u{feff}id\r\n1\r\n", "id\n2"]), "id\n1\r\n2\n");
    assert_eq!(text("x.json", &["[{\n \"a\": 1.10\n}, 2]", "[]", "{}"]), "{\n \"a\": 1.10\n}\n2\n{}\n");
    assert_eq!(merge("x.json", &["[[1,2]]"], 100), ("x.jsonl".into(), b"[1,2]\n".to_vec()));
    assert_eq!(merge("x", &[b"\xff\xfea\0\xe9\0"], 100).1, "aé\n".as_bytes());
    let twice = pack(Codec::Gzip, &pack(Codec::Zstd, b"a"));
    assert_eq!(decompress(Codec::Gzip, &merge("x.gz", &[twice], 100).1), b"a\n");
}

#[test]
fn a_header_is_taken_off_a_gzip_file_without_compressing_it_all_again() {
    for seed in 0..32 {
        let letters = noise(seed, 4, 150_000 + 250_000 * (seed as usize % 2));
        let rows: Vec<_> = letters.iter().map(|&letter| b"abcdefghijklmn\n\n"[usize::from(letter)]).collect();
        // The last member is stored, and would shrink.
        let files = [
            member(&[[b"id\n", &rows[..], b"\n"].concat()], 2 + seed as u32 % 5),
            member(&[vec![b'z'; 60_000]], 0),
        ];
        let (_, merged) =
            merge("x.csv.gz", &[files.concat(), files.concat()], [1 << 20, 5000][seed as usize / 16]);
        let body = [&rows[..], b"\n", &[b'z'; 60_000], b"\n"].concat();
        assert!(decompress(Codec::Gzip, &merged) == [b"id\n", &body[..], &body].concat(), "seed {seed}");
        assert!(merged.len() > 2 * files[0].len() + 60_000, "seed {seed}");
    }
}

#[test]
fn a_large_input_comes_in_bounded_pieces() {
    let text = [&b"id\n"[..], &b"0123456789abcdef0123456789abcde\n".repeat(200_000)].concat();
    let (_, pieces) = convert("x.csv", text.as_slice(), 256 << 10).unwrap();
    assert!(pieces.iter().all(|piece| piece.size < 2 << 20));
    assert_eq!(pieces.iter().map(|piece| piece.records).sum::<u64>(), 200_000);
}

#[test]
fn only_like_files_share_a_kind() {
    assert_eq!(kind("x.csv", b"id,n\r\n1,2"), kind("x.CSV", b"\"id\",n\n"));
    assert_ne!(kind("x.csv", b"id\n1"), kind("x.csv", b"other\n1"));
    assert_ne!(kind("x.csv", b"a,b\n1,2"), kind("x.csv", b"a;b\n1;2"));
    assert_ne!(kind("x", b"a"), kind("x", &pack(Codec::Gzip, b"a")));
    assert_ne!(kind("x.json", b"{}"), kind("x.json", br#"{"Records":[{"eventName":"a"}]}"#));
    assert_eq!(kind("x.gz", b""), None);
}

#[test]
fn what_cannot_be_merged_says_why() {
    assert_eq!(refusal("x.bin", &noise(1, 8, 2000)), "it is neither text nor a SequenceFile");
    assert!(refusal("x", b"PAR1\x15\x04\x15\x10").contains("Parquet"));
    assert!(refusal("x.csv", b"id\n\"open\n").contains("never closed"));
    assert!(refusal("x.json", b"{\"n\":1}\n{\"n\":").starts_with("record 2 "));
    assert!(refusal("x.json", b"[1,2").contains("cut short"));
    assert_eq!(refusal("x.csv", b"Report\na,b\n1,2\n3,4\n"), "the first row does not fit the rows below it");
    assert!(refusal("x.gz", &[pack(Codec::Gzip, b"a"), b"junk".to_vec()].concat()).contains("followed by"));
    assert!(refusal("x", b"\xff\xfea\0\0\xd8b\0").contains("UTF-16"));
}

#[test]
fn a_table_whose_separator_more_rows_could_change_is_refused() {
    for doubtful in ["\ta;\nb\t\"", ",\t\t\t\n,b\n", ";\na;\"b\n"] {
        assert!(refusal("x.csv", doubtful.as_bytes()).contains("two separators"), "{doubtful}");
    }
    for clear in ["a,b;c\n1,2;3\n4;5\n", "sep=;\na,b;c\n1\n", "a;b\n1\n", "a,b", "\"a\",\"b,\nc\"\r\n1\n"] {
        assert!(kind("x.csv", clear.as_bytes()).is_some(), "{clear}");
    }
}

#[test]
fn a_second_byte_order_mark_does_not_become_the_first() {
    assert_eq!(merge("x.log", &["\u{feff}\u{feff}a\n"], 99).1, "\n\u{feff}a\n".as_bytes());
}
