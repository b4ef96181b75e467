//! In-memory fakes, the contract suite and the seeded simulation.
