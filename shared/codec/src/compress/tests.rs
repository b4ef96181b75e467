use std::io::Read;

use proptest::prelude::*;

use super::*;

/// Reads as the strictest readers do: gzip must be one member, with nothing after it.
pub fn decompress(codec: Codec, object: &[u8]) -> Vec<u8> {
    match codec {
        Codec::Gzip => {
            let mut member = flate2::bufread::GzDecoder::new(object);
            let mut text = Vec::new();
            member.read_to_end(&mut text).unwrap();
            assert!(member.into_inner().is_empty(), "more than one member");
            text
        }
        Codec::Zstd => zstd::decode_all(object).unwrap(),
        Codec::None => object.to_vec(),
    }
}

fn join(compression: Compression, texts: &[Vec<u8>]) -> Vec<u8> {
    let mut joiner = Joiner::new(compression.codec());
    let mut object = joiner.header().to_vec();
    for text in texts {
        let chunk = compression.compress(text.clone());
        joiner.add(chunk.checksum);
        object.extend(chunk.bytes);
    }
    object.extend(joiner.trailer());
    object
}

/// Random bytes of `bits` bits each: 0 gives one long run, and 8 gives stored blocks.
pub fn noise(mut seed: u64, bits: u32, len: usize) -> Vec<u8> {
    let next = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 56 >> (8 - bits)) as u8
    };
    std::iter::repeat_with(next).take(len).collect()
}

/// Stretches of different character, so that every type of block comes first, last and alone.
pub fn mixed_text() -> impl Strategy<Value = Vec<u8>> {
    let stretch = (any::<u64>(), 0..=8u32, prop_oneof![0..40usize, 0..600usize, 5000..15000usize]);
    prop::collection::vec(stretch, 0..4).prop_map(|stretches| {
        stretches.into_iter().flat_map(|(seed, bits, len)| noise(seed, bits, len)).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn joined_chunks_read_as_their_texts(
        texts in prop::collection::vec(mixed_text(), 0..5),
        codec in prop::sample::select(vec![Codec::Gzip, Codec::Gzip, Codec::Gzip, Codec::Zstd, Codec::None]),
        level in 1..=12,
    ) {
        let compression = codec.at_level((codec != Codec::None).then_some(level)).unwrap();
        prop_assert!(decompress(codec, &join(compression, &texts)) == texts.concat());
    }
}

#[test]
fn a_chunk_may_hold_several_streams() {
    let texts = [noise(1, 3, 700_001), noise(2, 8, 300_000), noise(3, 0, 300_001)];
    assert!(decompress(Codec::Gzip, &join(Codec::Gzip.into(), &texts)) == texts.concat());
}

#[test]
fn the_end_of_a_single_block_is_found_without_inflating() {
    let mut compressor = libdeflater::Compressor::default();
    for seed in 0..200 {
        let mut stream = vec![0; 4000];
        let len = compressor.deflate_compress(&noise(seed, 4, 3000), &mut stream).unwrap();
        let boundary = splice::Inflater::raw().step(&mut &stream[..len]).unwrap().boundary.unwrap();
        assert_eq!(last_block::end(&stream[..len], 0), Some(len * 8 - boundary.unused_bits));
    }
}

#[test]
fn empty_blocks_reach_any_bit() {
    for bit in 0..8 {
        // An empty last block, which begins at that bit.
        let ([first, second, third, _], mut stream) = ((0b011u32 << bit).to_le_bytes(), Vec::new());
        splice::pad_to_bit(&mut stream, first | ((1 << bit) - 1), bit);
        stream.extend([second, third]);
        assert_eq!(libdeflater::Decompressor::new().deflate_decompress(&stream, &mut [0; 9]), Ok(0), "{bit}");
        assert_eq!(flate2::read::DeflateDecoder::new(&stream[..]).read_to_end(&mut Vec::new()).unwrap(), 0);
    }
}

#[test]
fn an_empty_zstd_object_has_a_frame() {
    assert!(join(Codec::Zstd.into(), &[]).starts_with(&[0x28, 0xb5, 0x2f, 0xfd]));
}

#[test]
fn names_and_levels_are_checked() {
    assert_eq!("GZIP".parse(), Ok(Codec::Gzip));
    assert_eq!(Codec::Zstd.to_string().parse(), Ok(Codec::Zstd));
    assert_eq!("lz4".parse::<Codec>(), Err(CodecError::Unknown("lz4".into())));
    assert_eq!(
        Codec::Gzip.at_level(Some(13)).unwrap_err().to_string(),
        "gzip has the levels 1 to 12, not 13"
    );
    assert_eq!(Codec::None.at_level(Some(1)), Err(CodecError::NoLevels));
}
