//! `GPUWIRE_TRACE`: a timeline in Chrome's JSON trace format, which Perfetto opens, and a summary at the end.

use super::trace_file::TraceFile;
use crate::clock::{self, Time};
use crate::error::{Error, Result};
use crate::matching::{MAX_UNFINISHED, Operation, Request};
use crate::model::{Direction, Label, Name, Topology};
use crate::sync::lock;
use crate::timing::{TRACE_CLOSE_PATIENCE, TRACE_SAVE_PATIENCE};
use crate::{hash, logging, os, text};
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

const FLUSH_BYTES: usize = 1 << 20;
/// While other ranks hold the file, events beyond this are dropped.
const MAX_HELD_BYTES: usize = 64 << 20;
/// The summary times the waits for this many names, and shows the longest few.
const MAX_TIMED_NAMES: usize = 1024;
const SHOWN_NAMES: usize = 3;

/// It holds `None` once it is closed. Times are on the monotonic clock.
pub struct Trace(Mutex<Option<Timeline>>);

struct Timeline {
    file: Arc<TraceFile>,
    events: String,
    /// The JSON fields that put an event on this rank's track.
    track: String,
    track_id: u64,
    /// Such as `rank 2 of 4 in "ocean"`.
    heading: String,
    /// The same moment on the monotonic clock, and on the one that hosts share.
    opened: (Duration, Duration),
    unfinished: VecDeque<(u64, Label)>,
    posts: u64,
    /// `None` if peers on other hosts make it unknowable.
    came_last: Option<u64>,
    bytes: [u64; 2],
    waited: Duration,
    /// By the name of the oldest operation that was unfinished during the wait.
    waited_for: BTreeMap<Name, Duration>,
    /// The first and the last step that a post has carried.
    steps: Option<[i64; 2]>,
    has_warned: bool,
}

fn json_string(text: &str) -> String {
    text::printable(text).replace('\\', "\\\\").replace('"', "\\\"")
}

fn metadata(track: &str, (kind, args): (&str, String)) -> String {
    format!(",\n{{\"name\":\"{kind}\",\"ph\":\"M\",{track},\"args\":{{{args}}}}}")
}

fn track_name(heading: &str) -> (&'static str, String) {
    ("thread_name", format!("\"name\":\"calls of {}\"", json_string(heading)))
}

impl Trace {
    /// `%r` in the path stands for the rank.
    pub fn open(path: &str, topology: &Topology) -> Result<Trace> {
        let path = path.replace("%r", &topology.rank.to_string());
        let file = TraceFile::open(&path).map_err(|cause| {
            Error::system(&format!("write GPUWIRE_TRACE's file \"{}\"", text::printable(&path)), cause)
        })?;
        let (rank, identity) = (topology.rank, topology.identity(topology.rank));
        let [process, track_id] = [[identity.host, identity.process], [topology.token.id(), rank.into()]]
            .map(|key| 1 + hash::words(key) % (1 << 30));
        let (track, heading) = (format!("\"pid\":{process},\"tid\":{track_id}"), topology.heading(None));
        let labels = [
            ("process_name", format!("\"name\":\"{}\"", json_string(&topology.introduce(rank)))),
            ("process_sort_index", format!("\"sort_index\":{rank}")),
            track_name(&heading),
        ];
        Ok(Trace(Mutex::new(Some(Timeline {
            file,
            events: labels.map(|label| metadata(&track, label)).concat(),
            track,
            track_id,
            heading,
            opened: (clock::monotonic(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()),
            unfinished: VecDeque::new(),
            posts: 0,
            came_last: topology.is_one_host().then_some(0),
            bytes: [0; 2],
            waited: Duration::ZERO,
            waited_for: BTreeMap::new(),
            steps: None,
            has_warned: false,
        }))))
    }

    fn record(&self, add: impl FnOnce(&mut Timeline)) {
        if let Some(timeline) = lock(&self.0).as_mut() {
            add(timeline);
            if timeline.events.len() >= FLUSH_BYTES {
                timeline.flush(Duration::ZERO);
            }
        }
    }

    /// Of a track's names, viewers show the last.
    pub fn set_heading(&self, heading: String) {
        self.record(|timeline| {
            timeline.events += &metadata(&timeline.track, track_name(&heading));
            timeline.heading = heading;
        });
    }

    pub fn posted(&self, began: Duration, request: &Request, operation: &Operation, label: Label) {
        self.record(|timeline| timeline.posted(began, request, operation, label));
    }

    pub fn waited(&self, call: &str, began: Duration, done: u64) {
        self.record(|timeline| {
            let lasted = timeline.call(call, began);
            timeline.add_wait(lasted);
            timeline.end_spans(done, began + lasted);
        });
    }

    pub fn saw_done(&self, done: u64) {
        self.record(|timeline| timeline.end_spans(done, clock::monotonic()));
    }

    /// Writes out what has been recorded so far.
    pub fn save(&self) {
        let mut timeline = lock(&self.0);
        timeline
            .iter_mut()
            .filter(|timeline| !timeline.events.is_empty())
            .for_each(|timeline| timeline.flush(TRACE_SAVE_PATIENCE));
    }

    pub fn close(&self) {
        lock(&self.0).take().into_iter().for_each(Timeline::close);
    }

    /// For the monitor thread, which must go on even if the file system hangs.
    pub fn close_in_background(self: Arc<Self>) {
        let thread = os::thread::spawn("gpuwire-trace", move || self.close());
        thread.map(|thread| os::thread::join_by(thread, Time::now() + TRACE_CLOSE_PATIENCE)).unwrap_or_default();
    }
}

impl Timeline {
    fn event(&mut self, name: &str, at: Duration, fields: std::fmt::Arguments) {
        let nanos = (self.opened.1 + (at - self.opened.0)).as_nanos();
        let (track, whole, fraction) = (&self.track, nanos / 1000, nanos % 1000);
        let _ = write!(self.events, ",\n{{\"name\":\"{name}\",{track},\"ts\":{whole}.{fraction:03},{fields}}}");
    }

    fn call(&mut self, name: &str, began: Duration) -> Duration {
        let lasted = clock::monotonic() - began;
        self.event(name, began, format_args!("\"ph\":\"X\",\"dur\":{:.3}", lasted.as_secs_f64() * 1e6));
        lasted
    }

    fn span_end(&mut self, phase: char, (number, label): &(u64, Label), at: Duration, args: std::fmt::Arguments) {
        let (id, name) = (self.track_id, label.group.name.as_ref().map(|name| json_string(name.text())));
        self.event(
            name.as_deref().unwrap_or(label.kind.noun()),
            at,
            format_args!(
                "\"ph\":\"{phase}\",\"cat\":\"gpuwire\",\"id2\":{{\"local\":\"{id}.{number}\"}},\"args\":{{{args}}}"
            ),
        );
    }

    fn posted(&mut self, began: Duration, request: &Request, operation: &Operation, label: Label) {
        let [received, sent] = operation.bytes;
        let mut args = format!("\"number\":{},\"sent\":{sent},\"received\":{received}", label.count);
        if let Some(step) = label.step {
            let _ = write!(args, ",\"step\":{step}");
            self.steps.get_or_insert([step; 2])[1] = step;
        }
        let span = (request.number, label);
        self.call("post", began);
        self.span_end('b', &span, began, format_args!("{args}"));
        self.unfinished.push_back(span);
        self.posts += 1;
        self.came_last
            .iter_mut()
            .for_each(|count| *count += u64::from(request.came_last && !operation.legs.is_empty()));
        self.bytes = [self.bytes[0] + received, self.bytes[1] + sent];
        // A program that never waits still cannot run further ahead than this.
        self.end_spans(request.number.saturating_sub(MAX_UNFINISHED), clock::monotonic());
    }

    /// An operation's span ends with the first call that sees it done.
    fn end_spans(&mut self, done: u64, at: Duration) {
        while self.unfinished.front().is_some_and(|&(number, _)| number <= done)
            && let Some(span) = self.unfinished.pop_front()
        {
            self.span_end('e', &span, at, format_args!(""));
        }
    }

    fn add_wait(&mut self, lasted: Duration) {
        self.waited += lasted;
        let name = self.unfinished.front().and_then(|(_, label)| label.group.name.as_ref());
        if let Some(name) =
            name.filter(|name| self.waited_for.len() < MAX_TIMED_NAMES || self.waited_for.contains_key(name))
        {
            *self.waited_for.entry(name.clone()).or_default() += lasted;
        }
    }

    fn flush(&mut self, patience: Duration) {
        let may_hold = patience < TRACE_CLOSE_PATIENCE && self.events.len() < MAX_HELD_BYTES;
        match self.file.append(&self.events, patience) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && may_hold => return,
            Err(error) if !std::mem::replace(&mut self.has_warned, true) => {
                log::warn!("{}: part of the trace could not be written: {error}", self.heading);
            }
            _ => {}
        }
        self.events.clear();
    }

    fn close(mut self) {
        self.flush(TRACE_CLOSE_PATIENCE);
        let percent = |part: f64, whole: f64| if whole > 0.0 { 100.0 * part / whole } else { 0.0 };
        let (waited, lived) = (self.waited.as_secs_f64(), (clock::monotonic() - self.opened.0).as_secs_f64());
        let [sent, received] = [Direction::Send, Direction::Receive].map(|direction| self.bytes[direction as usize]);
        let came_last = self
            .came_last
            .map(|count| format!("; the last to post in {:.0}%", percent(count as f64, self.posts as f64)));
        let steps = self.steps.map_or(String::new(), |[first, last]| format!("steps {first} to {last}, "));
        let mut names = Vec::from_iter(self.waited_for);
        names.sort_by_key(|&(_, waited)| std::cmp::Reverse(waited));
        let longest =
            names.iter().take(SHOWN_NAMES).map(|(name, waited)| format!(", {:.3} s for {name}", waited.as_secs_f64()));
        logging::print(&format!(
            "{}: {steps}{}, {sent} bytes sent, {received} bytes received; waited {waited:.3} s of {lived:.3} s ({:.0}%){}{}",
            self.heading,
            text::counted(self.posts as usize, "post"),
            percent(waited, lived),
            String::from_iter(longest),
            came_last.unwrap_or_default()
        ));
    }
}
