//! `GPUWIRE_TRACE`: a timeline in Chrome's JSON trace format, which Perfetto opens, and a summary at the end.

use crate::clock::{self, millis};
use crate::error::{Error, Result};
use crate::group::Direction;
use crate::health::{Itinerary, Roster, Ticket};
use crate::os::file_lock::{Lock, try_set};
use crate::{hash, lock, logging, text};
use std::collections::VecDeque;
use std::fmt::Write;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

const FLUSH_BYTES: usize = 1 << 20;
const HEAD: &str = "[{\"name\":\"trace_start\",\"ph\":\"M\",\"pid\":0,\"args\":{}}";
const TAIL: &str = "\n]\n";

/// Locked bytes: one shared by every process that traces into the file, and one held while writing.
const IN_USE: i64 = 0;
const WRITING: i64 = 1;

/// Files stay open, so that a process's later communicators add to its trace rather than replace it.
static FILES: Mutex<Vec<(String, Arc<TraceFile>)>> = Mutex::new(Vec::new());

/// One JSON array that many ranks append to. It is valid after every write.
struct TraceFile(Mutex<File>);

impl TraceFile {
    fn open(path: &str) -> io::Result<Arc<TraceFile>> {
        let mut files = lock(&FILES);
        if let Some((_, file)) = files.iter().find(|(known, _)| known == path) {
            return Ok(file.clone());
        }
        let file =
            TraceFile(Mutex::new(OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?));
        file.while_writing(Duration::from_secs(10), |file| {
            // Only an earlier run's trace is replaced.
            if try_set(file, IN_USE, Lock::Exclusive)? {
                file.set_len(0)?;
                file.write_all_at(format!("{HEAD}{TAIL}").as_bytes(), 0)?;
            }
            try_set(file, IN_USE, Lock::Shared).map(drop)
        })?;
        files.push((path.into(), Arc::new(file)));
        Ok(files[files.len() - 1].1.clone())
    }

    fn while_writing(&self, patience: Duration, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let file = lock(&self.0);
        let mut locked = Ok(false);
        clock::poll_until(Instant::now() + patience, || {
            locked = try_set(&file, WRITING, Lock::Exclusive);
            !matches!(locked, Ok(false))
        });
        if !locked? {
            return Err(io::Error::new(
                io::ErrorKind::WouldBlock,
                "another rank holds its lock; put %r in the path for a file each",
            ));
        }
        let written = write(&file);
        try_set(&file, WRITING, Lock::None).and(written)
    }

    fn append(&self, events: &str, patience: Duration) -> io::Result<()> {
        self.while_writing(patience, |file| {
            let end = file.metadata()?.len().saturating_sub(TAIL.len() as u64);
            file.write_all_at(format!("{events}{TAIL}").as_bytes(), end)
        })
    }
}

pub struct Trace {
    file: Arc<TraceFile>,
    events: String,
    /// The JSON fields that put an event on this rank's track.
    track: String,
    track_id: u64,
    name: String,
    /// The same moment on the monotonic clock, and on the one that hosts share.
    opened: (Instant, Duration),
    unfinished: VecDeque<(u64, &'static str)>,
    posts: u64,
    /// `None` if peers on other hosts make it unknowable.
    came_last: Option<u64>,
    bytes: [u64; 2],
    waited: Duration,
}

fn json_string(text: &str) -> String {
    text::printable(text).replace('\\', "\\\\").replace('"', "\\\"")
}

impl Trace {
    /// `%r` in the path stands for the rank.
    pub fn open(path: &str, roster: &Roster) -> Result<Trace> {
        let path = path.replace("%r", &roster.rank.to_string());
        let file = TraceFile::open(&path).map_err(|cause| {
            Error::system(&format!("write GPUWIRE_TRACE's file \"{}\"", text::printable(&path)), cause)
        })?;
        let (rank, identity) = (roster.rank, roster.identity(roster.rank));
        let [process, track_id] = [[identity.host, identity.process], [roster.token.id(), rank.into()]]
            .map(|key| 1 + hash::words(key) % (1 << 30));
        let (track, name) =
            (format!("\"pid\":{process},\"tid\":{track_id}"), format!("rank {rank} of {}", roster.size()));
        let labels = [
            ("process_name", format!("\"name\":\"{}\"", json_string(&roster.introduce(rank)))),
            ("process_sort_index", format!("\"sort_index\":{rank}")),
            ("thread_name", format!("\"name\":\"calls of {name}\"")),
        ];
        Ok(Trace {
            file,
            events: labels
                .map(|(label, args)| format!(",\n{{\"name\":\"{label}\",\"ph\":\"M\",{track},\"args\":{{{args}}}}}"))
                .concat(),
            track,
            track_id,
            name,
            opened: (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            unfinished: VecDeque::new(),
            posts: 0,
            came_last: (!roster.spans_hosts()).then_some(0),
            bytes: [0; 2],
            waited: Duration::ZERO,
        })
    }

    fn event(&mut self, name: &str, at: Instant, fields: std::fmt::Arguments) {
        let nanos = (self.opened.1 + (at - self.opened.0)).as_nanos();
        let (track, whole, fraction) = (&self.track, nanos / 1000, nanos % 1000);
        let _ = write!(self.events, ",\n{{\"name\":\"{name}\",{track},\"ts\":{whole}.{fraction:03},{fields}}}");
    }

    fn call(&mut self, name: &str, began: Instant) -> Duration {
        let lasted = began.elapsed();
        self.event(name, began, format_args!("\"ph\":\"X\",\"dur\":{:.3}", lasted.as_secs_f64() * 1e6));
        lasted
    }

    fn span_end(&mut self, phase: char, (number, noun): (u64, &str), at: Instant, args: std::fmt::Arguments) {
        let id = self.track_id;
        self.event(
            noun,
            at,
            format_args!(
                "\"ph\":\"{phase}\",\"cat\":\"gpuwire\",\"id2\":{{\"local\":\"{id}.{number}\"}},\"args\":{{{args}}}"
            ),
        );
    }

    pub fn posted(&mut self, began: Instant, ticket: &Ticket, itinerary: &Itinerary) {
        let (span, [received, sent]) = ((ticket.number, itinerary.purpose.noun()), itinerary.bytes);
        self.call("post", began);
        self.span_end('b', span, began, format_args!("\"number\":{},\"sent\":{sent},\"received\":{received}", span.0));
        self.unfinished.push_back(span);
        self.posts += 1;
        self.came_last.iter_mut().for_each(|count| *count += u64::from(ticket.came_last && !itinerary.legs.is_empty()));
        self.bytes = [self.bytes[0] + received, self.bytes[1] + sent];
        if self.events.len() >= FLUSH_BYTES {
            self.flush(Duration::ZERO);
        }
    }

    /// An operation's span ends with the first wait that sees it done.
    pub fn waited(&mut self, call: &str, began: Instant, done: u64) {
        let lasted = self.call(call, began);
        self.waited += lasted;
        while let Some(&span) = self.unfinished.front().filter(|&&(number, _)| number <= done) {
            self.unfinished.pop_front();
            self.span_end('e', span, began + lasted, format_args!(""));
        }
    }

    fn flush(&mut self, patience: Duration) {
        match self.file.append(&self.events, patience) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && patience.is_zero() => return,
            Err(error) => log::warn!("{}: part of the trace could not be written: {error}", self.name),
            Ok(()) => {}
        }
        self.events.clear();
    }

    pub fn close(mut self) {
        self.flush(millis(500));
        let percent = |part: f64, whole: f64| if whole > 0.0 { 100.0 * part / whole } else { 0.0 };
        let (waited, lived) = (self.waited.as_secs_f64(), self.opened.0.elapsed().as_secs_f64());
        let [sent, received] = [Direction::Send, Direction::Receive].map(|direction| self.bytes[direction as usize]);
        let came_last = self
            .came_last
            .map(|count| format!("; the last to post in {:.0}%", percent(count as f64, self.posts as f64)));
        logging::print(&format!(
            "{}: {}, {sent} bytes sent, {received} bytes received; waited {waited:.3} s of {lived:.3} s ({:.0}%){}",
            self.name,
            text::counted(self.posts as usize, "post"),
            percent(waited, lived),
            came_last.unwrap_or_default()
        ));
    }
}
