//! What the machine must know because MPI moves data only while the caller is in a call, and only on some threads.

use super::state::Machine;
use crate::Rank;
use crate::clock::Time;
use crate::control::{ControlMessage, Finding};
use crate::timing::CALLER_AWAY;
use std::time::Duration;

impl Machine {
    pub(super) fn count_caller_passes(&mut self, passes: u64, now: Time) {
        if self.away(now).is_some() {
            self.caller_activity.last_away = Some(now);
        }
        if std::mem::replace(&mut self.caller_activity.passes, passes) != passes {
            self.caller_activity.last_pass = now;
        }
    }

    /// As in `WaitState`.
    pub(super) fn away(&self, now: Time) -> Option<Duration> {
        Some(now - self.caller_activity.last_pass)
            .filter(|&away| self.caller_activity.passes != 0 && away >= CALLER_AWAY)
    }

    /// Starts the timeout again, and says so, if this rank's own absence explains an overdue exchange. Computing between
    /// a post and its wait is no fault unless another rank waits meanwhile, and that rank will say so.
    pub(super) fn excuse_absence(&mut self, finding: &Finding, lacks_a_send: bool, now: Time) -> bool {
        let timeout = self.timeout.duration();
        // Until the caller looks, nobody knows whether MPI has finished: it may have buffered a send.
        let is_seen_overdue =
            self.running_since[0].is_some_and(|(_, since)| self.caller_activity.last_pass - since >= timeout);
        let is_stuck = lacks_a_send || is_seen_overdue && !finding.is_all_posted;
        let excused_until = self.caller_activity.last_away.filter(|&at| !is_stuck && now - at < timeout);
        self.delays.excused_until = self.delays.excused_until.max(excused_until);
        excused_until.is_some()
    }

    pub fn has_heard_created(&self, relay: Rank) -> bool {
        self.created.contains(&relay)
    }

    /// The first collective that cannot use MPI.
    pub fn without_mpi_from(&self) -> Option<u64> {
        self.without_mpi_from
    }

    pub(super) fn spread_without_mpi(&mut self, collective: u64, now: Time) {
        if self.without_mpi_from.replace(collective).is_none() {
            for relay in Vec::from_iter(self.topology.relays_above()) {
                self.send(relay, ControlMessage::WithoutMpi(collective), now);
            }
        }
    }
}
