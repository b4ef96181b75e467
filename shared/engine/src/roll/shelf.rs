//! Keeping the state small when very many folders wait for their markers, as in a long backlog.
//!
//! The oldest are put on a shelf: an object beside the state, which is written before the state names it
//! and never changes. They come back when the first of them is complete.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::state::Progress;
use crate::{
    Context, Error, Location, Result,
    store::{Condition, read_small},
    stored,
};

const MAX_LISTED: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shelf {
    pub location: Location,
    /// The earliest end of a window on it.
    pub first_end: i64,
}

#[derive(Serialize, Deserialize)]
struct Shelved {
    unmarked: BTreeMap<String, i64>,
}

/// Shelves the older folders, if there are too many.
pub async fn put_away(context: &Context, state: &Location, progress: &mut Progress) -> Result<()> {
    if progress.unmarked.len() <= MAX_LISTED {
        return Ok(());
    }
    let mut folders: Vec<_> = std::mem::take(&mut progress.unmarked).into_iter().collect();
    folders.sort_by_key(|(_, end)| *end);
    progress.unmarked = folders.split_off(folders.len() - MAX_LISTED / 2).into_iter().collect();
    let location = Location::new(&state.bucket, format!("{}.{}.shelf", state.key, context.token()));
    let first_end = folders[0].1;
    let body = stored::encode(&Shelved { unmarked: folders.into_iter().collect() });
    context.store.put(&location, body, Condition::Always).await?;
    progress.shelves.push(Shelf { location, first_end });
    Ok(())
}

/// Once no listed folder ends by `until`, lists those of one shelf that has such a folder. Returns that shelf.
pub async fn bring_back(context: &Context, progress: &mut Progress, until: i64) -> Result<Option<Location>> {
    let due = progress.shelves.iter().position(|shelf| shelf.first_end <= until);
    let Some(index) = due.filter(|_| progress.unmarked.values().all(|&end| end > until)) else {
        return Ok(None);
    };
    let Shelf { location, .. } = progress.shelves.remove(index);
    // If it is gone, another run has taken it, and this proposal will lose.
    if let Some((bytes, _)) = read_small(context, &location).await? {
        progress.unmarked.extend(stored::decode::<Shelved>(&bytes, &location)?.unmarked);
    }
    Ok(Some(location))
}

/// For a shelf that the state no longer names. One that stays behind does no harm.
pub async fn remove(context: &Context, shelf: &Location) {
    let removal = async {
        let found = context.store.head(shelf, None).await?;
        context
            .store
            .delete(found.as_slice())
            .await?
            .pop()
            .map_or(Ok(()), |(_, error)| Err::<(), Error>(error))
    };
    if let Err(error) = removal.await {
        tracing::debug!("{shelf} is no longer needed, but stays: {error}");
    }
}
