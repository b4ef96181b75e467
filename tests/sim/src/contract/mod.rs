//! What the engine assumes of a store and a log, as cases that the fakes and the real servers all pass.

pub mod log;
pub mod store;
pub mod transactions;

use async_trait::async_trait;
use millrace_engine::Context;

use crate::s3::Flavor;

/// What a case does to the servers that no job can.
#[async_trait(?Send)]
pub trait Operator {
    async fn create_bucket(&self, name: &str, versioned: bool);
    async fn delete_topic(&self, name: &str);
    /// Deletes the records below `offset`.
    async fn expire(&self, topic: &str, partition: i32, offset: i64);
}

pub struct Rig<'a> {
    pub context: &'a Context,
    pub operator: &'a dyn Operator,
    pub flavor: Flavor,
    /// Unused so far. The case's bucket has this name, and its topics, groups and producers begin with it.
    pub name: &'a str,
}

/// Makes a test of each case. `$run` takes an `AsyncFn(&Rig)`.
#[macro_export]
macro_rules! contract_tests {
    ($run:ident) => {
        $crate::contract_tests!($run, store: reading, versions, listing, conditional_puts, racing_puts,
            staging, parts, aborting, deleting, copying, missing_bucket);
        $crate::contract_tests!($run, log: topics, topic_ids, records, routing, ranges, times, retention, groups);
        $crate::contract_tests!($run, transactions: commit, abort, fencing, oversized_record,
            many_records);
    };
    ($run:ident, $module:ident: $($case:ident),*) => {
        mod $module {$(
            #[test]
            fn $case() {
                super::$run($crate::contract::$module::$case);
            }
        )*}
    };
}
