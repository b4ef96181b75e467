//! A batch's records by partition, each partition's values in one buffer that librdkafka can read in place.
//!
//! librdkafka would place and copy them by itself, but a record at a time, which is much slower.

use std::ptr;

use bytes::Bytes;
use millrace_codec::{Batch, Entry, Record, Span};
use rdkafka::bindings as sys;

/// A smaller buffer may be a slice that keeps a far larger one.
const WORTH_SHARING: usize = 64 << 10;

/// A batch's records by partition, each partition's in their order.
pub struct Placement<'a> {
    batch: &'a Batch,
    placed: Vec<Placed>,
}

struct Placed {
    partition: i32,
    index: u32,
    value: Span,
}

/// The records for one partition.
pub struct Share<'a> {
    pub partition: i32,
    pub values: Bytes,
    batch: &'a Batch,
    placed: &'a [Placed],
}

impl<'a> Placement<'a> {
    /// `keyless` is the partition for records with neither a key nor one of their own.
    pub fn new(batch: &'a Batch, keyless: i32, partitions: i32) -> Placement<'a> {
        let place = |(index, record): (usize, Record)| Placed {
            partition: match (record.entry.partition, record.key()) {
                (Entry::ANY_PARTITION, None) => keyless,
                (Entry::ANY_PARTITION, Some(key)) => by_key(key, partitions),
                (partition, _) => partition,
            },
            index: index as u32,
            value: record.entry.value,
        };
        let mut placed: Vec<_> = batch.iter().enumerate().map(place).collect();
        placed.sort_by_key(|placed| placed.partition);
        Placement { batch, placed }
    }

    pub fn shares(&mut self) -> impl Iterator<Item = Share<'_>> {
        let batch = self.batch;
        self.placed.chunk_by_mut(|a, b| a.partition == b.partition).map(move |placed| {
            let stays = placed.len() == batch.len() && batch.data.len() >= WORTH_SHARING;
            let values = if stays { batch.data.clone() } else { gather(&batch.data, placed) };
            Share { partition: placed[0].partition, values, batch, placed }
        })
    }
}

impl Share<'_> {
    pub fn len(&self) -> usize {
        self.placed.len()
    }

    /// Each with its value as it lies in `values`.
    pub fn records_from(&self, first: usize) -> impl Iterator<Item = (Record<'_>, Option<&[u8]>)> {
        let placed = self.placed[first..].iter();
        placed.map(|placed| (self.batch.record(placed.index as usize), placed.value.of(&self.values)))
    }
}

/// Copies the values to a buffer of their own, which `placed` then refers to.
fn gather(data: &[u8], placed: &mut [Placed]) -> Bytes {
    let mut values = Vec::with_capacity(placed.iter().map(|placed| placed.value.length()).sum());
    for Placed { value, .. } in placed {
        *value = Span::append(&mut values, value.of(data));
    }
    values.into()
}

/// As Java's producer chooses.
fn by_key(key: &[u8], partitions: i32) -> i32 {
    let none = ptr::null_mut();
    // SAFETY: it reads the key, and uses neither the topic nor the last two.
    unsafe {
        sys::rd_kafka_msg_partitioner_murmur2(
            ptr::null(),
            key.as_ptr().cast(),
            key.len(),
            partitions,
            none,
            none,
        )
    }
}

#[cfg(test)]
mod tests {
    use millrace_codec::BatchBuilder;

    use super::*;

    #[test]
    fn each_partition_gets_its_values_in_order() {
        let mut batch = BatchBuilder::default();
        let records =
            [(2, Some("a")), (Entry::ANY_PARTITION, None), (0, Some("")), (2, Some("b")), (1, Some("c"))];
        for (partition, value) in records {
            batch.push(0, None, value.map(str::as_bytes)).partition = partition;
        }
        let batch = batch.finish();
        let shown = |share: Share| {
            let values = share.records_from(0).map(|(_, value)| value.map(String::from_utf8_lossy));
            format!("{} {:?}", share.partition, values.collect::<Vec<_>>())
        };
        let shown: Vec<_> = Placement::new(&batch, 1, 3).shares().map(shown).collect();
        assert_eq!(shown, [r#"0 [Some("")]"#, r#"1 [None, Some("c")]"#, r#"2 [Some("a"), Some("b")]"#]);
    }
}
