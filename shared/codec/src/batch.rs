//! Records in bulk: shared buffers, and the ranges of the records in them.

use bytes::Bytes;

/// A range of one of a [`Batch`]'s buffers, or Kafka's null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub const NULL: Span = Span { start: u32::MAX, end: 0 };
    const EMPTY: Span = Span { start: 0, end: 0 };

    #[inline]
    pub fn new(start: usize, end: usize) -> Span {
        assert!(start <= end && end < u32::MAX as usize, "a batch is far smaller than 4 GiB");
        Span { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub fn of<T>(self, buffer: &[T]) -> Option<&[T]> {
        buffer.get(self.start as usize..self.end as usize)
    }

    #[inline]
    pub fn length(self) -> usize {
        self.end.saturating_sub(self.start) as usize
    }

    #[inline]
    pub fn append(buffer: &mut Vec<u8>, bytes: Option<&[u8]>) -> Span {
        let Some(bytes) = bytes else { return Span::NULL };
        buffer.extend_from_slice(bytes);
        Span::new(buffer.len() - bytes.len(), buffer.len())
    }
}

/// One record of a [`Batch`].
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// In [`Batch::data`].
    pub value: Span,
    /// In [`Batch::extra`].
    pub key: Span,
    /// In [`Batch::headers`].
    pub headers: Span,
    /// The record's number in its object, from 1, or its offset in its partition.
    pub number: u64,
    /// Epoch milliseconds, or [`Entry::NO_TIMESTAMP`].
    pub timestamp: i64,
    /// Or [`Entry::ANY_PARTITION`].
    pub partition: i32,
}

impl Entry {
    pub const NO_TIMESTAMP: i64 = -1;
    pub const ANY_PARTITION: i32 = -1;

    #[inline]
    pub fn new(value: Span, number: u64) -> Entry {
        Entry {
            value,
            key: Span::NULL,
            headers: Span::EMPTY,
            number,
            timestamp: Entry::NO_TIMESTAMP,
            partition: Entry::ANY_PARTITION,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// Holds the values; often the very buffer that they arrived in.
    pub data: Bytes,
    /// Holds the keys, and the headers' names and values.
    pub extra: Vec<u8>,
    pub headers: Vec<(Span, Span)>,
    pub entries: Vec<Entry>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Record<'_>> + DoubleEndedIterator {
        self.records_from(0)
    }

    pub fn records_from(
        &self,
        first: usize,
    ) -> impl ExactSizeIterator<Item = Record<'_>> + DoubleEndedIterator {
        self.entries[first..].iter().map(|entry| Record { batch: self, entry })
    }

    #[inline]
    pub fn record(&self, index: usize) -> Record<'_> {
        Record { batch: self, entry: &self.entries[index] }
    }

    /// The values' total length.
    pub fn value_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.value.length() as u64).sum()
    }

    /// The memory that holding this batch takes.
    pub fn weight(&self) -> usize {
        self.data.len()
            + self.extra.capacity()
            + self.headers.capacity() * size_of::<(Span, Span)>()
            + self.entries.capacity() * size_of::<Entry>()
    }

    pub fn set_key(&mut self, index: usize, key: Option<&[u8]>) {
        self.entries[index].key = Span::append(&mut self.extra, key);
    }

    /// Adds a header after those that the record has.
    pub fn add_header(&mut self, index: usize, name: &[u8], value: Option<&[u8]>) {
        let Span { start, end } = self.entries[index].headers;
        let mut first = start as usize;
        if end as usize != self.headers.len() {
            first = self.headers.len();
            self.headers.extend_from_within(start as usize..end as usize);
        }
        let header = (Span::append(&mut self.extra, Some(name)), Span::append(&mut self.extra, value));
        self.headers.push(header);
        self.entries[index].headers = Span::new(first, self.headers.len());
    }
}

/// A view of one record.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    batch: &'a Batch,
    pub entry: &'a Entry,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn value(self) -> Option<&'a [u8]> {
        self.entry.value.of(&self.batch.data)
    }

    #[inline]
    pub fn key(self) -> Option<&'a [u8]> {
        self.entry.key.of(&self.batch.extra)
    }

    #[inline]
    pub fn headers(
        self,
    ) -> impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)> + DoubleEndedIterator {
        let extra = &self.batch.extra;
        let headers = self.entry.headers.of(&self.batch.headers).unwrap_or_default();
        headers.iter().map(move |(name, value)| (name.of(extra).unwrap_or_default(), value.of(extra)))
    }
}

/// Builds a batch from values that are not already in one buffer.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    values: Vec<u8>,
    batch: Batch,
}

impl BatchBuilder {
    pub fn with_capacity(value_bytes: usize) -> BatchBuilder {
        BatchBuilder { values: Vec::with_capacity(value_bytes), batch: Batch::default() }
    }

    pub fn reserve(&mut self, records: usize, value_bytes: usize) {
        self.batch.entries.reserve(records);
        self.values.reserve(value_bytes);
    }

    /// Returns the entry, for its timestamp and partition to be set.
    #[inline]
    pub fn push(&mut self, number: u64, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Entry {
        let mut entry = Entry::new(Span::append(&mut self.values, value), number);
        entry.key = Span::append(&mut self.batch.extra, key);
        let index = self.batch.len();
        self.batch.entries.push(entry);
        &mut self.batch.entries[index]
    }

    /// Adds a header to the record pushed last.
    pub fn header(&mut self, name: &[u8], value: Option<&[u8]>) {
        self.batch.add_header(self.batch.len() - 1, name, value);
    }

    pub fn len(&self) -> usize {
        self.batch.len()
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    /// The bytes of the values, keys and headers so far.
    pub fn size(&self) -> usize {
        self.values.len() + self.batch.extra.len()
    }

    pub fn finish(self) -> Batch {
        Batch { data: self.values.into(), ..self.batch }
    }
}
