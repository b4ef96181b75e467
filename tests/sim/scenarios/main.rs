//! The shipped engine, in the simulation.

mod bundle;
mod chain;
mod clock_ahead;
mod commit;
mod deposed_leader;
mod fakes;
mod fan;
mod records;
mod roll;
mod roll_limits;
mod roll_repair;
mod split;
mod stored;
