//! Makes failures, and puts them into words.

use crate::control::{Cause, EarlierFailure, Failure};
use crate::error::{Code, Error};
use crate::model::{Label, Topology};
use crate::{Rank, text};

/// A longer list of ranks is cut short.
pub const SHOWN_RANKS: usize = 8;

pub const UNREACHABLE: &str = "is unreachable: its host is down, or the network to it is cut";
pub const GONE: &str = "has left, or died";

impl Failure {
    pub fn new(origin: Rank, code: Code, culprit: Option<Rank>, lines: Vec<String>) -> Failure {
        Failure { origin, code, culprit, ends: None, cause: None, lines, is_consequence: false }
    }

    /// An abort, or an error of this rank's own.
    pub fn own(rank: Rank, error: &Error) -> Failure {
        let cause = Some(if error.code == Code::Aborted { Cause::Aborted } else { Cause::Error }(error.text.clone()));
        // A peer's fault that is known only by its effect here is not this rank's.
        let culprit = (error.code != Code::Peer).then_some(rank);
        Failure { cause, ..Failure::new(rank, error.code, culprit, Vec::new()) }
    }

    pub fn peer(topology: &Topology, culprit: Rank, predicate: &str) -> Failure {
        let lines = vec![format!("{} {predicate}", topology.introduce(culprit))];
        Failure::new(topology.rank, Code::Peer, Some(culprit), lines)
    }

    pub fn died(topology: &Topology, rank: Rank, earlier: Option<EarlierFailure>) -> Failure {
        let Some(earlier) = earlier else {
            return Failure::peer(topology, rank, "died, or exited without gpuwire_destroy");
        };
        let lines = vec![format!("{} exited {}", topology.introduce(rank), after(earlier, topology))];
        Failure { is_consequence: true, ..Failure::new(topology.rank, Code::Peer, earlier.culprit, lines) }
    }

    /// Ranks whose deaths were all seen at once.
    pub fn died_together(topology: &Topology, ranks: &[Rank]) -> Failure {
        let names = text::listed(ranks.iter().map(|&rank| topology.introduce(rank)), SHOWN_RANKS);
        let lines = vec![
            format!("{names} died, or exited without gpuwire_destroy"),
            "which was the first cannot be told: a launcher may have killed the others for it".into(),
        ];
        Failure::new(topology.rank, Code::Peer, None, lines)
    }

    pub fn unlinkable(topology: &Topology, peer: Rank, cause: &str) -> Failure {
        let address = topology.member(peer).address.map_or(String::new(), |address| format!(" at {address}"));
        let text = format!(
            "no control link to {}{address}: {cause}; set GPUWIRE_SOCKET_IFNAME to an interface over which \
             the hosts can reach each other by TCP, on any port",
            topology.introduce(peer)
        );
        Failure { culprit: Some(peer), ..Failure::own(topology.rank, &Error::new(Code::System, text)) }
    }

    pub fn left(topology: &Topology, culprit: Rank) -> Failure {
        let predicate =
            format!("has left: it destroyed its communicator without matching a post of rank {}", topology.rank);
        Failure::peer(topology, culprit, &predicate)
    }

    pub fn timeout(origin: Rank, event: String, culprit: Option<Rank>, lines: Vec<String>) -> Failure {
        Failure { cause: Some(Cause::TimedOut(event)), ..Failure::new(origin, Code::Timeout, culprit, lines) }
    }

    /// What this rank returns from now on. `activity` is what it was in the middle of.
    pub fn report(&self, topology: &Topology, heading: &str, activity: Option<String>, recent: &[String]) -> Error {
        let (rank, is_origin) = (topology.rank, self.origin == topology.rank);
        // A timeout or a mismatch is the same news everywhere; whoever happened to notice it first.
        let code =
            if is_origin || matches!(self.code, Code::Timeout | Code::Mismatch) { self.code } else { Code::Peer };
        let during = activity.map_or(String::new(), |activity| format!(" in {activity}"));
        let mut culprit = self.culprit;
        let (headline, first_line) = match (&self.cause.as_ref().map(Cause::to_string), code) {
            _ if self.ends.is_some() => {
                let headline;
                (headline, culprit) = self.mismatch_seen_by(rank);
                (headline, None)
            }
            (Some(event), Code::Timeout) if is_origin => (event.clone(), None),
            (Some(event), _) if is_origin && during.is_empty() => (event.clone(), None),
            (Some(event), _) if is_origin => (event.clone(), Some(format!("it was{during}"))),
            (event, _) => {
                let news = if code == Code::Timeout { "gave up" } else { "a peer failed" };
                (
                    format!("{news}{during}"),
                    event.as_ref().map(|event| format!("{} {event}", topology.introduce(self.origin))),
                )
            }
        };
        let text = compose(heading, &headline, first_line.iter().chain(&self.lines), recent);
        Error { code, culprit, text, is_printed: true }
    }

    /// A mismatch's headline and culprit on `rank`.
    fn mismatch_seen_by(&self, rank: Rank) -> (String, Option<Rank>) {
        let call = |label: &Option<Label>| label.as_ref().map_or("an exchange".into(), Label::to_string);
        let Some([(sender, sent), (receiver, received)]) = self.ends.as_deref() else { return Default::default() };
        match rank {
            _ if rank == *sender => (format!("mismatch in {}, with rank {receiver}", call(sent)), Some(*receiver)),
            _ if rank == *receiver => (format!("mismatch in {}, with rank {sender}", call(received)), Some(*sender)),
            _ if self.culprit == Some(*receiver) => {
                (format!("mismatch in {} of rank {receiver}", call(received)), self.culprit)
            }
            _ => (format!("mismatch in {} of rank {sender}", call(sent)), self.culprit),
        }
    }
}

pub fn after(earlier: EarlierFailure, topology: &Topology) -> String {
    let blame = |culprit| format!(", for which {} is at fault", topology.introduce(culprit));
    format!("after a failure on another communicator{}", earlier.culprit.map_or(String::new(), blame))
}

pub fn compose<'a>(
    heading: &str,
    headline: &str,
    lines: impl Iterator<Item = &'a String>,
    recent: &[String],
) -> String {
    let mut text = format!("{heading}: {headline}");
    text.extend(lines.map(|line| format!("\n  {line}")));
    if !recent.is_empty() {
        text += "\n  this rank's last exchanges:";
        text.extend(recent.iter().map(|line| format!("\n    {line}")));
    }
    text
}
