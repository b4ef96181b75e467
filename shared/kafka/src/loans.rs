//! Buffers that librdkafka reads records from, in place of copies of them.
//!
//! It says only how many records it still holds. A partition's are delivered in order, so a buffer
//! is free once at least that many have followed it to the same partition.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;

#[derive(Default)]
pub struct Loans {
    /// By topic handle and partition.
    partitions: HashMap<(usize, i32), Lent>,
    bytes: usize,
}

#[derive(Default)]
struct Lent {
    records: usize,
    /// Each with the count of `records` once its own had gone in.
    buffers: VecDeque<(Bytes, usize)>,
}

impl Loans {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Keeps `buffer`, whose records are about to go to `partition`, until a later loan outlasts it.
    pub fn lend(&mut self, partition: (usize, i32), buffer: Bytes, records: usize) {
        self.bytes += buffer.len();
        let lent = self.partitions.entry(partition).or_default();
        lent.records += records;
        lent.buffers.push_back((buffer, lent.records));
    }

    /// `held` is how many records librdkafka has, with all that were lent gone in and none failed.
    pub fn reclaim(&mut self, held: usize) {
        self.partitions.retain(|_, Lent { records, buffers }| {
            while let Some((buffer, _)) = buffers.pop_front_if(|(_, count)| *records - *count >= held) {
                self.bytes -= buffer.len();
            }
            !buffers.is_empty()
        });
    }
}
