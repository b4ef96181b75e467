use std::io::Write;

use super::{LIMIT, gzip, object};
use crate::{
    CutAt, Reader, Reading, Step,
    sequencefile::{Header, Layout, SYNC_ESCAPE, Schema, vint},
};

const CODECS: [&str; 4] = ["DefaultCodec", "GzipCodec", "SnappyCodec", "ZStandardCodec"];

fn compress(codec: &str, raw: &[u8]) -> Vec<u8> {
    let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
    match codec {
        "GzipCodec" => gzip(raw),
        "ZStandardCodec" => zstd::encode_all(raw, 1).unwrap(),
        "SnappyCodec" => {
            let chunks = raw.chunks(999).map(|chunk| snap::raw::Encoder::new().compress_vec(chunk).unwrap());
            length(raw)
                .into_iter()
                .chain(chunks.flat_map(|chunk| [&length(&chunk), &chunk[..]].concat()))
                .collect()
        }
        _ => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(raw).unwrap();
            encoder.finish().unwrap()
        }
    }
}

/// The key `k` with the value `value`, `count` times over, twice.
fn file(layout: Layout, count: usize) -> Vec<u8> {
    let (key, value) = (b"\x01k", b"\0\0\0\x05value");
    let (key_class, value_class) =
        ("org.apache.hadoop.io.Text".into(), "org.apache.hadoop.io.BytesWritable".into());
    let mut body = [&SYNC_ESCAPE[..], &[7; 16]].concat();
    if let Layout::Blocks(codec) = &layout {
        vint::write(count as i64, &mut body);
        for each in [&[2][..], key, &[9], value] {
            let buffer = compress(codec, &each.repeat(count));
            vint::write(buffer.len() as i64, &mut body);
            body.extend(buffer);
        }
    } else {
        let value = if let Layout::Records(codec) = &layout { compress(codec, value) } else { value.into() };
        body.extend(
            [&(value.len() as u32 + 2).to_be_bytes(), &[0, 0, 0, 2], &key[..], &value].concat().repeat(count),
        );
    }
    let mut file = Vec::new();
    Header { schema: Schema { key_class, value_class, layout }, metadata: Vec::new(), marker: [7; 16] }
        .write(&mut file);
    [file, body.repeat(2)].concat()
}

#[test]
fn every_layout_is_read_resumed_and_cut() {
    let codecs = CODECS.map(String::from);
    let layouts =
        codecs.into_iter().flat_map(|it| [(Layout::Records(it.clone()), 5), (Layout::Blocks(it), 9000)]);
    for (layout, count) in layouts.chain([(Layout::Plain, 600)]) {
        let bytes = file(layout, count);
        let source = object("part-0", &bytes);
        let whole = source.read_in(1001, LIMIT, None);
        assert_eq!(whole.shown(), vec!["value"; 2 * count]);
        assert_eq!(whole.keys, vec![Some("k".into()); 2 * count]);
        for position in &whole.positions {
            assert_eq!(
                source.read_in(7, LIMIT, Some(position)).items,
                whole.items[position.records() as usize..]
            );
        }
        let pieces = source.cut(CutAt { lines: Some(count as u64), size: None }, 7, None).unwrap();
        assert_eq!(pieces.iter().map(|(piece, _)| piece.records().len()).collect::<Vec<_>>(), [count; 2]);
        assert!(object("part-0", &bytes[..bytes.len() - 1]).fault().contains("cut short"));
    }
    assert!(object("x", file(Layout::Records("Lz4Codec".into()), 1)).fault().contains("Lz4Codec"));
}

#[test]
fn a_block_is_read_up_to_its_limit() {
    for codec in CODECS {
        // A record takes 13 bytes of it.
        let first = |count| {
            let bytes = file(Layout::Blocks(codec.into()), count);
            let mut reader = Reader::new("part-0", &Reading::default(), LIMIT, None).unwrap();
            reader.push(bytes.into());
            reader.finish();
            let piece = loop {
                let Ok(Step::Piece(piece)) = reader.step() else { panic!("{codec} gives no piece") };
                if piece.position.records() > 0 {
                    break piece;
                }
            };
            (
                piece.batch.iter().next().map(|it| it.value().unwrap().to_vec()),
                piece.rejects.into_iter().next(),
            )
        };
        assert_eq!(first((20 << 20) / 13), (Some(b"value".into()), None));
        let (value, reject) = first((20 << 20) / 13 + 1);
        assert!(value.is_none() && reject.unwrap().reason.contains("more than 20 MiB"), "{codec}");
    }
}

#[test]
fn a_wrong_checksum_spoils_a_block_or_one_record() {
    let spoiled = |layout| {
        let mut bytes = file(layout, 3);
        *bytes.last_mut().unwrap() ^= 1;
        object("part-0", bytes).read()
    };
    let blocks = spoiled(Layout::Blocks("DefaultCodec".into()));
    assert_eq!(blocks.shown(), ["value"; 3]);
    assert!(blocks.fault.unwrap().contains("is corrupt"));
    let records = spoiled(Layout::Records("DefaultCodec".into()));
    assert_eq!(records.items.iter().filter(|(_, value)| value.is_ok()).count(), 5);
    assert_eq!(records.items[5], (6, Err("the record has a value that cannot be decompressed".into())));
}

#[test]
fn a_byte_order_mark_before_the_header_is_a_fault() {
    let marked = [crate::sniff::BOM, &file(Layout::Plain, 1)].concat();
    assert!(object("x", marked).fault().contains("byte order mark"));
}
