//! Makes failures, and puts them into words.

use super::diagnosis::{Fault, Verdict};
use crate::control::{Cause, Failure};
use crate::error::{Code, Error};
use crate::matching::LastPost;
use crate::model::{Direction, Envelope, Topology};
use crate::{Rank, text};

/// Ranks of a chain of waits that are shown at each of its ends.
const SHOWN_WAITERS: usize = 8;

pub const UNREACHABLE: &str = "is unreachable: its host is down, or the network to it is cut";
pub const GONE: &str = "has left, or died";

impl Failure {
    /// An abort, or an error of this rank's own.
    pub fn own(rank: Rank, error: &Error) -> Failure {
        let cause = Some(if error.code == Code::Aborted { Cause::Aborted } else { Cause::Error }(error.text.clone()));
        // A peer's fault that is known only by its effect here is not this rank's.
        let culprit = (error.code != Code::Peer).then_some(rank);
        Failure { origin: rank, code: error.code, culprit, receiver: None, cause, lines: Vec::new() }
    }

    pub fn peer(topology: &Topology, culprit: Rank, predicate: &str) -> Failure {
        let lines = vec![format!("{} {predicate}", topology.introduce(culprit))];
        Failure { origin: topology.rank, code: Code::Peer, culprit: Some(culprit), receiver: None, cause: None, lines }
    }

    pub fn died(topology: &Topology, culprit: Rank) -> Failure {
        Failure::peer(topology, culprit, "died, or exited without gpuwire_destroy")
    }

    /// Ranks whose deaths were all seen at once.
    pub fn died_together(topology: &Topology, ranks: &[Rank]) -> Failure {
        let names = text::listed(ranks.iter().map(|&rank| topology.introduce(rank)), SHOWN_WAITERS);
        let lines = vec![
            format!("{names} died, or exited without gpuwire_destroy"),
            "which was the first cannot be told: a launcher may have killed the others for it".into(),
        ];
        Failure { origin: topology.rank, code: Code::Peer, culprit: None, receiver: None, cause: None, lines }
    }

    pub fn unlinkable(topology: &Topology, peer: Rank, cause: &str) -> Failure {
        let address = topology.member(peer).address.map_or(String::new(), |address| format!(" at {address}"));
        let text = format!(
            "no control link to {}{address}: {cause}; set GPUWIRE_SOCKET_IFNAME to an interface over which \
             the hosts can reach each other by TCP",
            topology.introduce(peer)
        );
        Failure { culprit: Some(peer), ..Failure::own(topology.rank, &Error::new(Code::System, text)) }
    }

    pub fn left(topology: &Topology, culprit: Rank) -> Failure {
        let predicate =
            format!("has left: it destroyed its communicator without matching a post of rank {}", topology.rank);
        Failure::peer(topology, culprit, &predicate)
    }

    /// Either end's envelope may have been forgotten, or not have been told in time.
    pub fn mismatch(topology: &Topology, sequence: u64, [sender, receiver]: [(Rank, Option<&Envelope>); 2]) -> Failure {
        let mut lines = vec![format!(
            "{} and {} disagree at sequence number {sequence} of the posts from the first to the second",
            topology.introduce(sender.0),
            topology.introduce(receiver.0)
        )];
        match (sender.1, receiver.1) {
            (Some(sent), Some(expected)) => {
                lines.extend(Envelope::difference((sender.0, sent), (receiver.0, expected)))
            }
            _ => lines.extend([(sender, Direction::Send), (receiver, Direction::Receive)].map(
                |((rank, envelope), direction)| {
                    let deed =
                        envelope.map_or("could not say what it posted".into(), |known| known.describe(direction, 0));
                    format!("rank {rank} {deed}")
                },
            )),
        }
        let (culprit, receiver) = (Some(sender.0), Some(receiver.0));
        Failure { origin: topology.rank, code: Code::Mismatch, culprit, receiver, cause: None, lines }
    }

    pub fn timeout(origin: Rank, event: String, culprit: Option<Rank>, lines: Vec<String>) -> Failure {
        Failure { origin, code: Code::Timeout, culprit, receiver: None, cause: Some(Cause::TimedOut(event)), lines }
    }

    /// What this rank returns from now on. `activity` is what it was in the middle of.
    pub fn report(&self, topology: &Topology, activity: Option<String>, recent: &[String]) -> Error {
        let (rank, is_origin) = (topology.rank, self.origin == topology.rank);
        // A timeout or a mismatch is the same news everywhere; whoever happened to notice it first.
        let code =
            if is_origin || matches!(self.code, Code::Timeout | Code::Mismatch) { self.code } else { Code::Peer };
        let during = activity.map_or(String::new(), |activity| format!(" in {activity}"));
        let (headline, first_line) = match (&self.cause.as_ref().map(Cause::to_string), code) {
            (Some(event), Code::Timeout) if is_origin => (event.clone(), None),
            (Some(event), _) if is_origin && during.is_empty() => (event.clone(), None),
            (Some(event), _) if is_origin => (event.clone(), Some(format!("it was{during}"))),
            (event, _) => {
                let news = match code {
                    Code::Timeout => "gave up",
                    Code::Mismatch => "mismatch",
                    _ => "a peer failed",
                };
                (
                    format!("{news}{during}"),
                    event.as_ref().map(|event| format!("{} {event}", topology.introduce(self.origin))),
                )
            }
        };
        let text = compose(topology, &headline, first_line.iter().chain(&self.lines), recent);
        Error {
            code,
            culprit: if self.culprit == Some(rank) { self.receiver.or(self.culprit) } else { self.culprit },
            text,
        }
    }
}

pub fn compose<'a>(
    topology: &Topology,
    headline: &str,
    lines: impl Iterator<Item = &'a String>,
    recent: &[String],
) -> String {
    let mut text = format!("rank {} of {}: {headline}", topology.rank, topology.size());
    text.extend(lines.map(|line| format!("\n  {line}")));
    if !recent.is_empty() {
        text += "\n  this rank's last exchanges:";
        text.extend(recent.iter().map(|line| format!("\n    {line}")));
    }
    text
}

/// A verdict as lines of a report. The path's first rank, which searched, is told of elsewhere.
pub fn explain(verdict: &Verdict, topology: &Topology) -> Vec<String> {
    let waits = |path: &[Rank]| {
        let line = |pair: &[Rank]| format!("{} is waiting for rank {}", topology.introduce(pair[0]), pair[1]);
        let pairs: Vec<_> = path.windows(2).skip(1).collect();
        let hidden = pairs.len().saturating_sub(2 * SHOWN_WAITERS);
        let (head, tail) = pairs.split_at(if hidden > 0 { SHOWN_WAITERS } else { 0 });
        let gap = (hidden > 0).then(|| format!("and so on, through {}", text::counted(hidden, "more rank")));
        head.iter()
            .map(|pair| line(pair))
            .chain(gap)
            .chain(tail[hidden..].iter().map(|pair| line(pair)))
            .collect::<Vec<_>>()
    };
    match verdict {
        Verdict::Root { path, fault } => {
            let last =
                |post: &Option<LastPost>| post.map_or("it has made no exchange yet".into(), |post| post.to_string());
            let predicate = match fault {
                Fault::NotPosted(post) => format!("is alive but has not posted: {}", last(post)),
                Fault::NotReached(post) => {
                    format!("has posted, but its stream has not reached the post: {}", last(post))
                }
                Fault::Stopped => "does not answer: it is stopped, as by SIGSTOP or a debugger".into(),
                Fault::Silent => {
                    "does not answer: it is stopped, as by SIGSTOP or a debugger, or gets no CPU time".into()
                }
                Fault::Unreachable => UNREACHABLE.into(),
                Fault::Gone => GONE.into(),
                Fault::WaitsElsewhere => "is waiting on another communicator".into(),
            };
            let root = path.last().map(|&root| format!("{} {predicate}", topology.introduce(root)));
            waits(path).into_iter().chain(root).collect()
        }
        Verdict::Cycle { path, back_to } => {
            let closed = [&path[..], &[path[*back_to]]].concat();
            let ranks: Vec<_> = closed[*back_to..].iter().map(|rank| format!("rank {rank}")).collect();
            let mut lines = waits(&closed);
            lines.push(format!("these ranks wait for each other in a cycle: {}", ranks.join(" -> ")));
            lines.push("put all the sends and receives of one exchange in one group".into());
            lines
        }
        Verdict::Nobody => vec![
            "no rank was found at fault: those asked are at their posts, so the transfer is stuck, \
             or needs a longer timeout"
                .into(),
        ],
    }
}

/// For a search that found only silence, in circumstances that make it no proof.
pub fn explain_silence(ranks: &[Rank], topology: &Topology) -> Vec<String> {
    let names = text::listed(ranks.iter().map(|&rank| topology.introduce(rank)), SHOWN_WAITERS);
    vec![
        format!("no answer came in time from {names}"),
        "no rank is blamed: a stopped rank is silent, but so is one on an overloaded host".into(),
    ]
}
