//! What ranks say on the control channel. Directions are those of the rank that speaks.

use crate::Rank;
use crate::group::{Direction, Manifest};
use crate::health::diagnosis::Standing;
use crate::health::failure::Failure;
use crate::health::roster::Identity;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Notice(Failure),
    Acknowledged,

    Announce {
        direction: Direction,
        place: u64,
        signature: u64,
    },
    Describe {
        direction: Direction,
        place: u64,
    },
    Description(Option<Arc<Manifest>>),

    /// Asks for a lease.
    Ping,
    Pong,

    Question(Option<Summons>),
    Answer(Standing),
    /// Asks a rank to walk on in the communicator where it waits. It lists where walks have started so far.
    FollowOn(Vec<(u64, Rank)>),
    Finding(Finding),

    /// Asks to be told when the receive at this place has finished.
    Leaving(u64),
    Received,
    Goodbye {
        sent: u64,
        received: u64,
    },

    Note(Vec<u8>),
}

/// Calls on a rank that waits in the same reduction to question its own partners: one rank cannot ask them all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summons {
    pub collective: u64,
    /// Who timed out.
    pub line: String,
}

/// The end of a walk in another communicator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub lines: Vec<String>,
    pub culprit: Option<Identity>,
}

impl Message {
    pub fn names_only_ranks_below(&self, size: Rank) -> bool {
        match self {
            Message::Notice(failure) => failure.names_only_ranks_below(size),
            Message::Answer(standing) => standing.edges.iter().all(|edge| edge.peer < size),
            _ => true,
        }
    }
}
