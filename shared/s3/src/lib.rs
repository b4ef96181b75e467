//! The engine's object store on S3, and its catalog on Glue.

mod copy;
mod errors;
mod glue;
mod store;

pub use glue::Glue;
pub use store::{S3Store, form_decode};
