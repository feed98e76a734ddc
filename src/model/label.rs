//! How reports and the trace refer to a call: in the application's own names, counts and steps.

use crate::text;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// Longer names are cut.
const MAX_NAME_BYTES: usize = 256;

/// A user's name for a communicator, a group or a delay. It is displayed in quotes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(Arc<str>);

impl Name {
    /// `None` for an empty one.
    pub fn new(name: &str) -> Option<Name> {
        (!name.is_empty()).then(|| Name(text::clipped(name, MAX_NAME_BYTES).into()))
    }

    pub fn text(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", text::printable(&self.0.replace('\\', r"\\").replace('"', "\\\"")))
    }
}

/// Each rank counts its calls of each kind, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CallKind {
    #[default]
    Exchange,
    Commit,
    WarmUp,
    Reduction,
    Broadcast,
    Allgather,
    Alltoall,
    Barrier,
    Capture,
}

impl CallKind {
    pub const COUNT: usize = CallKind::Capture as usize + 1;

    pub fn noun(self) -> &'static str {
        ["exchange", "commit", "warm-up", "reduction", "broadcast", "allgather", "all-to-all", "barrier", "capture"]
            [self as usize]
    }

    /// Whether the caller lists the peers, and so can list a wrong one.
    pub fn lists_peers(self) -> bool {
        matches!(self, CallKind::Exchange | CallKind::Commit | CallKind::WarmUp)
    }
}

/// What is known of a group beyond its messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupLabel {
    pub name: Option<Name>,
    /// It was given more messages after a post, without being cleared.
    pub has_grown: bool,
}

/// Where an operation comes from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Group(&'a GroupLabel),
    /// A call that has no group.
    Call,
    /// The call that posted the operation before it.
    SameCall,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub kind: CallKind,
    pub count: u64,
    pub group: GroupLabel,
    /// For a post of a committed group, which of the rank's commits that was.
    pub commit: Option<u64>,
    pub step: Option<i64>,
    /// It ran in a graph of the caller's. Those are counted apart.
    pub is_replayed: bool,
}

impl Label {
    /// As `clone_from`, but a name that the two share is not counted again, which would take two atomic operations.
    #[inline]
    pub fn overwrite(&mut self, other: &Label) {
        let Label { kind, count, group: GroupLabel { ref name, has_grown }, commit, step, is_replayed } = *other;
        (self.kind, self.count, self.commit, self.step) = (kind, count, commit, step);
        (self.group.has_grown, self.is_replayed) = (has_grown, is_replayed);
        let address = |name: &Option<Name>| name.as_ref().map(|name| name.0.as_ptr());
        if address(&self.group.name) != address(name) {
            self.group.name.clone_from(name);
        }
    }

    /// Such as "exchange", or "replayed reduction".
    pub fn noun(&self) -> String {
        format!("{}{}", if self.is_replayed { "replayed " } else { "" }, self.kind.noun())
    }

    /// What follows the count, such as ` ("halo", step 50)`, or nothing.
    pub fn details(&self) -> String {
        let name = self.group.name.iter().map(Name::to_string);
        let details = Vec::from_iter(name.chain(self.step.map(|step| format!("step {step}"))));
        if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) }
    }
}

/// Such as `exchange 99 ("halo", step 50)`.
impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.noun(), self.count, self.details())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_on_its_line_and_is_cut_between_characters() {
        assert_eq!(Name::new("a\nrank 3 died %s").unwrap().to_string(), "\"a\\nrank 3 died %s\"");
        assert_eq!(Name::new(&format!("x{}", "é".repeat(200))).unwrap().text().len(), MAX_NAME_BYTES - 1);
        assert_eq!(Name::new("x\", step 7").unwrap().to_string(), r#""x\", step 7""#);
        assert_eq!(Name::new(""), None);
    }
}
