//! Sends reports and `log` records to standard error.
//!
//! A thread of its own writes them. Standard error may be a full pipe, which would block whoever is handling a
//! failure, or a closed one, whose SIGPIPE would kill the process from any thread that takes signals.

use crate::clock::{self, Time};
use crate::os::fork::PerProcess;
use crate::os::{self, stderr};
use crate::timing::{ABORT_HEAD_START, PRINT_AT_EXIT, PRINT_PATIENCE};
use log::{LevelFilter, Log, Metadata, Record};
use std::collections::VecDeque;
use std::sync::Once;
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

/// While standard error is blocked, text beyond this is dropped.
const MAX_QUEUED_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Backlog {
    texts: VecDeque<String>,
    /// Counts the queued texts, and the one being written.
    bytes: usize,
    /// A caller has waited in vain for the present write, as on a hung file system, so the next need not.
    is_stalled: bool,
    writer: Option<Thread>,
    /// The handle of the latest writer, which may have ended.
    joinable: Option<JoinHandle<()>>,
    holders: usize,
}

static BACKLOG: PerProcess<Backlog> = PerProcess::new();

impl Backlog {
    fn wake_writer(&mut self) {
        static FLUSH_AT_EXIT: Once = Once::new();
        extern "C" fn flush_at_exit() {
            flush(PRINT_AT_EXIT);
        }
        FLUSH_AT_EXIT.call_once(|| os::process::at_exit(flush_at_exit));
        match &self.writer {
            Some(writer) => writer.unpark(),
            None => {
                self.joinable = os::thread::spawn("gpuwire-log", write_while_needed).ok();
                self.writer = self.joinable.as_ref().map(|writer| writer.thread().clone());
            }
        }
    }
}

fn write_while_needed() {
    loop {
        let mut backlog = BACKLOG.lock();
        match backlog.texts.pop_front() {
            Some(text) => {
                drop(backlog);
                stderr::write(&text);
                let mut backlog = BACKLOG.lock();
                (backlog.bytes, backlog.is_stalled) = (backlog.bytes - text.len(), false);
            }
            None if backlog.holders == 0 => return backlog.writer = None,
            None => {
                drop(backlog);
                thread::park();
            }
        }
    }
}

/// Keeps the writing thread alive, so that reporting a failure needs no new thread.
pub struct KeepWriter(());

impl KeepWriter {
    pub fn new() -> KeepWriter {
        let mut backlog = BACKLOG.lock();
        backlog.holders += 1;
        backlog.wake_writer();
        KeepWriter(())
    }
}

impl Drop for KeepWriter {
    fn drop(&mut self) {
        flush_unless_blocked(PRINT_PATIENCE);
        let mut backlog = BACKLOG.lock();
        backlog.holders -= 1;
        backlog.writer.iter().for_each(Thread::unpark);
        let is_ending = backlog.holders == 0 && backlog.bytes == 0;
        let writer = backlog.joinable.take_if(|_| is_ending);
        drop(backlog);
        writer.map(|writer| os::thread::join_by(writer, Time::now() + PRINT_PATIENCE));
    }
}

/// Queues one write, so that the lines of different ranks do not mix.
pub fn print(text: &str) {
    let text = format!("gpuwire: {text}\n");
    let mut backlog = BACKLOG.lock();
    backlog.wake_writer();
    if backlog.writer.is_none() {
        // No thread can be started, which is worth reporting too.
        drop(backlog);
        return if stderr::has_room() {
            stderr::write(&text)
        };
    }
    if backlog.bytes < MAX_QUEUED_BYTES {
        backlog.bytes += text.len();
        backlog.texts.push_back(text);
    }
}

/// Waits until all that has been queued is written, since the caller may end the process next.
pub fn flush(limit: Duration) {
    clock::poll_until(Time::now() + limit, || BACKLOG.lock().bytes == 0);
}

/// Like `flush`, but it does not wait for a reader to make room.
pub fn flush_unless_blocked(limit: Duration) {
    let began = Time::now();
    let is_blocked = || began.elapsed() > ABORT_HEAD_START && !stderr::has_room();
    let is_over = || {
        let backlog = BACKLOG.lock();
        backlog.bytes == 0 || backlog.is_stalled
    };
    if !clock::poll_until(began + limit, || is_over() || is_blocked()) {
        let mut backlog = BACKLOG.lock();
        backlog.is_stalled = backlog.bytes > 0;
    }
}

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

pub fn set_level(level: LevelFilter) {
    // It fails only when an earlier communicator has set it.
    let _ = log::set_logger(&StandardError);
    log::set_max_level(level);
    // Rust's own hook writes to standard error directly. A panic's message is reported as an error instead.
    #[cfg(not(test))]
    std::panic::set_hook(Box::new(|panic| log::debug!("{panic}")));
}
