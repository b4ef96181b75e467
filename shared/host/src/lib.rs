//! Runs a job on this machine: real clients, clock, threads and allocator.

mod allocator;
mod logging;
mod system;

use std::{cell::RefCell, rc::Rc};

use aws_config::{Region, SdkConfig, meta::region::RegionProviderChain};
use millrace_config::{Settings, common};
use millrace_engine::{Context, Result, log::Log};
use millrace_kafka::{Access, Cluster, KafkaLog};
use millrace_s3::{Glue, S3Store};

pub use logging::{LogStyle, init_logging};

use crate::system::System;

/// What lasts as long as the process. Kafka's clients do not: they are a [`Context`]'s own.
pub struct Machine {
    pub aws: SdkConfig,
    store: Rc<S3Store>,
    system: Rc<System>,
    /// What MSK and Secrets Manager last said.
    cluster: RefCell<Option<(Access, Cluster)>>,
}

impl Machine {
    pub async fn start() -> Machine {
        let region = RegionProviderChain::default_provider().or_else(Region::from_static("us-east-1"));
        let aws = aws_config::from_env().region(region).load().await;
        let (store, system) = (Rc::new(S3Store::new(&aws)), Rc::new(System::start()));
        Machine { aws, store, system, cluster: RefCell::default() }
    }

    pub async fn context(&self, settings: &Settings) -> Result<Context> {
        for name in settings.unknown_variables() {
            tracing::warn!("{name} is no setting of {}, and is ignored", settings.command().name);
        }
        let log: Option<Rc<dyn Log>> = match settings.get::<String>(&common::BROKERS)? {
            Some(brokers) => Some(Rc::new(self.log(brokers, settings).await?)),
            None => None,
        };
        let mut context = Context::new(self.store.clone(), log, self.system.clone());
        context.catalog = Some(Rc::new(Glue::new(&self.aws)));
        Ok(context)
    }

    /// After a failure, which a rotated secret or replaced brokers may have caused.
    pub fn forget_cluster(&self) {
        self.cluster.take();
    }

    async fn log(&self, brokers: String, settings: &Settings) -> Result<KafkaLog> {
        let access = Access {
            brokers,
            auth: settings.get(&common::AUTH)?,
            secret: settings.get(&common::SECRET)?,
            ca_secret: settings.get(&common::CA_SECRET)?,
            properties: settings.kafka_properties()?,
        };
        let cluster = match self.cluster.take() {
            Some((known, cluster)) if known == access => cluster,
            _ => access.resolve(&self.aws).await?,
        };
        self.cluster.replace(Some((access, cluster.clone())));
        KafkaLog::sign_in(cluster, &self.aws).await
    }
}

/// Runs `main` on the one thread that a job needs.
pub fn block_on<T>(main: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("cannot start tokio");
    let outcome = runtime.block_on(Box::pin(main));
    // A call that still waits for a broker must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
