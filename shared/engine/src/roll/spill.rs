//! The buffer's one file on disk.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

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
    /// Has `write` append `size` bytes, and returns where they begin. After a failure, what was written
    /// before can still be read.
    pub async fn append(
        &mut self,
        context: &Context,
        folder: &Path,
        size: u64,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<u64> {
        let start = self.length;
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
            write(&mut out)?;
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
