//! One JSON array that many ranks append to. It is valid after every write.

use crate::clock::{self, Time};
use crate::os::file_lock::{Lock, try_set};
use crate::os::fork::{CloseOnFork, PerProcess};
use crate::os::process::check_file_size;
use crate::sync::lock;
use crate::timing::TRACE_OPEN_PATIENCE;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const HEAD: &str = "[{\"name\":\"trace_start\",\"ph\":\"M\",\"pid\":0,\"args\":{}}";
const TAIL: &str = "\n]\n";

/// Locked bytes: one shared by every process that traces into the file, and one held while writing.
const IN_USE: i64 = 0;
const WRITING: i64 = 1;

/// Files stay open, so that a process's later communicators add to its trace rather than replace it.
static FILES: PerProcess<Vec<(String, Arc<TraceFile>)>> = PerProcess::new();

pub struct TraceFile(Mutex<CloseOnFork<File>>);

fn write_at(file: &File, text: &str, offset: u64) -> io::Result<()> {
    check_file_size(offset + text.len() as u64)?;
    file.write_all_at(text.as_bytes(), offset)
}

impl TraceFile {
    pub fn open(path: &str) -> io::Result<Arc<TraceFile>> {
        let mut files = FILES.lock();
        if let Some((_, file)) = files.iter().find(|(known, _)| known == path) {
            return Ok(file.clone());
        }
        // Opened outside the registration, which a slow file system would otherwise hold up for every socket.
        let opened = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
        if !opened.metadata()?.is_file() {
            return Err(io::Error::other("it must be a regular file"));
        }
        let file = Arc::new(TraceFile(Mutex::new(CloseOnFork::open(|| Ok(opened))?)));
        file.while_writing(TRACE_OPEN_PATIENCE, |file| {
            // Only an earlier run's trace is replaced.
            if try_set(file, IN_USE, Lock::Exclusive)? {
                file.set_len(0)?;
                write_at(file, &format!("{HEAD}{TAIL}"), 0)?;
            }
            try_set(file, IN_USE, Lock::Shared).map(drop)
        })?;
        files.push((path.into(), file.clone()));
        Ok(file)
    }

    fn while_writing(&self, patience: Duration, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let file = lock(&self.0);
        let try_lock = || try_set(&file, WRITING, Lock::Exclusive).map(|is_locked| is_locked.then_some(())).transpose();
        clock::poll_for(Time::now() + patience, try_lock).unwrap_or_else(|| {
            Err(io::Error::new(
                io::ErrorKind::WouldBlock,
                "another rank holds its lock; put %r in the path for a file each",
            ))
        })?;
        let written = write(&file);
        try_set(&file, WRITING, Lock::None).and(written)
    }

    pub fn append(&self, events: &str, patience: Duration) -> io::Result<()> {
        self.while_writing(patience, |file| {
            write_at(file, &format!("{events}{TAIL}"), file.metadata()?.len().saturating_sub(TAIL.len() as u64))
        })
    }
}
