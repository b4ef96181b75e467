//! Runs a job on this machine: real clients, clock, threads and allocator.
