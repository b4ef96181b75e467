//! Turns an object's stored bytes into its text: decompressed, and in UTF-8 where it has to be converted.

use bytes::{Buf, Bytes, BytesMut};
use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::{Fault, inflate::Inflater};
use crate::{Codec, sniff};

/// The most that one call hands on.
const SLICE: usize = 2 << 20;
const MAX_LAYERS: usize = 2;
const SNIFFED: usize = 512;

/// Bytes waiting for the next stage.
#[derive(Default)]
pub struct Pipe {
    pub bytes: Bytes,
    pub closed: bool,
}

impl Pipe {
    pub fn append(&mut self, more: Bytes) {
        if self.bytes.is_empty() {
            self.bytes = more;
        } else {
            append(&mut self.bytes, &more);
        }
    }

    pub fn is_spent(&self) -> bool {
        self.closed && self.bytes.is_empty()
    }
}

/// Grows in place when nothing else holds the buffer, so many small additions take linear time.
pub fn append(bytes: &mut Bytes, more: &[u8]) {
    let mut grown = BytesMut::from(std::mem::take(bytes));
    grown.extend_from_slice(more);
    *bytes = grown.freeze();
}

/// Which encodings to convert.
#[derive(Clone, Copy, PartialEq)]
pub enum Convert {
    All,
    /// Only those in which a byte of a character can look like a line break, quote or bracket.
    MultiByte,
}

pub struct Source {
    /// Each decompressor with its input, outermost first.
    layers: Vec<(Pipe, Inflater)>,
    plain: Pipe,
    sniffed: bool,
    convert: Convert,
    encoding: Option<&'static Encoding>,
    decoder: Option<Decoder>,
    decoded: u64,
    done: bool,
}

impl Source {
    pub fn new(encoding: Option<&'static Encoding>, convert: Convert) -> Source {
        let plain = Pipe::default();
        Source {
            layers: Vec::new(),
            plain,
            sniffed: false,
            convert,
            encoding,
            decoder: None,
            decoded: 0,
            done: false,
        }
    }

    /// For bytes from the middle of an object that is stored as it is read.
    pub fn from_offset(offset: u64) -> Source {
        Source { sniffed: true, decoded: offset, ..Source::new(None, Convert::All) }
    }

    pub fn input(&mut self) -> &mut Pipe {
        self.layers.first_mut().map_or(&mut self.plain, |(pipe, _)| pipe)
    }

    pub fn codec(&self) -> Codec {
        self.layers.first().map_or(Codec::None, |(_, inflater)| inflater.codec())
    }

    pub fn converted_from(&self) -> Option<&'static Encoding> {
        self.decoder.as_ref().map(Decoder::encoding)
    }

    pub fn decoded(&self) -> u64 {
        self.decoded
    }

    /// How many times over the object is compressed.
    pub fn layers(&self) -> usize {
        self.layers.len()
    }

    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Does a bounded amount of work, which may give no text yet. `None` asks for input.
    pub fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        loop {
            let wanted = if self.sniffed { 1 } else { SNIFFED };
            let short = |plain: &Pipe| plain.bytes.len() < wanted && !plain.closed;
            if short(&self.plain) {
                let worked = self.inflate()?;
                if short(&self.plain) {
                    return Ok(worked.then(Bytes::new));
                }
            }
            if self.sniffed {
                return Ok(Some(self.text()));
            }
            self.sniff()?;
        }
    }

    /// Runs the innermost decompressor that can go on, and those after it.
    fn inflate(&mut self) -> Result<bool, Fault> {
        let ready = |(input, inflater): &(Pipe, Inflater)| inflater.can_run(input);
        let Some(first) = self.layers.iter().rposition(ready) else { return Ok(false) };
        for index in first..self.layers.len() {
            let (input, inflater) = &mut self.layers[index];
            let (bytes, closed) = inflater.run(input)?;
            let output = self.layers.get_mut(index + 1).map_or(&mut self.plain, |(pipe, _)| pipe);
            output.append(bytes);
            output.closed = closed;
        }
        Ok(true)
    }

    fn sniff(&mut self) -> Result<(), Fault> {
        let head = &self.plain.bytes[..];
        if let codec @ (Codec::Gzip | Codec::Zstd) = sniff::codec(head) {
            if self.layers.len() == MAX_LAYERS {
                return Err(Fault::new("the object is compressed more than twice over"));
            }
            self.layers.push((std::mem::take(&mut self.plain), Inflater::new(codec)?));
            return Ok(());
        }
        if let Some(name) = sniff::foreign(head) {
            return Err(Fault::new(format!(
                "the object is in the {name} format, which millrace cannot read"
            )));
        }
        let encoding = Encoding::for_bom(head).map(|(encoding, _)| encoding).or(self.encoding);
        self.decoder = encoding
            .filter(|&encoding| encoding != UTF_8 && !sniff::is_sequence_file(head))
            .filter(|encoding| self.convert == Convert::All || !encoding.is_single_byte())
            .map(Encoding::new_decoder_without_bom_handling);
        self.sniffed = true;
        Ok(())
    }

    fn text(&mut self) -> Bytes {
        let limit = if self.decoder.is_some() { SLICE / 4 } else { SLICE };
        let bytes = self.plain.bytes.split_to(self.plain.bytes.len().min(limit));
        self.decoded += bytes.len() as u64;
        self.done = self.plain.is_spent();
        match &mut self.decoder {
            Some(decoder) => to_utf8(decoder, bytes, self.done),
            None => bytes,
        }
    }
}

/// What cannot be decoded becomes a byte that is never UTF-8, so that its record alone is rejected.
fn to_utf8(decoder: &mut Decoder, mut bytes: Bytes, last: bool) -> Bytes {
    let mut text = Vec::with_capacity(bytes.len());
    let mut block = [0; 4096];
    loop {
        let (result, read, written) = decoder.decode_to_utf8_without_replacement(&bytes, &mut block, last);
        text.extend_from_slice(&block[..written]);
        bytes.advance(read);
        match result {
            DecoderResult::InputEmpty => return text.into(),
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => text.push(0xFF),
        }
    }
}
