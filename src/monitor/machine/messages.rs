//! What the machine does with each message, and when a link comes or goes.

use super::event::{Action, Requester};
use super::links::LostLink;
use super::losses::Fate;
use super::search::Reason;
use super::state::{Health, Life, Machine, Suspicion};
use crate::Rank;
use crate::clock::{Now, Time};
use crate::control::{ControlMessage, Failure, LinkLoss, Witnesses};
use crate::error::Error;
use crate::matching::Post;
use crate::model::Direction;
use crate::monitor::diagnosis::Answer;
use crate::timing::{LEASE_GRACE, SAME_MOMENT};

impl Machine {
    pub(super) fn hear(&mut self, peer: Rank, message: ControlMessage, now: Now) {
        let is_closing = matches!(self.life, Life::Closing(..) | Life::Stopped);
        match message {
            ControlMessage::Goodbye { sent, received } => self.hear_goodbye(peer, [sent, received], now.time),
            ControlMessage::GoodbyeHeard => self.note_goodbye_heard(peer),
            ControlMessage::AskAgain => self.bring_up_to_date(peer, true, now.time),
            // This rank has said goodbye, so it answers nothing more. A peer that has failed will not acknowledge that.
            ControlMessage::Notice(_) if is_closing => self.note_goodbye_heard(peer),
            _ if is_closing => {}
            ControlMessage::Notice(failure) => {
                self.hear_notice(failure, peer, now.time);
                self.note_informed(peer);
            }
            ControlMessage::NoticeHeard => self.note_informed(peer),
            // After a failure, the notice that every link has had is the only answer. Above all, no lease is granted.
            _ if self.has_failed() => {}
            message => self.hear_while_alive(peer, message, now),
        }
    }

    fn hear_while_alive(&mut self, peer: Rank, message: ControlMessage, moment: Now) {
        let now = moment.time;
        match message {
            ControlMessage::Notice(_)
            | ControlMessage::NoticeHeard
            | ControlMessage::AskAgain
            | ControlMessage::Goodbye { .. }
            | ControlMessage::GoodbyeHeard => {}
            ControlMessage::Exiting(earlier) => self.losses.note_exit(peer, None, earlier),
            ControlMessage::Announce { direction, sequence, signature } => {
                let channel = self.queue.channel_for(peer, direction.opposite(), sequence);
                if !self.queue.channels[channel].hear(sequence, signature) {
                    self.suspect(Suspicion::mismatch(Post { channel, sequence }, now), now);
                }
            }
            ControlMessage::Describe { direction, sequence } => {
                let description = self.counterpart(peer, direction, sequence).and_then(|post| self.description(post));
                self.send(peer, ControlMessage::Description(description), now);
            }
            ControlMessage::Description(theirs) => {
                self.dispute_with(peer).into_iter().for_each(|dispute| dispute.description = Some(theirs.clone()))
            }
            ControlMessage::AskWitnesses { direction, sequence } => {
                let post = self.counterpart(peer, direction, sequence);
                post.into_iter().for_each(|post| self.ask_own_witnesses(post, now));
                let witnesses = post.map_or(Witnesses::UNKNOWN, |post| self.witnesses(post));
                self.send(peer, ControlMessage::Witnesses(witnesses), now);
            }
            ControlMessage::Witnesses(theirs) => {
                self.dispute_with(peer).into_iter().for_each(|dispute| dispute.witnesses = theirs)
            }
            ControlMessage::AskSignature { direction, sequence } => {
                self.counterpart(peer, direction, sequence).into_iter().for_each(|post| self.announce(post, now))
            }
            ControlMessage::LeaseRequest(requested_at) => {
                self.promises.insert(peer, now + LEASE_GRACE);
                self.send(peer, ControlMessage::LeaseGrant(requested_at), now);
            }
            ControlMessage::LeaseGrant(requested_at) => {
                self.leases.hear_grant(peer, requested_at);
                self.request_leases(moment);
            }
            ControlMessage::Question => self.tell_state(Some(peer), now),
            ControlMessage::Answer(state) => self.hear_answer(peer, &Answer::State(state)),
            ControlMessage::Probe(probe) => {
                let is_searching = self.searches.iter().any(|search| !matches!(search.reason, Reason::For(_)));
                if !is_searching && self.current_collective() == Some(probe.collective) {
                    self.start_search(Reason::Probed, Some(probe), now);
                }
            }
            ControlMessage::FollowOn(visited) => {
                let communicator = (self.topology.token.id(), self.topology.rank);
                self.outbox.act(Action::FollowOn(Requester { communicator, asker: peer, visited }));
            }
            ControlMessage::Finding(finding) => {
                self.searches.iter_mut().for_each(|search| search.hear_finding(peer, &finding))
            }
            ControlMessage::DelayNews(ago) => self.hear_delay_news(now - ago, now),
            ControlMessage::Warning(text) => self.pass_warning(text, now),
            ControlMessage::Created => drop(self.created.insert(peer)),
            ControlMessage::WithoutMpi(collective) => self.spread_without_mpi(collective, now),
            ControlMessage::Leaving(sequence) => drop(self.leavers.insert((peer, 0), sequence)),
            ControlMessage::LeavingReplays { sent, received } => self.hear_last_replays(peer, [sent, received]),
            ControlMessage::ReplaysReceived => self.hear_replay_receipt(peer),
            ControlMessage::Received => {
                if let Some(channel) = self.queue.find_channel(peer, Direction::Send) {
                    self.queue.channels[channel].is_delivered = true;
                }
            }
            ControlMessage::Note(note) => self.notes.entry(peer).or_default().push_back(note),
        }
    }

    /// Between hosts it goes down the relays, since every host may have the same to say.
    pub(super) fn pass_warning(&mut self, text: String, now: Time) {
        match self.topology.rank {
            _ if std::mem::replace(&mut self.has_warned, true) => {}
            rank if rank == 0 || self.topology.is_one_host() => self.outbox.act(Action::Warn(text)),
            rank => self.send(rank & (rank - 1), ControlMessage::Warning(text), now),
        }
    }

    /// Whether the loss of this peer is this rank's to report.
    fn watches(&self, peer: Rank) -> bool {
        let is_partner = self.queue.channels_with(peer).next().is_some();
        (is_partner || self.topology.relays().any(|relay| relay == peer)) && !self.queue.has_departed(peer)
    }

    pub(super) fn hear_answer(&mut self, peer: Rank, answer: &Answer) {
        if matches!(self.life, Life::Closing(..)) {
            // The goodbye lies in the socket of a peer that is stopped or slow, and will be read there.
            return if matches!(answer, Answer::Silent) {
                self.note_goodbye_heard(peer)
            };
        }
        let was_awaited = self.searches.iter().any(|search| search.awaits(peer));
        self.searches.iter_mut().for_each(|search| search.hear(peer, answer));
        // A search may visit thousands of ranks, so it keeps no links.
        if was_awaited && !self.watches(peer) && !self.searches.iter().any(|search| search.awaits(peer)) {
            self.outbox.forget(peer);
        }
    }

    pub(super) fn link_came_up(&mut self, peer: Rank, now: Time) {
        let may_have_lost_messages = self.outbox.link_is_up(peer);
        if may_have_lost_messages {
            self.outbox.send(peer, ControlMessage::AskAgain, now);
        }
        self.bring_up_to_date(peer, may_have_lost_messages, now);
    }

    fn bring_up_to_date(&mut self, peer: Rank, may_have_lost_messages: bool, now: Time) {
        if let Life::Closing(_, unheard) = &mut self.life {
            unheard.extend(Some(peer).filter(|&peer| !self.queue.has_departed(peer)));
            self.say_goodbye(peer, now);
        } else if let Some(notice) = self.lowest_notice.clone() {
            self.send(peer, ControlMessage::Notice(notice), now);
        } else if may_have_lost_messages {
            self.repeat_to(peer, now);
        }
    }

    /// Says again whatever either end may still be waiting for.
    fn repeat_to(&mut self, peer: Rank, now: Time) {
        for channel in self.queue.channels_with(peer) {
            self.announce(Post { channel, sequence: self.queue.channels[channel].last_announced }, now);
        }
        if let Some(requested_at) = self.leases.open_request(peer) {
            self.send(peer, ControlMessage::LeaseRequest(requested_at), now);
        }
        if let Some(collective) = self.without_mpi_from {
            self.send(peer, ControlMessage::WithoutMpi(collective), now);
        }
        if let Some(channel) = self.queue.find_channel(peer, Direction::Send).filter(|_| self.is_leaving) {
            self.ask_for_receipt(channel, now);
        }
        if self.is_leaving {
            self.ask_for_replay_receipt(peer, now);
        }
        if let Some(post) = self.dispute_with(peer).map(|dispute| dispute.post) {
            self.ask_for_description(post, now);
        }
        for search in self.searches.iter().filter(|search| search.awaits(peer)) {
            search.put_question(peer, &self.topology, &mut self.outbox, now);
        }
    }

    pub(super) fn link_went_down(&mut self, peer: Rank, loss: LinkLoss, now: Time) {
        let is_watched = self.watches(peer);
        let is_needed = match (&self.life, &self.health) {
            (Life::Closing(_, unheard), _) => is_watched && unheard.contains(&peer),
            (_, Health::Failed(aftermath)) => is_watched && aftermath.uninformed.contains(&peer),
            _ => is_watched || self.searches.iter().any(|search| search.awaits(peer)),
        };
        // In create there is no outage to wait out: the hosts have yet to show that they can reach each other at all.
        let hopeless = match &loss {
            _ if self.is_linked() || self.outbox.has_been_up(peer) => None,
            LinkLoss::Refused => Some("the connection was refused"),
            LinkLoss::Unreachable(cause) => Some(cause.as_str()),
            _ => None,
        };
        if let Some(cause) = hopeless {
            self.fail(Failure::unlinkable(&self.topology, peer, cause));
        }
        if is_needed && hopeless.is_none() {
            let Some(lost) = self.outbox.link_is_down(peer, &loss, self.timeout, now) else { return };
            self.lose(peer, loss, lost, is_watched, now);
        }
        self.outbox.forget(peer);
        self.stop_awaiting(peer);
        self.note_goodbye_heard(peer);
    }

    fn lose(
        &mut self,
        peer: Rank,
        loss: LinkLoss,
        LostLink { since, has_been_up }: LostLink,
        is_watched: bool,
        now: Time,
    ) {
        if matches!(self.life, Life::Closing(..)) {
            return;
        }
        let fate = match loss {
            LinkLoss::Local(error) if is_watched => return self.fail(Failure::own(self.topology.rank, &error)),
            LinkLoss::Refused if has_been_up => Fate::Died,
            LinkLoss::Refused => Fate::Gone,
            LinkLoss::Closed => Fate::Unreachable("every new connection is closed".into()),
            LinkLoss::NoAnswer => Fate::Unreachable("no answer".into()),
            LinkLoss::Unreachable(cause) | LinkLoss::Local(Error { text: cause, .. }) => Fate::Unreachable(cause),
        };
        self.hear_answer(peer, if matches!(fate, Fate::Unreachable(_)) { &Answer::Unreachable } else { &Answer::Gone });
        if is_watched {
            self.losses.add(peer, fate, since..=since + SAME_MOMENT, now);
        }
    }
}
