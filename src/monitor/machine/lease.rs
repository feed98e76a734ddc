//! Why data from another host can be trusted.
//!
//! An aborted NCCL kernel skips its copies and still signals its peer, so completion proves nothing. A check word
//! behind the payload would not help, since NCCL spreads a message over channels that run side by side. Instead a
//! rank that grants a lease promises not to abort for `LEASE_GRACE`, unless the holder has said that it knows of the
//! failure. A completion that is seen within that time of the request, with no notice, is genuine.

use crate::Rank;
use crate::clock::{Now, Time};
use crate::timing::{LEASE_RENEWAL, LEASE_TERM};
use std::collections::BTreeMap;
use std::time::Duration;

/// Its times are on the monotonic clock: the sender's promise runs out even while this process is suspended.
#[derive(Default)]
struct Lease {
    until: Option<Duration>,
    requested_at: Option<Duration>,
    /// The first and the last completion that nothing vouches for.
    doubt: Option<[Now; 2]>,
}

impl Lease {
    fn covers(&self, moment: Duration) -> bool {
        self.until.is_some_and(|until| moment <= until)
    }

    /// Whether to send a request now. The caller must, if so.
    fn wants_request(&mut self, now: Now, is_posting: bool) -> bool {
        let is_needed = self.doubt.is_some() || is_posting && !self.covers(now.monotonic + LEASE_RENEWAL);
        let is_wanted = is_needed && self.requested_at.is_none();
        if is_wanted {
            self.requested_at = Some(now.monotonic);
        }
        is_wanted
    }

    fn extend(&mut self, until: Duration) {
        self.until = self.until.max(Some(until));
        self.doubt = match self.doubt {
            Some([_, last]) if self.covers(last.monotonic) => None,
            Some([first, last]) if self.covers(first.monotonic) => {
                // Those in between are not recorded, so the first in doubt is taken to be as early as it can be.
                let time = (first.time + (until - first.monotonic.min(until))).min(last.time);
                Some([Now { time, monotonic: until }, last])
            }
            doubt => doubt,
        };
    }
}

/// The leases that this rank holds, by sender.
#[derive(Default)]
pub struct Leases(BTreeMap<Rank, Lease>);

impl Leases {
    /// For a receive that is being posted. Says whether to send a request now.
    pub fn renew(&mut self, peer: Rank, now: Now) -> bool {
        self.0.entry(peer).or_default().wants_request(now, true)
    }

    pub fn note_completion(&mut self, peer: Rank, seen: Now) {
        let lease = self.0.entry(peer).or_default();
        if !lease.covers(seen.monotonic) {
            lease.doubt = Some([lease.doubt.map_or(seen, |[first, _]| first), seen]);
        }
    }

    /// The senders to ask now, because nothing vouches for their data.
    pub fn requests_due(&mut self, now: Now) -> impl Iterator<Item = Rank> {
        self.0.iter_mut().filter_map(move |(&peer, lease)| lease.wants_request(now, false).then_some(peer))
    }

    pub fn open_request(&self, peer: Rank) -> Option<Duration> {
        self.0.get(&peer)?.requested_at
    }

    pub fn hear_grant(&mut self, peer: Rank, requested_at: Duration) {
        if let Some(lease) = self.0.get_mut(&peer).filter(|lease| lease.requested_at == Some(requested_at)) {
            lease.requested_at = None;
            lease.extend(requested_at + LEASE_TERM);
        }
    }

    /// A rank leaves in good order only after its peers have received all that it sent.
    pub fn extend_for_ever(&mut self, peer: Rank) {
        self.0.entry(peer).or_default().extend(Duration::MAX);
    }

    /// Whether all that had completed by `moment`, on the monotonic clock, is vouched for.
    pub fn vouch_for(&self, moment: Duration) -> bool {
        self.0.values().filter_map(|lease| lease.doubt).all(|[first, _]| first.monotonic > moment)
    }

    /// Each sender with a completion that nothing vouches for, and when the first of them was seen.
    pub fn doubts(&self) -> impl Iterator<Item = (Rank, Time)> {
        self.0.iter().filter_map(|(&peer, lease)| Some((peer, lease.doubt?[0].time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timing::LEASE_GRACE;

    fn at(since_start: Duration) -> Now {
        Now { time: Time::default() + since_start, monotonic: since_start }
    }

    #[test]
    fn a_late_grant_vouches_only_for_the_time_after_its_request() {
        let mut leases = Leases::default();
        assert!(leases.renew(1, at(Duration::ZERO)));
        leases.note_completion(1, at(LEASE_GRACE));
        leases.hear_grant(1, Duration::ZERO);
        assert_eq!(Vec::from_iter(leases.doubts()), [(1, at(LEASE_GRACE).time)]);

        assert_eq!(Vec::from_iter(leases.requests_due(at(4 * LEASE_GRACE))), [1]);
        assert!(!leases.renew(1, at(4 * LEASE_GRACE)), "one request at a time");
        leases.hear_grant(1, Duration::ZERO);
        assert_eq!(leases.doubts().count(), 1, "a repeat of the old grant answers nothing");
        leases.hear_grant(1, 4 * LEASE_GRACE);
        assert_eq!(leases.doubts().count(), 0);
    }

    #[test]
    fn a_suspension_vouches_for_nothing() {
        let mut leases = Leases::default();
        assert!(leases.renew(1, at(Duration::ZERO)));
        let resumed = Now { monotonic: 10 * LEASE_GRACE, ..at(Duration::from_millis(10)) };
        [at(Duration::from_millis(5)), resumed].into_iter().for_each(|seen| leases.note_completion(1, seen));
        leases.hear_grant(1, Duration::ZERO);
        assert!(leases.vouch_for(Duration::from_millis(5)));
        assert!(!leases.vouch_for(resumed.monotonic));
    }

    #[test]
    fn frequent_exchanges_are_never_in_doubt() {
        let (mut leases, mut requests) = (Leases::default(), 0);
        for now in (0..1000).map(|step| Duration::from_millis(10 * step)) {
            if leases.renew(1, at(now)) {
                requests += 1;
                leases.hear_grant(1, now);
            }
            leases.note_completion(1, at(now + Duration::from_millis(5)));
            assert_eq!(leases.doubts().count(), 0);
        }
        assert!(requests <= 50, "{requests} requests in 10 s");
    }
}
