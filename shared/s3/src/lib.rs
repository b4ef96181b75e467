//! The engine's object store on S3, and its catalog on Glue.
