//! The library calls underneath millrace, on text that is already in memory: no S3, no protocol.
//!
//! It is a driver, as `tests/bench/driver.py` describes.

mod kafka;

use std::{
    collections::HashMap,
    error::Error,
    hint::black_box,
    io::{self, Read},
};

use libdeflater::{CompressionLvl, Compressor};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Settings<'a> = HashMap<&'a str, &'a str>;

/// roll's default levels, and about the amount that it compresses at once.
const GZIP_LEVEL: i32 = 5;
const ZSTD_LEVEL: i32 = 3;
const CHUNK: usize = 1 << 20;

fn main() -> Result<()> {
    let mut lines = io::stdin().lines();
    while let Some(request) = lines.next().transpose()? {
        let settings: Settings = request.split('\t').filter_map(|pair| pair.split_once('=')).collect();
        let text = settings.get("file").map(std::fs::read).transpose()?.unwrap_or_default();
        let copies = settings.get("copies").map_or(Ok(1), |copies| copies.parse())?;
        let is_zstd = settings.get("undo") == Some(&"zstd");
        let packed = is_zstd.then(|| zstd::bulk::compress(&text, ZSTD_LEVEL)).transpose()?;
        println!("ready");
        lines.next();
        let answer = match settings["task"] {
            "produce" => {
                if let Some(packed) = &packed {
                    inflate(|| zstd::Decoder::with_buffer(&packed[..]), copies)?;
                }
                kafka::produce(&settings, &text, copies)?
            }
            "count" => kafka::count(&settings)?,
            "compress" => compress(&settings, &text, copies)?,
            "inflate" => inflate(|| Ok(flate2::bufread::MultiGzDecoder::new(&text[..])), copies)?,
            task => return Err(format!("{task} is no task").into()),
        };
        println!("done {answer}");
        lines.next();
    }
    Ok(())
}

/// Returns the compressed size.
fn compress(settings: &Settings, text: &[u8], copies: usize) -> Result<usize> {
    let mut gzip = Compressor::new(CompressionLvl::new(GZIP_LEVEL).expect("a level of libdeflate"));
    let mut zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
    let mut out = vec![0; 2 * CHUNK];
    let mut size = 0;
    for chunk in (0..copies).flat_map(|_| text.chunks(CHUNK)) {
        size += match settings.get("codec") {
            Some(&"zstd") => zstd.compress_to_buffer(chunk, out.as_mut_slice())?,
            _ => gzip.gzip_compress(chunk, &mut out)?,
        };
    }
    Ok(size)
}

/// Returns the inflated size.
fn inflate<R: Read>(open: impl Fn() -> io::Result<R>, copies: usize) -> Result<usize> {
    let mut out = vec![0; CHUNK / 4];
    let mut size = 0;
    for _ in 0..copies {
        let mut decoder = open()?;
        while let count @ 1.. = decoder.read(black_box(&mut out))? {
            size += count;
        }
    }
    Ok(size)
}
