//! What the engine assumes of a store and a log.
