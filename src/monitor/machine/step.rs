//! The machine's entry points.

use super::event::{Action, Event};
use super::losses::Fate;
use super::search::Reason;
use super::state::{Health, Life, Machine, Outcome, Suspicion};
use crate::clock::{Now, Time};
use crate::control::{ControlMessage, EarlierFailure, Failure, LinkEvent};
use crate::error::{Code, Error};
use crate::matching::{Operation, Request};
use crate::model::{BadCount, Origin};
use crate::timing::{ALERT_TICK, BUSY_TICK, IDLE_TICK, LOCAL_TICK, STARVED};
use std::sync::Arc;
use std::time::Duration;
use std::vec::Drain;

impl Machine {
    pub fn step(&mut self, event: Event, moment: Now) -> Drain<'_, Action> {
        let (now, rank) = (moment.time, self.topology.rank);
        match event {
            Event::Tick => self.tick(moment),
            Event::Replayed(id) => self.hear_replay(id, moment),
            Event::ReplaysDone(done) => self.observe_replays(done, moment),
            Event::ReplaysOverlapped => self.hear_overlapping_replays(),
            Event::Alarm { number, peer } => self.hear_alarm(number, peer, now),
            Event::WrongSignature { number, peer } => self.hear_wrong_signature(number, peer, now),
            Event::BadCount { number, count } => self.hear_bad_count(number, count, now),
            Event::CallerPasses(passes) => self.count_caller_passes(passes, now),
            Event::WithoutMpi(collective) => self.spread_without_mpi(collective, now),
            Event::Created(relay) => self.send(relay, ControlMessage::Created, now),

            Event::Opened => self.life = Life::Open,
            Event::TimeoutSet(timeout) => self.timeout = timeout,
            Event::Named(name) => self.name = name,
            Event::Stepped(step) => (self.queue.step, self.activity) = (Some(step), self.activity + 1),
            Event::DelayAnnounced(delay) => {
                self.announce_delay(delay, now);
                self.activity += 1;
            }
            Event::Blocked(call) => {
                if std::mem::replace(&mut self.blocked, call).is_some() {
                    self.end_wait(self.blocked_since, now);
                }
                (self.blocked_since, self.activity) = (now, self.activity + 1);
            }
            Event::Expecting(number, deadline) => self.expectation = Some((number, deadline)),
            Event::GaveUp => {
                let lines = vec!["there was no time left to find out which rank is at fault".into()];
                self.fail(Failure::timeout(rank, self.describe_timeout(None), None, lines));
            }
            Event::Aborted(reason) => self.fail(Failure::own(rank, &Error::new(Code::Aborted, reason))),
            Event::Error(error) => self.hear_error(error, now),
            Event::Note(peer, note) => self.send(peer, ControlMessage::Note(note), now),
            Event::Warning(text) => self.pass_warning(text, now),
            Event::Exiting => {
                let message = ControlMessage::Exiting(self.earlier_failure(now));
                self.outbox.linked_peers().into_iter().for_each(|peer| self.send(peer, message.clone(), now))
            }
            Event::UncleanExit => self.fail(Failure::died(&self.topology, rank, self.earlier_failure(now))),
            Event::Leaving(deadline) => {
                self.begin_leaving(deadline, now);
                (self.blocked_since, self.activity) = (now, self.activity + 1);
            }
            Event::Stop(deadline) => self.stop_by = Some(deadline),

            Event::HostFailed(failure) => self.adopt(failure, now),
            Event::Died { peer, exit_order, exit_cause } => {
                self.losses.add(peer, Fate::Died, self.last_tick.time..=now, now);
                exit_order.into_iter().for_each(|order| self.losses.note_exit(peer, Some(order), exit_cause));
            }
            Event::Left(peer) => self.queue.mark_departed(peer),
            Event::StateWanted => self.tell_state(None, now),
            Event::Examined(peer, answer) => self.hear_answer(peer, &answer),
            Event::Link(peer, LinkEvent::Message(message)) => self.hear(peer, message, moment),
            Event::Link(peer, LinkEvent::Up) => self.link_came_up(peer, now),
            Event::Link(peer, LinkEvent::Down(loss)) => self.link_went_down(peer, loss, now),
            Event::NoticesSent => {
                if let Health::Failed(aftermath) = &mut self.health {
                    aftermath.is_announced = true;
                }
            }

            Event::DelayNews(at) if self.is_sound() && !self.is_stopping() => self.hear_delay_news(at, now),
            Event::DelayNews(_) => {}
            Event::FailedBeside(culprit) => {
                let culprit = culprit.and_then(|culprit| self.topology.rank_of(&culprit));
                // The first is the cause of any that follow.
                let earlier = self.earlier_failure(now).unwrap_or(EarlierFailure { culprit });
                (self.failed_beside, self.activity) = (Some((earlier, now)), self.activity + 1);
            }
            Event::SearchFor(requester) => self.start_search(Reason::For(requester), None, now),
            Event::Found(asker, finding) => self.send(asker, ControlMessage::Finding(finding), now),
        }
        self.take_actions()
    }

    pub fn has_actions(&self) -> bool {
        !self.outbox.actions.is_empty()
    }

    pub fn take_actions(&mut self) -> Drain<'_, Action> {
        self.outbox.actions.drain(..)
    }

    /// Numbers an operation, and matches it against the peers' posts. It seldom has actions, and leaves them to
    /// `take_actions`.
    #[inline]
    pub fn post(&mut self, operation: &Arc<Operation>, origin: Origin, now: Now) -> Request {
        let request = self.queue.enter(operation, origin, now.time);
        (self.failed_beside, self.activity) = (None, self.activity + 1);
        if operation.needs_leases {
            self.renew_leases(operation, now);
        }
        if !request.rendezvous.is_empty() || request.mismatch.is_some() || request.abandoned_by.is_some() {
            self.follow_up_post(&request, now.time);
        }
        request
    }

    fn renew_leases(&mut self, operation: &Operation, now: Now) {
        self.has_leases = true;
        for leg in operation.leased_legs() {
            let peer = self.queue.channels[leg.channel].peer;
            if self.leases.renew(peer, now) {
                self.send(peer, ControlMessage::LeaseRequest(now.monotonic), now.time);
            }
        }
    }

    #[cold]
    fn follow_up_post(&mut self, request: &Request, now: Time) {
        request.rendezvous.iter().for_each(|&post| self.announce(post, now));
        if let Some(post) = request.mismatch {
            self.suspect(Suspicion::mismatch(post, now), now);
        } else if let Some(peer) = request.abandoned_by {
            self.fail(Failure::left(&self.topology, peer));
        }
    }

    fn hear_error(&mut self, error: Error, now: Time) {
        if !self.is_sound() {
            // It is an effect of the failure, such as a call that was aborted.
        } else if matches!(error.code, Code::Nccl | Code::Peer) && self.topology.size() > 1 && self.is_open() {
            self.suspect(Suspicion::RouteError(error), now);
        } else {
            self.fail(Failure::own(self.topology.rank, &error));
        }
    }

    fn hear_bad_count(&mut self, number: u64, BadCount { count, capacity, peer }: BadCount, now: Time) {
        let call = self.queue.record(number).map_or("an exchange".into(), |record| record.label.to_string());
        let text = format!(
            "in {call}, the count of a send to rank {peer} is {count}; it must be from 0 to the capacity, {capacity}"
        );
        self.hear_error(Error::new(Code::Mismatch, text), now);
    }

    fn tick(&mut self, moment: Now) {
        let now = moment.time;
        if self.last_tick.next_due.is_some_and(|due| moment.monotonic > due + STARVED) {
            self.last_tick.starved_at = Some(now);
        }
        self.outbox.redial(now);
        if self.has_failed() {
            self.wind_up(now);
        } else if !matches!(self.life, Life::Closing(..) | Life::Stopped) {
            self.watch(now);
            if self.is_sound() {
                self.answer_leavers(now);
            }
        }
        self.advance_stop(now);
        (self.last_tick.time, self.last_tick.next_due) = (now, Some(moment.monotonic + self.next_tick(now)));
    }

    /// How soon it needs a tick, if nothing happens before.
    pub fn next_tick(&self, now: Time) -> Duration {
        // A graph may be launched at any time.
        let is_busy = !self.captured.is_empty()
            || self.queue.has_unfinished()
            || self.last_tick.had_activity
            || self.is_waiting();
        let usual = match self.health {
            _ if self.is_stopping() || !self.is_linked() && !self.has_failed() => ALERT_TICK,
            Health::Failed(_) if self.is_wound_up() && !matches!(self.outcome(), Outcome::Pending) => IDLE_TICK,
            Health::Sound if self.searches.is_empty() && self.losses.is_empty() => {
                if !self.leavers.is_empty() {
                    ALERT_TICK
                } else if is_busy || self.outbox.is_any_down() {
                    BUSY_TICK
                } else {
                    IDLE_TICK
                }
            }
            _ => ALERT_TICK,
        };
        let deadline = self.next_deadline().filter(|&deadline| deadline > now && self.is_sound());
        let due = deadline.into_iter().chain(self.outbox.next_redial()).min();
        due.map_or(usual, |due| (due - now).clamp(LOCAL_TICK, usual))
    }
}
