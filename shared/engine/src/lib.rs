//! The jobs and their protocols, over a store and a log that are handed in.
