//! The records that librdkafka has and the brokers have not confirmed, by partition.
//!
//! A partition's are confirmed in order. So this tells when a buffer that they are read from is free,
//! and whether librdkafka has enough of them to send a batch unasked.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

/// A topic's handle, and a partition.
pub type Partition = (usize, i32);

#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    pub records: usize,
    /// Of keys and values.
    pub bytes: usize,
}

#[derive(Default)]
pub struct Backlog {
    partitions: BTreeMap<Partition, Waiting>,
    kept_bytes: usize,
}

#[derive(Default)]
struct Waiting {
    total: Amount,
    /// The oldest first, each with what is left of its records.
    buffers: VecDeque<(Bytes, Amount)>,
}

impl Backlog {
    /// Keeps `buffer` until these records, whose values are in it, are confirmed.
    pub fn add(&mut self, partition: Partition, buffer: &Bytes, added: Amount) {
        if added.records == 0 {
            return;
        }
        let Waiting { total, buffers } = self.partitions.entry(partition).or_default();
        if buffers.back().is_none_or(|(last, _)| !std::ptr::eq(&last[..], &buffer[..])) {
            self.kept_bytes += buffer.len();
            buffers.push_back((buffer.clone(), Amount::default()));
        }
        for amount in [total, &mut buffers.back_mut().expect("there is one by now").1] {
            *amount = Amount { records: amount.records + added.records, bytes: amount.bytes + added.bytes };
        }
    }

    pub fn confirm(&mut self, partition: Partition, mut records: usize) {
        let Some(Waiting { total, buffers }) = self.partitions.get_mut(&partition) else { return };
        while records > 0
            && let Some((_, left)) = buffers.front_mut()
        {
            let count = records.min(left.records);
            // A buffer's records are taken to be of one size.
            let bytes = left.bytes * count / left.records;
            for amount in [&mut *total, left] {
                *amount = Amount { records: amount.records - count, bytes: amount.bytes - bytes };
            }
            records -= count;
            if let Some((buffer, _)) = buffers.pop_front_if(|(_, left)| left.records == 0) {
                self.kept_bytes -= buffer.len();
            }
        }
        if buffers.is_empty() {
            self.partitions.remove(&partition);
        }
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    pub fn fills(&self, batch: Amount) -> bool {
        let fills = |total: Amount| total.records >= batch.records || total.bytes >= batch.bytes;
        self.partitions.values().any(|waiting| fills(waiting.total))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(records: usize) -> Amount {
        Amount { records, bytes: records * 100 }
    }

    #[test]
    fn a_buffer_is_kept_until_its_last_record_is_confirmed() {
        let (mut backlog, buffer) = (Backlog::default(), Bytes::from(vec![0; 1000]));
        backlog.add((1, 0), &vec![0; 300].into(), records(3));
        backlog.add((1, 0), &buffer, records(5));
        backlog.add((1, 1), &vec![0; 900].into(), records(9));
        backlog.add((1, 0), &buffer, records(5));
        assert_eq!(backlog.kept_bytes(), 2200);
        for (partition, count, kept) in
            [((1, 1), 9, 1300), ((2, 0), 20, 1300), ((1, 0), 4, 1000), ((1, 0), 8, 1000)]
        {
            backlog.confirm(partition, count);
            assert_eq!((backlog.kept_bytes(), buffer.is_unique()), (kept, false));
        }
        backlog.confirm((1, 0), 1);
        assert_eq!((backlog.kept_bytes(), buffer.is_unique()), (0, true));
    }

    #[test]
    fn a_batch_is_filled_by_one_partition() {
        let (mut backlog, batch) = (Backlog::default(), Amount { records: 1000, bytes: 1000 });
        for partition in [0, 1, 2] {
            backlog.add((1, partition), &Bytes::new(), records(6));
        }
        assert!(!backlog.fills(batch));
        backlog.add((1, 2), &Bytes::new(), records(6));
        backlog.confirm((1, 2), 2);
        assert!(backlog.fills(batch));
        backlog.confirm((1, 2), 1);
        assert!(!backlog.fills(batch));
        backlog.add((1, 0), &Bytes::new(), Amount { records: 994, bytes: 0 });
        assert!(backlog.fills(batch));
    }
}
