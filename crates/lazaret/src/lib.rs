//! Lazaret's operations, and the command line as a thin face on them.

pub mod cli;
pub mod config;
pub mod console;
pub mod context;
mod files;
mod jq;
pub mod ops;
mod search;
mod secrets;
pub mod selection;
pub mod time;
pub mod web;
