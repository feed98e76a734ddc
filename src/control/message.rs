//! What ranks say to each other. Directions are those of the rank that speaks.
//!
//! A link that breaks loses messages, so each may be repeated, and must do no harm when it is.

use super::failure::{EarlierFailure, Failure};
use super::wait_state::WaitState;
use crate::Rank;
use crate::model::{Direction, Envelope, Identity, Label};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ControlMessage {
    Notice(Failure),
    /// The speaker's waits no longer succeed.
    NoticeHeard,
    /// The speaker's process has called `exit`.
    Exiting(Option<EarlierFailure>),
    /// The speaker has changed connections, so its answers may have been lost. The peer may have changed earlier, and
    /// have asked again too soon.
    AskAgain,

    Announce {
        direction: Direction,
        sequence: u64,
        signature: u64,
    },
    Describe {
        direction: Direction,
        sequence: u64,
    },
    Description(Option<Description>),
    /// Asks the other end of a mismatch how the rest of its call compares with its other peers'.
    AskWitnesses {
        direction: Direction,
        sequence: u64,
    },
    Witnesses(Witnesses),
    /// Asks for an `Announce`, if the peer has made that post.
    AskSignature {
        direction: Direction,
        sequence: u64,
    },

    /// Each holds the time of the request, on the asker's clock.
    LeaseRequest(Duration),
    LeaseGrant(Duration),

    Question,
    Answer(Box<WaitState>),
    Probe(Probe),
    /// Asks a rank to search on in the communicator where it waits. It lists where searches have started so far.
    FollowOn(Vec<(u64, Rank)>),
    Finding(Finding),
    /// This long ago, an announced delay was holding some rank of the job up.
    DelayNews(Duration),

    /// On its way to rank 0, which prints the first.
    Warning(String),
    /// The speaker is out of create's last round, and has heard the same from its nearer relays.
    Created,
    /// Some rank cannot call MPI for this collective, so it and all later ones pass through the GPU.
    WithoutMpi(u64),

    /// Asks to be told when the receive with this sequence number has finished.
    Leaving(u64),
    Received,
    /// The same for replays, with the last sequence number in each direction. Peers on the host get it too.
    LeavingReplays {
        sent: u64,
        received: u64,
    },
    ReplaysReceived,
    Goodbye {
        sent: u64,
        received: u64,
    },
    GoodbyeHeard,

    /// From one rank's route to another's, on the same host, where nothing is lost or repeated.
    Note(Vec<u8>),
}

/// What one end of a mismatch has posted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub envelope: Arc<Envelope>,
    pub label: Label,
    /// The rank has posted groups, and none of them has used this channel.
    pub is_unlisted: bool,
}

/// How a few of the other posts of a mismatched call have fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Witnesses {
    pub any_agrees: bool,
    /// One that agrees is just like the mismatched post, as all are in a collective.
    pub like_one_agrees: bool,
    pub any_differs: bool,
    /// A peer has yet to post, or to say what.
    pub any_unknown: bool,
}

/// Asks a rank that waits in the same collective to question its own partners: one rank cannot ask them all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub collective: u64,
    /// Who timed out.
    pub line: String,
}

/// The end of a search.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub lines: Vec<String>,
    pub culprit: Option<Identity>,
    /// It rests on what ranks have said, and not on their silence or on a lack of time.
    pub is_conclusive: bool,
    /// Every rank has posted, so the transfer may only lack calls in which MPI could move it.
    pub is_all_posted: bool,
    /// As in `Failure`.
    pub is_consequence: bool,
    /// The least `WaitState::held_up` of the ranks that it is about.
    pub held_up: Option<Duration>,
}

impl ControlMessage {
    pub fn names_only_ranks_below(&self, size: Rank) -> bool {
        match self {
            ControlMessage::Notice(failure) => failure.names_only_ranks_below(size),
            ControlMessage::Answer(state) => state.names_only_ranks_below(size),
            ControlMessage::Exiting(earlier) => EarlierFailure::names_only_ranks_below(*earlier, size),
            _ => true,
        }
    }
}
