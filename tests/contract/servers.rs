//! The contract suite, on the MinIO and the Kafka that `make up` starts.

use std::{
    env,
    panic::{AssertUnwindSafe, resume_unwind},
    path::Path,
    rc::Rc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use aws_sdk_s3::types::{BucketVersioningStatus, VersioningConfiguration};
use futures::{FutureExt, future::LocalBoxFuture};
use millrace_engine::{Context, Host};
use millrace_kafka::{Cluster, KafkaLog};
use millrace_s3::S3Store;
use millrace_sim::{
    contract::{Operator, Rig},
    contract_tests,
    s3::Flavor,
};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions},
    client::DefaultClientContext,
};

struct Machine;

impl Host for Machine {
    fn now(&self) -> i64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
    }

    fn sleep(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        tokio::time::sleep(duration).boxed_local()
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn offload(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn cores(&self) -> usize {
        1
    }

    fn free_disk(&self, _: &Path) -> u64 {
        0
    }
}

struct Admin {
    s3: aws_sdk_s3::Client,
    kafka: AdminClient<DefaultClientContext>,
}

#[async_trait(?Send)]
impl Operator for Admin {
    async fn create_bucket(&self, name: &str, versioned: bool) {
        self.s3.create_bucket().bucket(name).send().await.unwrap();
        if versioned {
            let enabled = VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled).build();
            self.s3
                .put_bucket_versioning()
                .bucket(name)
                .versioning_configuration(enabled)
                .send()
                .await
                .unwrap();
        }
    }

    async fn delete_topic(&self, name: &str) {
        self.kafka.delete_topics(&[name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    }

    async fn expire(&self, topic: &str, partition: i32, offset: i64) {
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        self.kafka.delete_records(&offsets, &AdminOptions::new()).await.unwrap();
    }
}

impl Admin {
    async fn clean_up(&self, context: &Context, name: &str) {
        for topic in context.log().unwrap().topic_names().await.unwrap() {
            if topic.starts_with(name) {
                self.delete_topic(&topic).await;
            }
        }
        // Not every case makes a bucket.
        let Ok(listed) = self.s3.list_object_versions().bucket(name).send().await else { return };
        let versions = listed.versions().iter().map(|it| (&it.key, &it.version_id));
        for (key, version) in
            versions.chain(listed.delete_markers().iter().map(|it| (&it.key, &it.version_id)))
        {
            let delete =
                self.s3.delete_object().bucket(name).set_key(key.clone()).set_version_id(version.clone());
            delete.send().await.unwrap();
        }
        self.s3.delete_bucket().bucket(name).send().await.unwrap();
    }
}

fn variable(name: &str) -> String {
    env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set: run `make test`, or `eval \"$(make -s env)\"`"))
}

fn on_servers(case: impl AsyncFn(&Rig<'_>)) {
    let (endpoint, brokers) = (variable("AWS_ENDPOINT_URL"), variable("MILLRACE_BROKERS"));
    let test = async {
        let aws = aws_config::from_env().endpoint_url(endpoint).load().await;
        let log = KafkaLog::new(Cluster::new(&brokers, Vec::new()).unwrap()).unwrap();
        let context = &Context::new(Rc::new(S3Store::new(&aws)), Some(Rc::new(log)), Rc::new(Machine));
        let s3 = aws_sdk_s3::config::Builder::from(&aws).force_path_style(true).build();
        let kafka = ClientConfig::new().set("bootstrap.servers", &brokers).create().unwrap();
        let operator = &Admin { s3: aws_sdk_s3::Client::from_conf(s3), kafka };
        let name = &format!("contract-{}", context.token());
        let rig = Rig { context, operator, flavor: Flavor::Minio, name };
        let outcome = AssertUnwindSafe(case(&rig)).catch_unwind().await;
        operator.clean_up(context, name).await;
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test);
}

contract_tests!(on_servers);
