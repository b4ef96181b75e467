//! The contract suite, on the fakes.

use async_trait::async_trait;
use millrace_sim::{
    World,
    contract::{Operator, Rig},
    contract_tests, play,
    s3::Flavor,
};

struct Admin(World);

#[async_trait(?Send)]
impl Operator for Admin {
    async fn create_bucket(&self, name: &str, versioned: bool) {
        self.0.s3.create_bucket(name, versioned);
    }

    async fn delete_topic(&self, name: &str) {
        self.0.kafka.delete_topic(name);
    }

    async fn expire(&self, topic: &str, partition: i32, offset: i64) {
        self.0.kafka.expire(topic, partition, offset);
    }
}

fn on_fakes(case: impl AsyncFn(&Rig<'_>) + Copy + 'static) {
    for flavor in [Flavor::Aws, Flavor::Minio] {
        play(async move |world: World| {
            world.s3.flavor.set(flavor);
            let operator = Admin(world.clone());
            let run = world.spawn("contract", async move |context| {
                case(&Rig { context, operator: &operator, flavor, name: "contract" }).await;
                Ok(())
            });
            run.await.unwrap();
        });
    }
}

contract_tests!(on_fakes);
