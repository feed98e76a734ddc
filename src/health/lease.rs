//! Why data from another host can be trusted.
//!
//! An aborted NCCL kernel skips its copies and still signals its peer, so completion proves nothing. A sequence
//! number behind the payload would not help, since NCCL spreads a message over channels that run side by side.
//! Instead a rank that answers a ping promises not to abort for `GRACE`, unless its failure notice has been
//! acknowledged. A completion that was seen within that time of the ping's sending, with no notice, is genuine.

use crate::clock::millis;
use std::time::{Duration, Instant};

pub const GRACE: Duration = millis(500);
/// Less than `GRACE`, for clocks that run at different rates.
const TERM: Duration = millis(450);
/// Renewing this early means that ranks which exchange often never wait for an answer.
const RENEWAL: Duration = millis(250);

#[derive(Default)]
pub struct Lease {
    until: Option<Instant>,
    ping_sent: Option<Instant>,
    /// The first and the last completion that nothing vouches for.
    doubt: Option<(Instant, Instant)>,
}

impl Lease {
    fn covers(&self, moment: Instant) -> bool {
        self.until.is_some_and(|until| moment <= until)
    }

    /// Whether to send a ping now. The caller must, if so.
    pub fn wants_ping(&mut self, now: Instant, posting: bool) -> bool {
        let wanted = self.ping_sent.is_none() && (self.doubt.is_some() || posting && !self.covers(now + RENEWAL));
        if wanted {
            self.ping_sent = Some(now);
        }
        wanted
    }

    pub fn hear_pong(&mut self) {
        if let Some(sent) = self.ping_sent.take() {
            self.extend(sent + TERM);
        }
    }

    /// A rank leaves in good order only after its peers have received all that it sent.
    pub fn extend_for_ever(&mut self) {
        self.extend(crate::clock::never());
    }

    fn extend(&mut self, until: Instant) {
        self.until = self.until.max(Some(until));
        self.doubt = self.doubt.filter(|&(_, last)| !self.covers(last)).map(|(first, last)| (first.max(until), last));
    }

    pub fn note_completion(&mut self, seen: Instant) {
        if !self.covers(seen) {
            self.doubt = Some((self.doubt.map_or(seen, |(first, _)| first), seen));
        }
    }

    pub fn in_doubt_since(&self) -> Option<Instant> {
        self.doubt.map(|(first, _)| first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_answer_vouches_only_for_the_time_after_its_question() {
        let (start, mut lease) = (Instant::now(), Lease::default());
        assert!(lease.wants_ping(start, true));
        lease.note_completion(start + GRACE);
        lease.hear_pong();
        assert_eq!(lease.in_doubt_since(), Some(start + GRACE));

        assert!(lease.wants_ping(start + 4 * GRACE, false));
        assert!(!lease.wants_ping(start + 4 * GRACE, true), "one question at a time");
        lease.hear_pong();
        assert_eq!(lease.in_doubt_since(), None);
    }

    #[test]
    fn frequent_exchanges_are_never_in_doubt() {
        let (start, mut lease, mut pings) = (Instant::now(), Lease::default(), 0);
        for now in (0..1000).map(|step| start + millis(10 * step)) {
            if lease.wants_ping(now, true) {
                pings += 1;
                lease.hear_pong();
            }
            lease.note_completion(now + millis(5));
            assert_eq!(lease.in_doubt_since(), None);
        }
        assert!(pings <= 50, "{pings} pings in 10 s");
    }
}
