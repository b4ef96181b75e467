//! What it takes to put one deflate stream after another: finding block boundaries, and opening the end.

use std::ffi::CStr;

use libz_rs_sys as zlib;

const WINDOW_BITS: i32 = 15;
const TEXT_BUFFER: usize = 256 << 10;

/// Clears the flag that marks the block at the bit `start` as its stream's last.
pub fn clear_last_flag(stream: &mut [u8], start: usize) {
    stream[start / 8] &= !(1 << (start % 8));
}

/// Fills the last byte's `unused_bits` with an empty stored block, so that the next block starts on a byte.
pub fn pad_to_byte(stream: &mut Vec<u8>, unused_bits: usize) {
    const BLOCK_HEADER_BITS: usize = 3;
    if let (Some(last), 1..) = (stream.last_mut(), unused_bits) {
        *last &= 0xff >> unused_bits;
        if unused_bits < BLOCK_HEADER_BITS {
            stream.push(0);
        }
        stream.extend([0, 0, 0xff, 0xff]);
    }
}

/// Empty blocks that end at the bit `bit` of `byte`, in the place of its bits before that one.
pub fn pad_to_bit(stream: &mut Vec<u8>, byte: u8, bit: usize) {
    // Not the last; fixed codes; the end of the block.
    const FIXED: (u128, usize) = (0b010, 10);
    // The same with codes of its own, which gives an odd length: 257 and 2 symbols, 19 lengths of which
    // those for `18` and `1` are 1, then runs of 138 and 117 unused symbols, four of one bit, and the end.
    const DYNAMIC: (u128, usize) = (
        0b100 | 1 << 8 | 15 << 13 | 1 << 23 | 1 << 68 | (1 | 127 << 1) << 74 | (1 | 106 << 1) << 82 | 1 << 94,
        95,
    );
    let (mut bits, mut len) = if bit % 2 == 1 { DYNAMIC } else { (0, 0) };
    while len % 8 != bit {
        (bits, len) = (bits | FIXED.0 << len, len + FIXED.1);
    }
    bits |= u128::from(byte >> bit) << len;
    stream.extend(&bits.to_le_bytes()[..=len / 8]);
}

/// An inflater that pauses between blocks. The safe wrappers of zlib-rs do not tell at which bit.
pub struct Inflater {
    stream: Box<zlib::z_stream>,
    text: Vec<u8>,
}

// SAFETY: the stream owns its state, and uses its buffer pointers only during `step`, which sets them.
unsafe impl Send for Inflater {}

/// What one call of [`Inflater::step`] came to.
pub struct Step<'a> {
    pub text: &'a [u8],
    /// Set when the step ended after a gzip header or a block.
    pub boundary: Option<Boundary>,
    /// The stream has ended and, for gzip, its checksum and length are right.
    pub ended: bool,
    /// Nothing more can be done without more input.
    pub starved: bool,
}

#[derive(Clone, Copy)]
pub struct Boundary {
    /// The bits of the byte taken last that lie after the boundary.
    pub unused_bits: usize,
    pub after_last_block: bool,
}

impl Inflater {
    pub fn raw() -> Inflater {
        Inflater::new(-WINDOW_BITS)
    }

    pub fn gzip() -> Inflater {
        Inflater::new(16 + WINDOW_BITS)
    }

    fn new(window_bits: i32) -> Inflater {
        let mut stream = Box::<zlib::z_stream>::default();
        let size = size_of::<zlib::z_stream>() as i32;
        // SAFETY: a default stream is ready to be initialised, and the version is the library's own.
        let status = unsafe { zlib::inflateInit2_(&mut *stream, window_bits, zlib::zlibVersion(), size) };
        assert_eq!(status, zlib::Z_OK, "out of memory");
        Inflater { stream, text: Vec::with_capacity(TEXT_BUFFER) }
    }

    pub fn reset(&mut self) {
        // SAFETY: `new` initialised the stream.
        unsafe { zlib::inflateReset(&mut *self.stream) };
    }

    /// The CRC-32 of the gzip member's text so far.
    pub fn crc(&self) -> u32 {
        self.stream.adler as u32
    }

    /// Inflates from the front of `input`, up to a boundary at most.
    pub fn step(&mut self, input: &mut &[u8]) -> Result<Step<'_>, String> {
        let offered = input.len().min(u32::MAX as usize);
        let stream = &mut *self.stream;
        self.text.clear();
        (stream.next_in, stream.avail_in) = (input.as_ptr(), offered as u32);
        (stream.next_out, stream.avail_out) = (self.text.as_mut_ptr(), TEXT_BUFFER as u32);
        // SAFETY: the stream is initialised and both buffers have the lengths given. What `inflate` takes
        // off `avail_out`, it has written.
        let status = unsafe {
            let status = zlib::inflate(stream, zlib::Z_BLOCK);
            self.text.set_len(TEXT_BUFFER - stream.avail_out as usize);
            status
        };
        *input = &input[offered - stream.avail_in as usize..];

        if ![zlib::Z_OK, zlib::Z_STREAM_END, zlib::Z_BUF_ERROR].contains(&status) {
            // SAFETY: a message is a static C string.
            let message = (!stream.msg.is_null()).then(|| unsafe { CStr::from_ptr(stream.msg) });
            return Err(message.unwrap_or(c"invalid data").to_string_lossy().into_owned());
        }
        let boundary = (stream.data_type & 128 != 0).then_some(Boundary {
            unused_bits: (stream.data_type & 63) as usize,
            after_last_block: stream.data_type & 64 != 0,
        });
        let ended = status == zlib::Z_STREAM_END;
        let starved = input.is_empty() && stream.avail_out > 0 && boundary.is_none();
        Ok(Step { text: &self.text, boundary, ended, starved })
    }
}

impl Drop for Inflater {
    fn drop(&mut self) {
        // SAFETY: `new` initialised the stream, and nothing uses it after this.
        unsafe { zlib::inflateEnd(&mut *self.stream) };
    }
}
