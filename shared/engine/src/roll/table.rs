//! Registering folders as the partitions of a table.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use async_trait::async_trait;
use millrace_template::{Template, partition_values};

use crate::{Context, Error, Location, Result, commit::Staged};

/// Past this many, the partitions known to be registered are forgotten.
const MAX_REMEMBERED: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    /// In the order of the table's partition keys.
    pub values: Vec<String>,
    pub folder: Location,
}

/// What roll needs of a metastore. A table is named `database.table`.
#[async_trait(?Send)]
pub trait Catalog {
    async fn partition_keys(&self, table: &str) -> Result<Vec<String>>;

    /// Leaves alone those that the table has.
    async fn add_partitions(&self, table: &str, partitions: &[Partition]) -> Result<()>;
}

pub fn check_layout(table: &str, template: &Template) -> Result<(), String> {
    if table.split_once('.').is_none_or(|(database, name)| database.is_empty() || name.is_empty()) {
        return Err(format!("give database.table, not {table:?}"));
    }
    if template.partition_names().is_empty() || template.varies_above_partitions() {
        return Err(
            "each folder of --to that varies must have the form name=value, as in day=%Y-%m-%d/".into()
        );
    }
    Ok(())
}

pub struct Table<'a> {
    catalog: &'a dyn Catalog,
    name: String,
    keys: Vec<String>,
    registered: RefCell<BTreeSet<Location>>,
}

impl<'a> Table<'a> {
    /// Fails unless the table exists, and has the partition keys that the template makes.
    pub async fn open(context: &'a Context, name: &str, template: &Template) -> Result<Table<'a>> {
        let catalog = context.catalog.as_deref().ok_or_else(|| Error::usage("--table needs a catalog"))?;
        let keys: Vec<_> = catalog.partition_keys(name).await?.iter().map(|key| key.to_lowercase()).collect();
        let names = template.partition_names();
        let varying = &names[partition_values(template.prefix()).len()..];
        if keys.is_empty()
            || !keys.iter().all(|key| names.contains(key))
            || !varying.iter().all(|name| keys.contains(name))
        {
            return Err(Error::usage(format!(
                "the table {name} is partitioned by ({}), but --to makes folders for ({})",
                keys.join(", "),
                names.join(", ")
            )));
        }
        Ok(Table { catalog, name: name.into(), keys, registered: RefCell::default() })
    }

    /// Registers the partitions of those objects that lie in one.
    pub async fn register(&self, objects: &[Staged]) -> Result<()> {
        let partitions = objects.iter().filter_map(|object| self.partition_of(&object.location));
        let new = partitions.filter(|partition| !self.registered.borrow().contains(&partition.folder));
        let new: BTreeMap<_, _> = new.map(|partition| (partition.folder.clone(), partition)).collect();
        let (folders, partitions): (Vec<_>, Vec<_>) = new.into_iter().unzip();
        if !partitions.is_empty() {
            self.catalog.add_partitions(&self.name, &partitions).await?;
        }
        let mut registered = self.registered.borrow_mut();
        if registered.len() > MAX_REMEMBERED {
            registered.clear();
        }
        registered.extend(folders);
        Ok(())
    }

    fn partition_of(&self, object: &Location) -> Option<Partition> {
        let folders = &object.key[..=object.key.rfind('/')?];
        let last = folders.rfind('=').filter(|_| !folders.ends_with(super::sort::DEAD_LETTERS))?;
        let folder = &folders[..=last + folders[last..].find('/')?];
        let named: BTreeMap<_, _> = partition_values(folder).into_iter().collect();
        let values = self.keys.iter().map(|key| named.get(key).cloned()).collect::<Option<_>>()?;
        Some(Partition { values, folder: Location::new(&object.bucket, folder) })
    }
}
