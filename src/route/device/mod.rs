//! What the routes for device memory share: the kernel, its tables, and a thread for calls that may block.

pub mod accumulation;
pub mod batch;
mod disposal;
mod early_start;
mod events;
mod exit;
mod launch_table;
mod replay_memory;
mod replay_state;
mod resources;
mod start;
mod tables;
mod validation;

pub use disposal::Disposable;
pub use exit::{drop_in_background, hold_exit, hold_exit_for};
pub use launch_table::LaunchTable;
pub use resources::{Device, MAX_LOAD};
pub use start::await_setup;
pub use tables::Table;
pub use validation::{RecentAllocations, ValidStream, are_pageable, validate_host_memory, validate_readable_by_host};
