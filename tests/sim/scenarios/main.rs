//! The shipped engine, in the simulation.

mod commit;
mod roll_limits;
mod roll_repair;
