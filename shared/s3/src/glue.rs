//! The engine's catalog, on Glue.

use std::{cell::OnceCell, time::Duration};

use async_trait::async_trait;
use aws_config::{SdkConfig, timeout::TimeoutConfig};
use aws_sdk_glue::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    types::{PartitionInput, StorageDescriptor, Table},
};
use millrace_engine::{
    Error, Result,
    roll::{Catalog, Partition},
};

use crate::errors::causes;

const PARTITIONS_PER_REQUEST: usize = 100;

pub struct Glue {
    config: SdkConfig,
    /// Made when first needed: most runs have no table.
    client: OnceCell<Client>,
}

impl Glue {
    pub fn new(config: &SdkConfig) -> Glue {
        Glue { config: config.clone(), client: OnceCell::new() }
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| {
            let timeouts =
                TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(20)).build();
            Client::from_conf(
                aws_sdk_glue::config::Builder::from(&self.config).timeout_config(timeouts).build(),
            )
        })
    }

    async fn table(&self, table: &str) -> Result<Table> {
        let (database, name) = table.split_once('.').unwrap_or_default();
        let reply = self.client().get_table().database_name(database).name(name).send().await;
        let found = reply.map_err(|error| sdk_failure(&error, table, "glue:GetTable"))?.table;
        found.ok_or_else(|| failure("EntityNotFoundException", "", table, ""))
    }
}

#[async_trait(?Send)]
impl Catalog for Glue {
    async fn partition_keys(&self, table: &str) -> Result<Vec<String>> {
        Ok(self.table(table).await?.partition_keys().iter().map(|column| column.name.clone()).collect())
    }

    async fn add_partitions(&self, table: &str, partitions: &[Partition]) -> Result<()> {
        let (database, name) = table.split_once('.').unwrap_or_default();
        // A partition repeats its table's format and columns, which may have changed since the run began.
        let storage = self.table(table).await?.storage_descriptor;
        for some in partitions.chunks(PARTITIONS_PER_REQUEST) {
            let inputs = some.iter().map(|partition| {
                let mut storage = storage.clone().unwrap_or_else(|| StorageDescriptor::builder().build());
                storage.location = Some(partition.folder.to_string());
                PartitionInput::builder()
                    .set_values(Some(partition.values.clone()))
                    .storage_descriptor(storage)
                    .build()
            });
            let request = self.client().batch_create_partition().database_name(database).table_name(name);
            let reply = request.set_partition_input_list(Some(inputs.collect())).send().await;
            let reply = reply.map_err(|error| sdk_failure(&error, table, "glue:BatchCreatePartition"))?;
            // Failures come one by one, inside a successful reply.
            let mut details = reply.errors().iter().filter_map(|error| error.error_detail());
            if let Some(detail) = details.find(|detail| detail.error_code() != Some("AlreadyExistsException"))
            {
                let (code, message) = (detail.error_code().unwrap_or_default(), detail.error_message());
                return Err(failure(code, message.unwrap_or_default(), table, "glue:BatchCreatePartition"));
            }
        }
        Ok(())
    }
}

fn sdk_failure<E>(error: &SdkError<E>, table: &str, permission: &str) -> Error
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let message = error.message().map_or_else(|| causes(error), str::to_owned);
    failure(error.code().unwrap_or_default(), &message, table, permission)
}

fn failure(code: &str, message: &str, table: &str, permission: &str) -> Error {
    let what = format!(
        "cannot use the Glue table {table}: {}",
        format!("{code} {message}").trim_matches([' ', '.'])
    );
    match code {
        "EntityNotFoundException" => {
            Error::failed(format!("{what}. Create the table, or check --table and AWS_REGION"))
        }
        "AccessDeniedException" => {
            Error::failed(format!("{what}. Allow {permission} on it, its database and the catalog"))
        }
        "" | "ThrottlingException" | "InternalServiceException" | "OperationTimeoutException" => {
            Error::transient(format!("{what}. Check that Glue can be reached, and run again"))
        }
        _ => Error::failed(what),
    }
}
