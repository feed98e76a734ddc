//! The C ABI: each export checks its pointers, guards against panics, and calls down.
//!
//! The doc comments here become include/gpuwire.h, whose preamble (in cbindgen.toml) states once what a caller
//! must uphold. Every `unsafe` block below relies on that contract.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod communicator;
mod constants;
mod distribution;
mod failure;
mod group;
mod guard;
mod handles;
mod irregular;
mod last_error;
mod mpi_table;
mod operands;
mod reduction;
mod reports;
