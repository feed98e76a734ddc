//! Sends `log` records to standard error.

use log::{LevelFilter, Log, Metadata, Record};
use std::io::Write;

struct StandardError;

impl Log for StandardError {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        print(&record.args().to_string());
    }

    fn flush(&self) {}
}

/// One write, so that the lines of different ranks do not mix. A closed standard error is no failure.
pub fn print(text: &str) {
    let _ = std::io::stderr().write_all(format!("gpuwire: {text}\n").as_bytes());
}

pub fn set_level(level: LevelFilter) {
    // It fails only when an earlier communicator has set it.
    let _ = log::set_logger(&StandardError);
    log::set_max_level(level);
}
