//! Which partition each record of a batch goes to.
//!
//! librdkafka would choose by itself, but it takes one partition's records at a time much faster.

use std::ptr;

use millrace_codec::{Batch, Entry, Record};
use rdkafka::bindings as sys;

#[derive(Clone, Copy)]
pub struct Placed {
    /// [`Entry::ANY_PARTITION`] is also librdkafka's word for "by the key".
    pub partition: i32,
    index: u32,
    /// It has neither headers nor a timestamp, which the batch call does not take.
    is_plain: bool,
}

impl Placed {
    pub fn record(self, batch: &Batch) -> Record<'_> {
        batch.record(self.index as usize)
    }
}

/// The records by partition, each partition's in their order. `keyless` is for those with neither a key
/// nor a partition. `partitions` is zero while it is not known.
pub fn place(batch: &Batch, keyless: i32, partitions: i32) -> Vec<Placed> {
    let place = |(index, record): (usize, Record)| Placed {
        partition: match (record.entry.partition, record.key()) {
            (Entry::ANY_PARTITION, None) => keyless,
            (Entry::ANY_PARTITION, Some(key)) if partitions > 0 => by_key(key, partitions),
            (partition, _) => partition,
        },
        index: index as u32,
        is_plain: record.entry.timestamp == Entry::NO_TIMESTAMP && record.headers().len() == 0,
    };
    let mut placed: Vec<_> = batch.iter().enumerate().map(place).collect();
    placed.sort_by_key(|placed| placed.partition);
    placed
}

/// Those at the start that one batch call can take.
pub fn alike(placed: &[Placed]) -> &[Placed] {
    let count =
        placed.iter().take_while(|each| each.is_plain && each.partition == placed[0].partition).count();
    &placed[..count]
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
