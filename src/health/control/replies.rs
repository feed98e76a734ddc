//! What the control thread does with each message, and with the loss of a link.

use super::inquiry::{self, Inquiry, Reason};
use super::links::{Event, LinkId, Loss};
use super::message::{Finding, Message, Summons};
use super::{Control, Errand, Suspicion};
use crate::error::{Code, Error};
use crate::group::{Direction, Manifest};
use crate::health::diagnosis::Answer;
use crate::health::failure::Failure;
use crate::health::process;
use crate::{Rank, lock};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

impl Control {
    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Message(link, peer, Message::Notice(failure)) => {
                self.hear_notice(failure, peer);
                self.links.reply(link, &Message::Acknowledged);
            }
            Event::Message(_, peer, Message::Acknowledged) => self.aftermath.settle_with(peer),
            Event::Message(link, peer, message) => match self.health.death() {
                Some(death) => self.links.reply(link, &Message::Notice(death.failure.clone())),
                None => self.answer(link, peer, message),
            },
            Event::Lost { peer, loss, was_passing } => self.lose(peer, loss, was_passing),
        }
    }

    fn answer(&mut self, link: LinkId, peer: Rank, message: Message) {
        let health = self.health.clone();
        let with_lane = |direction, change: &mut dyn FnMut(usize, &mut crate::health::lane::Lane)| {
            let mut ledger = lock(&health.ledger);
            let index = ledger.lane(peer, direction, &health.roster);
            change(index, &mut ledger.lanes[index]);
        };
        match message {
            Message::Notice(_) | Message::Acknowledged => {}
            Message::Announce { direction, place, signature } => {
                let mut mismatch = None;
                with_lane(direction.opposite(), &mut |index, lane| {
                    mismatch = (!lane.hear(place, signature)).then_some(Suspicion::Mismatch((index, place)));
                });
                mismatch.into_iter().for_each(|mismatch| self.suspect(mismatch));
            }
            Message::Describe { direction, place } => {
                let mut manifest = None;
                with_lane(direction.opposite(), &mut |_, lane| manifest = lane.manifest_at(place).cloned());
                self.links.reply(link, &Message::Description(manifest));
            }
            Message::Description(theirs) => self.conclude_mismatch(Some(peer), theirs.as_deref()),
            Message::Ping => {
                self.grace_began = Instant::now();
                self.links.reply(link, &Message::Pong);
            }
            Message::Pong => with_lane(Direction::Receive, &mut |_, lane| lane.lease.hear_pong()),
            Message::Question(summons) => self.answer_question(link, summons),
            Message::Answer(standing) => {
                self.links.close_if_passing(link);
                self.inquiries.iter_mut().for_each(|inquiry| inquiry.hear(peer, Answer::Standing(standing.clone())));
            }
            Message::FollowOn(visited) => self.follow_on(peer, visited),
            Message::Finding(finding) => {
                self.inquiries.iter_mut().for_each(|inquiry| inquiry.hear_finding(peer, &finding))
            }
            Message::Leaving(place) => self.leavers.push((peer, place, Instant::now())),
            Message::Received => with_lane(Direction::Send, &mut |_, lane| lane.delivered = true),
            Message::Goodbye { sent, received } => {
                self.departed.insert(peer);
                with_lane(Direction::Receive, &mut |_, lane| lane.hear_goodbye(sent));
                with_lane(Direction::Send, &mut |_, lane| lane.hear_goodbye(received));
            }
            Message::Note(note) => lock(&health.ledger).notes.entry(peer).or_default().push_back(note),
        }
    }

    fn answer_question(&mut self, link: LinkId, summons: Option<Summons>) {
        let standing = inquiry::standing(&self.health);
        let is_inquiring = self.inquiries.iter().any(|inquiry| !matches!(inquiry.reason, Reason::FollowingOn { .. }));
        if let Some(summons) =
            summons.filter(|summons| !is_inquiring && Some(summons.collective) == standing.collective)
        {
            self.inquiries.push(Inquiry::new(Reason::Summoned(summons), &self.health));
        }
        self.links.reply(link, &Message::Answer(standing));
    }

    fn follow_on(&mut self, asker: Rank, visited: Vec<(u64, Rank)>) {
        let line = match process::waiting_beside(&self.health) {
            Some(there) if !visited.contains(&(there.roster.token.id(), there.roster.rank)) => {
                return there.send_errand(Errand::FollowOn { other: self.health.clone(), asker, visited });
            }
            Some(_) => "that closes a cycle across communicators: all ranks must post to them in the same order",
            None => "it has stopped waiting there since",
        };
        self.links.send(asker, &Message::Finding(Finding { lines: vec![line.into()], culprit: None }));
    }

    /// Publishes the mismatch under suspicion, with the description that `from` gave, or with none.
    pub(super) fn conclude_mismatch(&mut self, from: Option<Rank>, theirs: Option<&Manifest>) {
        let Some((Suspicion::Mismatch((lane, place)), _)) = self.suspicion else { return };
        let roster = &self.health.roster;
        let ledger = lock(&self.health.ledger);
        let lane = &ledger.lanes[lane];
        let (peer, ours) = (lane.peer, lane.manifest_at(place).map(|ours| &**ours));
        let failure = match lane.direction {
            _ if from.is_some_and(|from| from != peer) => return,
            // Only the check word was wrong, as after an abort that the notice has not caught up with.
            _ if ours.is_some() && ours == theirs => Failure::peer(roster, peer, "sent data that arrived damaged"),
            Direction::Send => Failure::mismatch(roster, place, [(roster.rank, ours), (peer, theirs)]),
            Direction::Receive => Failure::mismatch(roster, place, [(peer, theirs), (roster.rank, ours)]),
        };
        drop(ledger);
        self.health.publish(failure);
    }

    fn lose(&mut self, peer: Rank, loss: Loss, was_passing: bool) {
        let answer =
            if matches!(loss, Loss::Unreachable(_) | Loss::Local(_)) { Answer::Unreachable } else { Answer::Gone };
        self.inquiries.iter_mut().for_each(|inquiry| inquiry.hear(peer, answer.clone()));
        if was_passing {
            return;
        }
        self.aftermath.settle_with(peer);
        let roster = &self.health.roster;
        let failure = match loss {
            Loss::Local(cause) => Failure::own(roster.rank, &Error::system("open a control link", cause)),
            // The board tells more, and sooner, of a peer on this host.
            _ if roster.seat(peer).is_some() || self.departed.contains(&peer) => return,
            Loss::Refused if !self.health.is_linked.load(SeqCst) => self.unlinkable(peer, "the connection was refused"),
            Loss::Unreachable(cause) if !self.health.is_linked.load(SeqCst) => {
                self.unlinkable(peer, &cause.to_string())
            }
            Loss::Closed => Failure::died(roster, peer),
            Loss::Refused => Failure::peer(roster, peer, "has left, or died"),
            Loss::Unreachable(cause) => Failure::peer(
                roster,
                peer,
                &format!("is unreachable: its host is down, or the network to it is cut: {cause}"),
            ),
        };
        self.loss.get_or_insert((failure, Instant::now()));
    }

    pub(super) fn unlinkable(&self, peer: Rank, cause: &str) -> Failure {
        let roster = &self.health.roster;
        let address = roster.members[peer as usize].address.map_or(String::new(), |address| format!(" at {address}"));
        let text = format!(
            "no control link to {}{address}: {cause}; set GPUWIRE_SOCKET_IFNAME to an interface over which \
             the hosts can reach each other by TCP",
            roster.introduce(peer)
        );
        Failure { culprit: Some(peer), ..Failure::own(roster.rank, &Error::new(Code::System, text)) }
    }
}
