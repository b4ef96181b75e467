use std::io::Write;

use super::{LIMIT, gzip, object};
use crate::{
    CutAt,
    sequencefile::{Header, Layout, SYNC_ESCAPE, Schema, vint},
};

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
    let codecs = ["DefaultCodec", "GzipCodec", "SnappyCodec", "ZStandardCodec"].map(String::from);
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
fn a_byte_order_mark_before_the_header_is_a_fault() {
    let marked = [crate::sniff::BOM, &file(Layout::Plain, 1)].concat();
    assert!(object("x", marked).fault().contains("byte order mark"));
}
