//! Runs the real machine, queue and signature rings of every rank of a job on a virtual clock.
//!
//! Around them it models what the monitor thread would see: the network, the control block, and transfers that
//! behave as NCCL's do, so that an aborted send completes its receive with the wrong bytes.

mod checks;
mod delays;
mod job;
mod network;
mod rank;
mod scenarios;
