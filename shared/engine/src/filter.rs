//! Which objects a source stands for.

use futures::{StreamExt, TryStreamExt, future::ready, stream, stream::LocalBoxStream};
use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::{
    Context, Error, Location, Result,
    store::{ObjectInfo, list_all},
};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    include: GlobSet,
    exclude: GlobSet,
}

impl Filter {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Filter> {
        let set = |patterns: &[String]| {
            let mut set = GlobSetBuilder::new();
            for pattern in patterns {
                set.add(Glob::new(pattern)?);
            }
            set.build()
        };
        let refuse = |error| Error::usage(format!("--include or --exclude: {error}"));
        Ok(Filter { include: set(include).map_err(refuse)?, exclude: set(exclude).map_err(refuse)? })
    }

    /// Whether `key` is data, of a source that is the prefix or the whole of it. A glob may match
    /// the key, its path below the source, or its name.
    pub fn admits(&self, source: &str, key: &str) -> bool {
        if !key.starts_with(source) || key.ends_with('/') || key.ends_with("_$folder$") {
            return false;
        }
        let below = &key[source.rfind('/').map_or(0, |slash| slash + 1)..];
        let name = below.rsplit('/').next().unwrap_or(below);
        // What the user spelt out is not hidden from them.
        let spelt_out = usize::from(!source.is_empty() && !source.ends_with('/'));
        let hidden = below.split('/').skip(spelt_out).any(|segment| segment.starts_with(['_', '.']));
        let matches =
            |set: &GlobSet| !set.is_empty() && [key, below, name].iter().any(|path| set.is_match(path));
        !hidden && (self.include.is_empty() || matches(&self.include)) && !matches(&self.exclude)
    }

    /// The objects of `source`, in key order. Without a final `/` it is the object of that name, or
    /// else the folder, or else whatever begins with it.
    pub async fn select<'a>(
        &'a self,
        context: &'a Context,
        source: &Location,
    ) -> Result<LocalBoxStream<'a, Result<ObjectInfo>>> {
        let mut prefix = source.folder();
        if prefix != *source {
            if let Some(object) = context.store.head(source, None).await? {
                // As in a listing, so that reading it takes no further permission.
                let object = ObjectInfo { version: None, ..object };
                return Ok(
                    stream::iter(self.admits(&source.key, &source.key).then_some(Ok(object))).boxed_local()
                );
            }
            if list_all(context, &prefix, true).boxed_local().try_next().await?.is_none() {
                prefix = source.clone();
            }
        }
        let objects = list_all(context, &prefix, true);
        Ok(objects
            .try_filter(move |object| ready(self.admits(&prefix.key, &object.location.key)))
            .boxed_local())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_and_hidden_names_below_the_source_are_skipped() {
        let all = Filter::default();
        for key in ["in/day=1/", "in/_SUCCESS", "in/.a.crc", "in/_tmp/a.log", "in/d_$folder$", "other/a.log"]
        {
            assert!(!all.admits("in/", key), "{key}");
        }
        assert!(!all.admits("", "_millrace/fan/claim"));
        assert!(all.admits("_in/", "_in/a_b.log"));
        assert!(all.admits("in/_one.log", "in/_one.log"));
    }

    #[test]
    fn globs_match_the_key_the_path_or_the_name() {
        let filter =
            |include: &str, exclude: &str| Filter::new(&[include.into()], &[exclude.into()]).unwrap();
        for include in ["*.log", "in/d/*", "d/*.log", "app-?.log"] {
            assert!(filter(include, "x").admits("in/", "in/d/app-1.log"), "{include}");
        }
        assert!(!filter("*.csv", "x").admits("in/", "in/d/app-1.log"));
        assert!(!filter("*.log", "d/*").admits("in/", "in/d/app-1.log"));
    }
}
