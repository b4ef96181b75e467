//! One layer of decompression, a bounded step at a time.

use bytes::{Buf, Bytes};
use flate2::{Decompress, FlushDecompress, Status};
use zstd::stream::raw::{DParameter, Decoder, InBuffer, Operation, OutBuffer};

use super::{Fault, source::Pipe};
use crate::Codec;

/// 32 MiB, which covers zstd's levels up to 20.
pub const ZSTD_WINDOW_LOG: u32 = 25;
const STEP: usize = 1 << 20;
/// Starting a gzip member costs microseconds, however empty it is.
const MEMBERS_A_STEP: usize = 4096;

enum Engine {
    Gzip(Decompress),
    Zstd(Decoder<'static>),
}

pub struct Inflater {
    engine: Engine,
    /// After the end of a member or frame, where the object may end.
    between: bool,
    /// The last step filled its buffer, so the engine may hold more.
    backed_up: bool,
    done: bool,
    /// Reported once what came before it has been handed on.
    fault: Option<Fault>,
}

impl Inflater {
    pub fn new(codec: Codec) -> Result<Inflater, Fault> {
        let engine = match codec {
            Codec::Gzip => Engine::Gzip(Decompress::new_gzip(15)),
            _ => {
                let mut decoder = Decoder::new().map_err(zstd_fault)?;
                decoder.set_parameter(DParameter::WindowLogMax(ZSTD_WINDOW_LOG)).map_err(zstd_fault)?;
                Engine::Zstd(decoder)
            }
        };
        Ok(Inflater { engine, between: false, backed_up: false, done: false, fault: None })
    }

    pub fn codec(&self) -> Codec {
        match self.engine {
            Engine::Gzip(_) => Codec::Gzip,
            Engine::Zstd(_) => Codec::Zstd,
        }
    }

    pub fn can_run(&self, input: &Pipe) -> bool {
        !self.done && (self.backed_up || self.fault.is_some() || input.closed || !input.bytes.is_empty())
    }

    /// Returns the output, and whether it is the last.
    pub fn run(&mut self, input: &mut Pipe) -> Result<(Bytes, bool), Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let room = if self.backed_up { STEP } else { input.bytes.len().saturating_mul(12).clamp(4096, STEP) };
        let mut out = Vec::with_capacity(room);
        self.fault = self.fill(input, &mut out).err();
        // Records hold on to this buffer, and are weighed by its length.
        if out.len() < room / 2 {
            out.shrink_to_fit();
        }
        Ok((out.into(), self.done))
    }

    fn fill(&mut self, input: &mut Pipe, out: &mut Vec<u8>) -> Result<(), Fault> {
        for _ in 0..MEMBERS_A_STEP {
            if self.between && input.bytes.is_empty() {
                break;
            }
            let read = self.member(&input.bytes, out)?;
            input.bytes.advance(read);
            self.backed_up = out.len() == out.capacity();
            if self.backed_up || input.bytes.is_empty() {
                break;
            }
        }
        self.backed_up &= !(self.between && input.bytes.is_empty());
        if input.is_spent() && !self.backed_up {
            if !self.between {
                let name = if self.codec() == Codec::Gzip { "gzip" } else { "zstd" };
                return Err(Fault::new(format!("the {name} data is cut short")));
            }
            self.done = true;
        }
        Ok(())
    }

    /// Reads on, at most to the end of a member. Returns how much it read.
    fn member(&mut self, input: &[u8], out: &mut Vec<u8>) -> Result<usize, Fault> {
        match &mut self.engine {
            Engine::Gzip(engine) => {
                if self.between {
                    // Block devices and some archivers pad with zeros.
                    match input.iter().take_while(|&&byte| byte == 0).count() {
                        0 if input[0] == 0x1F => *engine = Decompress::new_gzip(15),
                        0 => return Err(Fault::new("the gzip data is followed by something else")),
                        padding => return Ok(padding),
                    }
                }
                let before = engine.total_in();
                let status = engine.decompress_vec(input, out, FlushDecompress::None).map_err(|error| {
                    Fault::new(format!(
                        "the gzip data is corrupt: {}",
                        error.message().unwrap_or("bad stream")
                    ))
                })?;
                self.between = status == Status::StreamEnd;
                Ok((engine.total_in() - before) as usize)
            }
            Engine::Zstd(engine) => {
                let mut input = InBuffer::around(input);
                let written = out.len();
                let hint = engine.run(&mut input, &mut OutBuffer::around_pos(out, written));
                self.between = hint.map_err(zstd_fault)? == 0;
                Ok(input.pos())
            }
        }
    }
}

fn zstd_fault(error: std::io::Error) -> Fault {
    if error.to_string().contains("too much memory") {
        return Fault::new("the zstd data needs a window over 32 MiB; compress it without --long or --ultra");
    }
    Fault::new(format!("the zstd data is corrupt: {error}"))
}
