//! What the machine does of its own accord on a live communicator: it times the waits, and follows up suspicions.

use super::event::Action;
use super::search::{Reason, Search, Turn};
use super::state::{Health, Life, Machine, Suspicion};
use crate::Rank;
use crate::clock::{Now, Time};
use crate::control::{ControlMessage, Failure, Finding, Probe};
use crate::error::{Code, Error};
use crate::matching::{Position, Post, first_of};
use crate::model::Direction;
use crate::monitor::diagnosis::WaitForGraph;
use crate::timing::{ANNOUNCE_STUCK_AFTER, LINKING_LIMIT, LOSS_HOLD, SUSPICION_HOLD};
use std::time::Duration;

impl Machine {
    /// Takes in how far the operations have got. Read the clock after that, or a lease could vouch for a later completion.
    /// Like `post`, it leaves its actions to `take_actions`.
    #[inline]
    pub fn observe(&mut self, position: Position, now: Now) {
        let before = std::mem::replace(&mut self.queue.position, position);
        self.note_position(before, position, now);
    }

    /// Starts the watchdog's clock, and asks the senders of what has arrived to vouch for it.
    #[inline]
    pub(super) fn note_position(&mut self, before: Position, position: Position, now: Now) {
        let running_since = &mut self.running_since[usize::from(first_of(position.done) != 0)];
        if position.running != running_since.map(|(number, _)| number) {
            let ended = std::mem::replace(running_since, position.running.map(|number| (number, now.time)));
            ended.into_iter().for_each(|(_, began)| self.end_wait(began, now.time));
        }
        if self.has_leases {
            self.note_arrivals(before, position, now);
        }
    }

    fn note_arrivals(&mut self, before: Position, position: Position, now: Now) {
        let mut has_leased_data = false;
        for record in (before.done + 1..=position.done).filter_map(|number| self.queue.record(number)) {
            for leg in record.operation.leased_legs() {
                self.leases.note_completion(self.queue.channels[leg.channel].peer, now);
                has_leased_data = true;
            }
        }
        if has_leased_data {
            self.request_leases(now);
        }
    }

    pub(super) fn request_leases(&mut self, now: Now) {
        for peer in self.leases.requests_due(now) {
            self.outbox.send(peer, ControlMessage::LeaseRequest(now.monotonic), now.time);
        }
    }

    pub(super) fn watch(&mut self, now: Time) {
        self.watch_linking(now);
        self.spread_own_delay(now);
        self.follow_up_dispute(now);
        // On one host every death is seen at once, so there is nothing more to wait for.
        let hold = if self.topology.is_one_host() { Duration::ZERO } else { LOSS_HOLD };
        if let Some(failure) = self.losses.conclude(&self.topology, hold, now) {
            self.fail(failure);
        }
        if let Some(peer) =
            self.queue.channels.iter_mut().find_map(|channel| channel.is_abandoned().then_some(channel.peer))
        {
            self.fail(Failure::left(&self.topology, peer));
        }
        self.compare_signatures(now);
        self.watch_operations(now);
        self.watch_suspicion(now);
        self.advance_searches(now);
    }

    fn watch_linking(&mut self, now: Time) {
        let Life::Linking(since) = self.life else { return };
        // Half the timeout, so that this rank says why before the others give up on it.
        let limit = (self.timeout.duration() / 2).min(LINKING_LIMIT);
        let is_missing = |&relay: &Rank| !self.topology.is_local(relay) && !self.outbox.has_been_up(relay);
        let missing = self.topology.relays_above().find(is_missing);
        match missing {
            None => self.life = Life::Linked,
            Some(relay) if now - since > limit => self.fail(Failure::unlinkable(&self.topology, relay, "no answer")),
            Some(_) => {}
        }
    }

    /// A route that checks signatures sees none while an operation waits its turn, nor of a commit, which sends no data.
    fn compare_signatures(&mut self, now: Time) {
        let (queue, done) = (&self.queue, self.queue.position.done);
        let stalled = (done + 1..=queue.posted).filter(|_| self.last_tick.seen.1.done == done);
        let blocked = self.blocked.iter().flat_map(|call| call.posts.iter().copied());
        let differs = |post: &Post| queue.channels[post.channel].comparison(post.sequence) == Some(false);
        if let Some(post) = stalled.flat_map(|number| queue.posts_of(number)).chain(blocked).find(differs) {
            self.suspect(Suspicion::mismatch(post, now), now);
        }
    }

    fn watch_operations(&mut self, now: Time) {
        for which in 0..2 {
            if let Some((number, since)) = self.running_since[which]
                && number > self.last_stuck[which]
                && now - since >= ANNOUNCE_STUCK_AFTER
            {
                self.last_stuck[which] = number;
                self.announce_operation(number, now);
            }
        }
        // While operations keep finishing there is nothing to look for, and looking would disturb them.
        let seen = (self.activity, self.queue.position);
        let before = std::mem::replace(&mut self.last_tick.seen, seen);
        self.last_tick.had_activity = before.0 != seen.0;
        if self.queue.has_unfinished() && before.1.done == seen.1.done {
            self.outbox.act(Action::CheckRoutes);
        }
        // A state that is already published serves the host's searches even if this rank then gets no CPU time.
        if before == seen && self.topology.local_size() > 1 && self.last_tick.published.replace(seen) != Some(seen) {
            self.tell_state(None, now);
        }
    }

    /// From now on no wait succeeds. A mismatch is the most telling of suspicions, and replaces any other.
    pub(super) fn suspect(&mut self, suspicion: Suspicion, now: Time) {
        let is_mismatch = |suspicion: &Suspicion| matches!(suspicion, Suspicion::Mismatch(_));
        match &self.health {
            Health::Sound => {}
            Health::Suspect(held, _) if is_mismatch(&suspicion) && !is_mismatch(held) => {}
            _ => return,
        }
        match &suspicion {
            Suspicion::Mismatch(dispute) => self.ask_for_description(dispute.post, now),
            &Suspicion::BadReduction(number) => self.announce_operation(number, now),
            Suspicion::RouteError(_) => {
                let next = [self.queue.position.done + 1].into_iter().chain(self.queue.replays.position.running);
                next.for_each(|number| self.announce_operation(number, now));
            }
        }
        self.health = Health::Suspect(suspicion, now);
    }

    pub(super) fn hear_alarm(&mut self, number: u64, peer: Rank, now: Time) {
        match self.queue.record(number).is_some_and(|record| record.operation.purpose.is_pairwise()) {
            true => self.hear_wrong_signature(number, peer, now),
            false => self.suspect(Suspicion::BadReduction(number), now),
        }
    }

    pub(super) fn hear_wrong_signature(&mut self, number: u64, peer: Rank, now: Time) {
        let checked = self.queue.find_channel_for(peer, Direction::Receive, number);
        let post = self.queue.posts_of(number).into_iter().find(|post| Some(post.channel) == checked);
        self.suspect(post.map_or(Suspicion::BadReduction(number), |post| Suspicion::mismatch(post, now)), now);
    }

    fn watch_suspicion(&mut self, now: Time) {
        let Health::Suspect(suspicion, since) = &self.health else { return };
        if now - *since < SUSPICION_HOLD {
            return;
        }
        let failure = match (suspicion, self.losses.conclude(&self.topology, Duration::ZERO, now)) {
            (Suspicion::Mismatch(_), _) => return,
            (_, Some(loss)) => loss,
            (Suspicion::RouteError(error), None) => Failure::own(self.topology.rank, error),
            (Suspicion::BadReduction(number), None) => {
                let call = self.queue.record(*number).map_or("an operation".into(), |record| record.label.to_string());
                let text = format!("{call} failed its check: a rank aborted, or posted something else");
                Failure::own(self.topology.rank, &Error::new(Code::Peer, text))
            }
        };
        self.fail(failure);
    }

    fn wait_for_graph(&mut self, follows_companions: bool, now: Time) -> WaitForGraph {
        let mut graph = WaitForGraph::new(self.topology.rank, self.wait_state(now), follows_companions);
        (graph.patience, graph.is_delay_under_way) = (self.patience(now), self.is_delay_under_way(now));
        graph
    }

    pub(super) fn start_search(&mut self, reason: Reason, probe: Option<Probe>, now: Time) {
        // During a delay no verdict ends the job, so every rank searches, and each must ask only a few.
        let is_brief = self.is_delay_under_way(now);
        let graph = self.wait_for_graph(!is_brief && !matches!(reason, Reason::Probed), now);
        self.searches.push(Search::new(reason, probe, graph, is_brief, now));
    }

    fn advance_searches(&mut self, now: Time) {
        let (is_overdue, is_waiting) =
            (self.next_deadline().is_some_and(|deadline| deadline <= now), self.is_waiting());
        // An operation that ends during the search was only late.
        self.searches.retain(|search| match search.reason {
            Reason::Overdue => is_overdue,
            Reason::Probed => is_waiting && !search.has_expired(now),
            Reason::For(_) => true,
        });
        if is_overdue && self.is_sound() && !self.searches.iter().any(|search| matches!(search.reason, Reason::Overdue))
        {
            let line = || format!("{} {}", self.topology.introduce(self.topology.rank), self.describe_timeout(None));
            let probe = self.current_collective().map(|collective| Probe { collective, line: line() });
            self.start_search(Reason::Overdue, probe, now);
        }
        for mut search in std::mem::take(&mut self.searches) {
            loop {
                match search.advance(&self.topology, &mut self.outbox, self.last_tick.starved_at, now) {
                    Turn::Restart => search.restart(self.wait_for_graph(true, now), now),
                    Turn::Waiting => break self.searches.push(search),
                    Turn::Found(finding) => break self.conclude(search, finding, now),
                }
            }
        }
    }

    fn conclude(&mut self, search: Search, mut finding: Finding, now: Time) {
        let rank = self.topology.rank;
        let lacks_a_send = search.lacks_a_send();
        let doing = self.doing(search.first_hop).unwrap_or_else(|| "an exchange".into());
        let event = match search.reason {
            Reason::Overdue | Reason::Probed if self.excuse(&finding, now) => return,
            Reason::Overdue if self.excuse_absence(&finding, lacks_a_send, now) => return,
            Reason::Overdue => self.describe_timeout(search.first_hop),
            Reason::Probed => {
                finding.lines.splice(..0, search.probe.map(|probe| probe.line));
                format!("gave up in {doing}")
            }
            Reason::For(requester) => {
                finding.lines.insert(0, format!("there it is {}, in {doing}", self.heading()));
                return self.outbox.act(Action::PassFinding(requester, finding));
            }
        };
        self.trouble_began = Some(search.began);
        let culprit = finding.culprit.and_then(|identity| self.topology.rank_of(&identity));
        self.fail(Failure {
            is_consequence: finding.is_consequence,
            ..Failure::timeout(rank, event, culprit, finding.lines)
        });
    }
}
