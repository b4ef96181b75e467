//! Event shapes, the deadline and metrics.
