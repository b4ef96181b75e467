//! The buffer's one file on disk.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use bytes::Bytes;

use crate::Context;

/// Left free for whatever else writes to the disk.
const RESERVE: u64 = 8 << 20;

/// The file has no name, so it goes with the process and no run ever finds a leftover.
#[derive(Clone, Default)]
pub struct Spill {
    file: Option<Arc<File>>,
    length: u64,
}

impl Spill {
    /// Writes `pieces` one after the other, and returns where the first begins. After a failure, what
    /// was written before can still be read.
    pub async fn append(&mut self, context: &Context, folder: &Path, pieces: Vec<Bytes>) -> io::Result<u64> {
        let (start, size) = (self.length, pieces.iter().map(|piece| piece.len() as u64).sum::<u64>());
        let file = match &self.file {
            Some(file) => file.clone(),
            None => {
                fs::create_dir_all(folder)?;
                self.file.insert(Arc::new(tempfile::tempfile_in(folder)?)).clone()
            }
        };
        if context.host.free_disk(folder) < size + RESERVE {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let write = move || {
            let mut out = BufWriter::with_capacity(256 << 10, &*file);
            out.seek(SeekFrom::Start(start))?;
            pieces.iter().try_for_each(|piece| out.write_all(piece))?;
            out.flush()
        };
        context.compute(write).await?;
        self.length += size;
        Ok(start)
    }

    /// Appends `length` bytes from `at` to `out`. It blocks.
    pub fn read(&self, at: u64, length: usize, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        out.resize(start + length, 0);
        self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut out[start..], at)
    }
}
