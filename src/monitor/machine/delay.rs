//! Delays that ranks announce, and the waits that they excuse.
//!
//! A rank that times out searches for the culprit as ever, and starts its timeout again if it finds one that is in an
//! announced delay, or has just ended one. A delay also travels through a halo exchange as a wave, long after it has
//! ended where it began. So a rank that has just ended a long wait of its own excuses those that wait for it too.
//!
//! None of this applies unless there is recent news of a delay, which goes round the ranks for as long as one has an
//! effect. That news also excuses a wait whose search comes to nothing, as in a very large collective.

use super::event::{Action, Delay};
use super::state::Machine;
use crate::clock::Time;
use crate::control::{ControlMessage, Finding, Overrun};
use crate::timing::{DELAY_NEWS_LIFE, DELAY_NEWS_PERIOD, LONG_WAIT};
use std::time::Duration;

impl Machine {
    pub fn announced_delay(&self) -> Option<&Delay> {
        self.delays.announced.as_ref()
    }

    pub(super) fn announce_delay(&mut self, delay: Option<Delay>, now: Time) {
        let ended = std::mem::replace(&mut self.delays.announced, delay).map(|before| before.until.min(now));
        self.delays.held_until = self.delays.held_until.max(ended);
        if self.is_sound() && !self.is_stopping() {
            self.spread_own_delay(now);
        }
    }

    pub(super) fn spread_own_delay(&mut self, now: Time) {
        if self.announced_delay().is_some_and(|delay| now < delay.until) {
            self.hear_delay_news(now, now);
        }
    }

    pub(super) fn hear_delay_news(&mut self, at: Time, now: Time) {
        self.delays.news = self.delays.news.max(Some(at));
        if self.delays.news_passed_on.is_none_or(|last| at - last >= DELAY_NEWS_PERIOD) {
            self.delays.news_passed_on = Some(at);
            for relay in Vec::from_iter(self.topology.relays_above()) {
                self.send(relay, ControlMessage::DelayNews(now - at), now);
            }
            self.outbox.act(Action::ShareDelayNews(at));
        }
    }

    pub(super) fn is_delay_under_way(&self, now: Time) -> bool {
        self.delays.news.is_some_and(|at| now - at < DELAY_NEWS_LIFE)
    }

    /// A wave that can make a rank time out makes news at least once in a timeout.
    fn has_delay_news(&self, now: Time) -> bool {
        self.delays.news.is_some_and(|at| now - at < 2 * self.timeout.duration() + DELAY_NEWS_LIFE)
    }

    /// For how long a rank that has been held up excuses this one's waits.
    pub(super) fn patience(&self, now: Time) -> Duration {
        if self.has_delay_news(now) { self.timeout.duration() } else { Duration::ZERO }
    }

    #[inline]
    pub(super) fn end_wait(&mut self, began: Time, now: Time) {
        if now - began >= LONG_WAIT {
            self.delays.held_until = Some(now);
            if self.has_delay_news(now) {
                self.delays.excused_until = Some(now);
                // A wave that is a little too short to time anyone out may grow.
                if now - began >= self.timeout.duration() / 2 && self.is_sound() {
                    self.hear_delay_news(now, now);
                }
            }
        }
    }

    /// As in `WaitState`.
    pub fn held_up(&self, now: Time) -> Option<Duration> {
        self.delays.held_until.max(self.announced_delay().map(|delay| delay.until)).map(|until| now - until)
    }

    pub(super) fn overrun(&self, now: Time) -> Option<Overrun> {
        let Delay { until, length, reason } = self.announced_delay()?.clone();
        let has_posted_since = self.queue.last_record().is_some_and(|last| last.posted_at > until);
        (until <= now && !has_posted_since).then_some(Overrun { length, reason, age: now - until })
    }

    /// Starts the timeout again, and says so, if a delay explains what an overdue wait's search has found.
    pub(super) fn excuse(&mut self, finding: &Finding, now: Time) -> bool {
        let is_recent = |&until: &Time| now - until < self.patience(now);
        let found = finding.held_up.map(|ago| now - ago).filter(is_recent);
        let assumed = self.delays.news.filter(|_| !finding.is_conclusive).map(|at| now.min(at + DELAY_NEWS_LIFE));
        let excused_until = found.max(assumed.filter(is_recent));
        self.delays.excused_until = self.delays.excused_until.max(excused_until);
        // What is only assumed makes no news, or two stuck ranks could excuse each other for ever.
        found.into_iter().for_each(|at| self.hear_delay_news(at, now));
        excused_until.is_some()
    }

    pub(super) fn after_excuses(&self, deadline: Time) -> Time {
        self.delays.excused_until.map_or(deadline, |until| deadline.max(until + self.timeout.duration()))
    }

    /// A call's deadline. It is not to say BUSY in a wait that the watchdog may yet find excused.
    pub fn extended(&self, deadline: Time, now: Time) -> Time {
        let is_held =
            self.has_delay_news(now) && self.longest_running().is_some_and(|(_, since)| now - since >= LONG_WAIT);
        let watchdogs = if is_held { self.next_deadline() } else { None };
        self.after_excuses(watchdogs.map_or(deadline, |due| due.max(deadline)))
    }
}
