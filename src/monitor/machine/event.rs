//! What the machine is told, and what it asks for.

use crate::Rank;
use crate::clock::{Time, Timeout};
use crate::control::{ControlMessage, EarlierFailure, Failure, Finding, LinkEvent, WaitState};
use crate::error::Error;
use crate::matching::Post;
use crate::model::{BadCount, Identity, Name};
use crate::monitor::diagnosis::Answer;

/// A call that cannot go on without its peers.
#[derive(Debug)]
pub struct BlockedCall {
    pub what: String,
    pub posts: Vec<Post>,
    /// Whether the peers must finish their posts, rather than only make them.
    pub until_finished: bool,
    pub deadline: Time,
}

/// A delay that this rank has announced.
#[derive(Clone, Debug)]
pub struct Delay {
    pub until: Time,
    pub length: Timeout,
    pub reason: Option<Name>,
}

/// A search in another communicator of this process that has led to this one.
#[derive(Clone, Debug)]
pub struct Requester {
    /// That communicator's id, and this participant's rank in it.
    pub communicator: (u64, Rank),
    /// The rank there that is searching.
    pub asker: Rank,
    /// Where searches have started so far.
    pub visited: Vec<(u64, Rank)>,
}

#[derive(Debug)]
pub enum Event {
    /// Time has passed. `Machine::next_tick` says when one is due.
    Tick,
    /// The captured operation with this id has begun.
    Replayed(u32),
    /// As `Machine::observe`, for replays.
    ReplaysDone(u64),
    ReplaysOverlapped,
    /// The GPU has found a wrong check word in this operation, from this peer if it is an exchange.
    Alarm {
        number: u64,
        peer: Rank,
    },

    /// What has come from this peer in this operation bears another signature.
    WrongSignature {
        number: u64,
        peer: Rank,
    },
    BadCount {
        number: u64,
        count: BadCount,
    },
    /// As `Progress::caller_passes`.
    CallerPasses(u64),
    /// This rank cannot call MPI for this collective.
    WithoutMpi(u64),
    /// Tell this relay that this rank is out of create's last round, as are those that it has heard from.
    Created(Rank),

    /// Create has succeeded. Until then it reports failures itself.
    Opened,
    TimeoutSet(Timeout),
    Named(Option<Name>),
    Stepped(i64),
    /// `None` calls it off.
    DelayAnnounced(Option<Delay>),
    Blocked(Option<BlockedCall>),
    /// A blocking call has posted this operation, and fails if it is still running at this time.
    Expecting(u64, Time),
    /// A call has overrun its deadline, and can wait for no search.
    GaveUp,
    Aborted(String),
    Error(Error),
    Note(Rank, Vec<u8>),
    /// The communicator prints one warning at most.
    Warning(String),
    /// The process has called `exit`.
    Exiting,
    /// The same, and it cannot finish its exchanges.
    UncleanExit,
    /// Destroy waits for the peers to receive all that this rank has sent.
    Leaving(Time),
    Stop(Time),

    /// The control block's failure, which is the first that any rank of the host claimed.
    HostFailed(Failure),
    Died {
        peer: Rank,
        exit_order: Option<u64>,
        exit_cause: Option<EarlierFailure>,
    },
    /// A peer on this host has destroyed its communicator.
    Left(Rank),
    StateWanted,
    /// The outcome of `Action::RequestState` or `Action::Examine`.
    Examined(Rank, Answer),
    /// Messages from this host come this way too.
    Link(Rank, LinkEvent),
    /// Every action up to `Action::ConfirmNotices` has been carried out.
    NoticesSent,

    /// From `Action::ShareDelayNews` in another communicator of this process.
    DelayNews(Time),
    /// From `Action::ShareFailure` there, with its culprit.
    FailedBeside(Option<Identity>),
    SearchFor(Requester),
    /// The end of the search that this rank of ours asked for in another communicator.
    Found(Rank, Finding),
}

#[derive(Debug)]
pub enum Action {
    /// Offer it to the control block, and give `Event::HostFailed` before any other event.
    Claim(Failure),
    Print {
        report: Error,
        is_elected: bool,
        exits: bool,
    },
    ConfirmNotices,
    Warn(String),
    /// Operations are stuck: have the routes look for errors.
    CheckRoutes,
    /// Abort the transfers, and so free the streams.
    Halt,
    Exit {
        has_printed: bool,
    },

    Send(Rank, ControlMessage),
    Dial(Rank),
    HangUp(Rank),
    /// Have a peer on this host bring what it shows in the control block up to date.
    Wake(Rank),
    /// Read a local peer's wait state, once it has published a new one.
    RequestState(Rank),
    /// Say at once what can be told of a peer that has not answered.
    Examine(Rank),
    /// Send this rank's wait state to `to`, or else publish it in the control block, where it stays valid until
    /// `activity` changes. The thread adds what it knows of the other communicators, which the machine does not.
    Tell {
        state: Box<WaitState>,
        to: Option<Rank>,
        activity: u64,
    },

    ShareDelayNews(Time),
    /// Tell the participant's other communicators that this one has failed, and who is at fault.
    ShareFailure(Option<Rank>),
    /// Have the communicator on which this participant waits search on, and give `Event::Found`.
    FollowOn(Requester),
    PassFinding(Requester, Finding),
}
