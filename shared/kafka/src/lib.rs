//! The engine's log on librdkafka, with MSK discovery and sign-in.
//!
//! Topic ids, batched producing and many independent reads on one client exist only in
//! librdkafka's C interface, so most calls go there. Whatever blocks runs on tokio's blocking threads.

mod access;
mod admin;
mod aws;
mod backlog;
mod client;
mod cluster;
mod draining;
mod errors;
mod iam;
mod msk;
mod native;
mod placing;
mod producer;
mod queue;
mod reader;
mod secret;
mod transaction;

use std::{cell::RefCell, ops::Range, sync::Arc};

use async_trait::async_trait;
use aws_config::SdkConfig;
use futures::stream::LocalBoxStream;
use millrace_codec::Batch;
use millrace_engine::{
    Result,
    log::{Destination, Fetched, Log, Mark, Permission, Producer, Retention, Topic, TopicConfig},
};

pub use access::{Access, Auth};
pub use cluster::Cluster;

use crate::{client::Client, iam::Tokens, producer::Sender};

/// Connects when first used.
pub struct KafkaLog {
    cluster: Cluster,
    /// Serves every read and every administrative request.
    consumer: Arc<Client>,
    /// Kept between appends, unless one fails.
    appender: RefCell<Option<Sender>>,
}

impl KafkaLog {
    /// With IAM, signs a token first, and renews it for as long as the log lives.
    pub async fn sign_in(mut cluster: Cluster, aws: &SdkConfig) -> Result<KafkaLog> {
        if let Some(region) = &cluster.iam_region {
            cluster.tokens = Some(Arc::new(Tokens::start(aws, region).await?));
        }
        KafkaLog::new(cluster)
    }

    pub fn new(cluster: Cluster) -> Result<KafkaLog> {
        let consumer = Client::consumer(&cluster)?;
        Ok(KafkaLog { cluster, consumer, appender: RefCell::default() })
    }
}

#[async_trait(?Send)]
impl Log for KafkaLog {
    async fn topic_names(&self) -> Result<Vec<String>> {
        admin::topic_names(&self.consumer).await
    }

    async fn describe(&self, names: &[&str]) -> Result<Vec<Option<Topic>>> {
        admin::retrying(|| admin::describe(&self.consumer, names)).await
    }

    async fn config(&self, topic: &str) -> Result<TopicConfig> {
        admin::retrying(|| admin::config(&self.consumer, topic)).await
    }

    async fn denied(&self, topic: &str) -> Result<Vec<Permission>> {
        admin::retrying(|| admin::denied(&self.consumer, topic)).await
    }

    async fn create_topic(&self, name: &str, partitions: i32, retention: Retention) -> Result<()> {
        admin::retrying(|| admin::create_topic(&self.consumer, name, partitions, retention)).await
    }

    async fn set_retention(&self, topic: &str, retention: Retention) -> Result<()> {
        admin::retrying(|| admin::set_retention(&self.consumer, topic, retention)).await
    }

    async fn grow_topic(&self, name: &str, partitions: i32) -> Result<()> {
        admin::retrying(|| admin::grow_topic(&self.consumer, name, partitions)).await
    }

    async fn offsets(&self, topic: &str, partitions: &[i32], mark: Mark) -> Result<Vec<i64>> {
        admin::retrying(|| admin::offsets(&self.consumer, topic, partitions, mark)).await
    }

    fn read(&self, topic: &str, ranges: Vec<(i32, Range<i64>)>) -> LocalBoxStream<'_, Result<Fetched>> {
        reader::read(self.consumer.clone(), topic.to_owned(), ranges)
    }

    async fn append(&self, to: Destination<'_>, batch: &Batch) -> Result<()> {
        let appender = match self.appender.take() {
            Some(appender) => appender,
            None => Sender::plain(&self.cluster).await?,
        };
        appender.send(to, batch).await?;
        appender.flush().await?;
        self.appender.replace(Some(appender));
        Ok(())
    }

    async fn producer(&self, transactional_id: &str, max_message_bytes: usize) -> Result<Box<dyn Producer>> {
        Ok(Box::new(
            transaction::Transactional::start(&self.cluster, transactional_id, max_message_bytes).await?,
        ))
    }

    async fn set_group_offsets(&self, group: &str, topic: &str, offsets: &[(i32, i64)]) -> Result<()> {
        admin::retrying(|| admin::set_group_offsets(&self.consumer, group, topic, offsets)).await
    }

    async fn group_offsets(&self, group: &str, topic: &str, partitions: &[i32]) -> Result<Vec<Option<i64>>> {
        admin::retrying(|| admin::group_offsets(&self.consumer, group, topic, partitions)).await
    }
}
