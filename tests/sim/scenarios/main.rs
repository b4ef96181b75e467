//! The shipped engine, in the simulation.

mod commit;
