//! The gzip join and SequenceFiles: whatever bundle accepts reads, once merged, as its inputs did.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::{Compression, Crc, bufread, write};
use millrace_codec::{
    merge::{Input, Piece, Progress},
    sequencefile::{Header, Layout, SYNC_ESCAPE, Schema, vint},
};

use crate::{
    pick,
    reading::{NAMES, Object, TEXTS},
};

const MAX_TEXT: u64 = 1 << 20;

pub fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = write::GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

/// Gives a deflate stream the trailer that it needs, which no search would find.
fn member(deflated: &[u8]) -> Option<Vec<u8>> {
    let (mut decoder, mut text) = (bufread::DeflateDecoder::new(deflated), Vec::new());
    (&mut decoder).take(MAX_TEXT).read_to_end(&mut text).ok()?;
    let mut crc = Crc::new();
    crc.update(&text);
    let stream = &deflated[..decoder.total_in() as usize];
    Some([&gzip(b"")[..10], stream, &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat())
}

fn convert(name: &str, mut file: &[u8], step: usize) -> Option<(Input, Vec<Piece>)> {
    let (mut input, mut pieces, mut progress) = (Input::new(name, [9; 16]), Vec::new(), Progress::NeedsInput);
    while progress != Progress::Done {
        if progress == Progress::NeedsInput {
            let bytes = file.split_off(..step.min(file.len())).unwrap();
            input.push(Bytes::copy_from_slice(bytes), file.is_empty());
        }
        progress = input.advance(step * 64).ok()?;
        pieces.extend((progress != Progress::NeedsInput).then(|| input.take()));
    }
    Some((input, pieces))
}

/// Merges the file with itself.
fn check_merging(name: &str, file: Vec<u8>, step: usize) -> Option<()> {
    let alone = Object::new(name, file.clone()).read(usize::MAX, None)?;
    let inputs = [convert(name, &file, step)?, convert(name, &file, 1 << 20).expect("steps change the end")];
    let Some(mut output) = inputs[0].0.output() else {
        assert_eq!(alone.items, [], "records are taken for an empty file");
        return None;
    };
    let mut merged = vec![output.header()];
    merged.extend(inputs.into_iter().flat_map(|(_, pieces)| pieces).flat_map(|piece| output.add(piece)));
    merged.push(output.finish());
    let merged = merged.concat();
    if output.codec().extension() == ".gz" {
        let mut decoder = bufread::GzDecoder::new(&merged[..]);
        std::io::copy(&mut decoder, &mut std::io::sink()).expect("the joined stream is damaged");
        assert_eq!(decoder.into_inner(), b"", "the output has more than one member");
    }
    let name = format!("x{}{}", output.extension([name].into_iter()), output.codec().extension());
    let together = Object::new(&name, merged).read(usize::MAX, None)?;
    // The reader guesses from a sample. Twice the odd text may have it refuse the whole.
    let is_refused = !together.is_whole && !file.starts_with(b"SEQ\x06");
    // A table's second byte order mark does not stay in the name of its first column.
    let mut values = alone.items.iter().flatten().filter_map(|(_, value)| value.as_ref());
    let is_marked_twice = values.any(|value| value.starts_with("{\"\u{feff}".as_bytes()));
    if alone.is_whole && !is_refused && !is_marked_twice {
        let twice = alone.items.iter().chain(&alone.items).flatten();
        assert!(together.items.iter().flatten().eq(twice), "merging changes the records");
    }
    Some(())
}

pub fn check_join(input: &[u8]) {
    let [name, shape, step, bytes @ ..] = input else { return };
    let name = pick(NAMES, *name);
    let (name, file) = match shape % 4 {
        0 => (name.to_owned(), Some(bytes.to_vec())),
        1 => (format!("{name}.gz"), member(bytes)),
        2 => (format!("{name}.gz"), member(bytes).map(|member| member.repeat(2))),
        _ => (format!("{name}.gz"), Some(gzip(bytes))),
    };
    file.and_then(|file| check_merging(&name, file, 1 + *step as usize));
}

pub fn join_seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![[&[0, 0, 9][..], &gzip(TEXTS[0])].concat()];
    for (text, name) in TEXTS.iter().zip([0, 2, 1, 3, 3, 4, 1, 0, 0]) {
        let text: Vec<u8> = text.iter().copied().filter(|&byte| byte != 0).collect();
        seeds.push([&[name, 0, 9][..], &text].concat());
        for (level, times) in [(0, 1), (1, 1), (9, 20)] {
            let mut encoder = write::DeflateEncoder::new(vec![name, 1, 9], Compression::new(level));
            encoder.write_all(&text.repeat(times)).unwrap();
            encoder.flush().unwrap();
            encoder.write_all(b"\n").unwrap();
            seeds.push(encoder.finish().unwrap());
        }
    }
    seeds
}

pub fn check_sequence(input: &[u8]) {
    let [choice, rest @ ..] = input else { return };
    let file = [b"SEQ\x06", rest].concat();
    Object::new("x", file.clone()).check(*choice);
    check_merging("x", file, 1 + *choice as usize);
}

pub fn sequence_seeds() -> Vec<Vec<u8>> {
    let codecs = ["Default", "Gzip", "Snappy", "ZStandard"]
        .map(|it| format!("org.apache.hadoop.io.compress.{it}Codec"));
    let packed = codecs.into_iter().flat_map(|codec| [Layout::Records(codec.clone()), Layout::Blocks(codec)]);
    packed.chain([Layout::Plain]).map(|layout| sequence_file(layout).split_off(3)).collect()
}

/// The simplest that each codec takes: all but gzip and zlib are stored as they are.
fn pack(codec: &str, raw: &[u8]) -> Vec<u8> {
    let length = raw.len() as u8;
    if codec.ends_with("GzipCodec") {
        gzip(raw)
    } else if codec.ends_with("SnappyCodec") {
        [&[0, 0, 0, length, 0, 0, 0, length + 2, length, (length - 1) << 2][..], raw].concat()
    } else if codec.ends_with("ZStandardCodec") {
        [&[0x28, 0xb5, 0x2f, 0xfd, 0x20, length, length << 3 | 1, 0, 0][..], raw].concat()
    } else {
        let mut encoder = write::ZlibEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(raw).unwrap();
        encoder.finish().unwrap()
    }
}

fn sequence_file(layout: Layout) -> Vec<u8> {
    let (key, value) = (&b"\x01k"[..], &b"\0\0\0\x02vv"[..]);
    let mut body = [&SYNC_ESCAPE[..], &[7; 16]].concat();
    if let Layout::Blocks(codec) = &layout {
        vint::write(2, &mut body);
        for buffer in [&[2], key, &[6], value].map(|each| pack(codec, &each.repeat(2))) {
            vint::write(buffer.len() as i64, &mut body);
            body.extend(buffer);
        }
    } else {
        let value = if let Layout::Records(codec) = &layout { pack(codec, value) } else { value.into() };
        body.extend([&[0, 0, 0, value.len() as u8 + 2, 0, 0, 0, 2], key, &value].concat());
    }
    let [key_class, value_class] = ["Text", "BytesWritable"].map(|it| format!("org.apache.hadoop.io.{it}"));
    let mut file = Vec::new();
    Header { schema: Schema { key_class, value_class, layout }, metadata: Vec::new(), marker: [7; 16] }
        .write(&mut file);
    [file, body.repeat(2)].concat()
}
