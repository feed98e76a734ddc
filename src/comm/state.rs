//! What the one thread that uses a communicator works on, and the path that every operation takes.

use super::NO_PEER;
use super::group::Groups;
use super::reduce::PreparedReductions;
use super::trace::Trace;
use crate::Rank;
use crate::error::{Code, Error, Result};
use crate::group::{Exchange, Purpose};
use crate::health::{Health, Itinerary, MAX_UNFINISHED};
use crate::transport::{self, Kind, Placement, Program, Transport};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

/// An operation that can be posted any number of times.
pub struct Prepared {
    pub itinerary: Arc<Itinerary>,
    pub program: Arc<dyn Program>,
    pub meets_first: bool,
}

/// Which transport carries an operation: the communicator's own, or the one for host memory, which may be the same.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Own,
    HostMemory,
}

pub struct State {
    pub health: Arc<Health>,
    pub transport: Arc<dyn Transport>,
    host_transport: Arc<dyn Transport>,
    null_peer: Option<i32>,
    pub groups: Groups,
    pub reductions: PreparedReductions,
    pub last_posted: u64,
    pub trace: Option<Trace>,
}

impl State {
    pub fn new(
        health: Arc<Health>,
        transport: Arc<dyn Transport>,
        kind: Kind,
        null_peer: Option<i32>,
        trace: Option<Trace>,
    ) -> State {
        State {
            host_transport: transport::for_host_memory(&transport, kind, &health),
            health,
            transport,
            null_peer,
            groups: Groups::default(),
            reductions: Default::default(),
            last_posted: 0,
            trace,
        }
    }

    pub fn transport_of(&self, route: Route) -> &Arc<dyn Transport> {
        if route == Route::Own { &self.transport } else { &self.host_transport }
    }

    /// `None` for no peer.
    pub fn peer(&self, peer: i32) -> Result<Option<Rank>> {
        let size = self.health.roster.size();
        match Rank::try_from(peer) {
            Ok(rank) if rank < size => Ok(Some(rank)),
            _ if peer == NO_PEER || Some(peer) == self.null_peer => Ok(None),
            _ => Err(Error::argument(format!(
                "peer {peer} is out of range: it must be from 0 to {}, or GPUWIRE_NO_PEER",
                size - 1
            ))),
        }
    }

    /// The start of a call that may block: its time of entry, and its deadline.
    pub fn begin(&self) -> Result<(Instant, Instant)> {
        let now = Instant::now();
        self.health.verdict().map(|()| (now, now + self.health.timeout().duration()))
    }

    pub fn itinerary(&self, exchange: &Exchange, purpose: Purpose) -> Arc<Itinerary> {
        self.health.itinerary(purpose, exchange.legs.iter().map(|leg| (leg.peer, leg.direction, leg.manifest(purpose))))
    }

    pub fn prepare(&self, exchange: &Exchange, purpose: Purpose) -> Result<Prepared> {
        let itinerary = self.itinerary(exchange, purpose);
        let program = self.transport.clone().prepare(exchange, &itinerary)?;
        Ok(Prepared { program, itinerary, meets_first: self.transport.meets_first() })
    }

    /// Gives the operation's number.
    pub fn post(
        &mut self,
        prepared: &Prepared,
        placement: Placement,
        (began, deadline): (Instant, Instant),
    ) -> Result<u64> {
        if self.last_posted - self.health.progress.done() >= MAX_UNFINISHED {
            self.transport.wait(self.last_posted + 1 - MAX_UNFINISHED, deadline)?;
        }
        prepared.program.clear_for_launch(placement, deadline)?;
        let ticket = self.health.enter(&prepared.itinerary, prepared.meets_first, deadline)?;
        self.last_posted = ticket.number;
        // It has its place now, and the peers expect it, so no error can leave the communicator usable.
        prepared.program.clone().launch(&ticket, placement, deadline).map_err(|error| self.health.fail(error))?;
        if let Some(trace) = &mut self.trace {
            trace.posted(began, &ticket, &prepared.itinerary);
        }
        Ok(ticket.number)
    }

    /// Waits until the operation and all before it have delivered the right bytes.
    pub fn finish(&mut self, number: u64, deadline: Instant) -> Result<()> {
        self.finish_on(Route::Own, number, deadline)
    }

    fn finish_on(&mut self, route: Route, number: u64, deadline: Instant) -> Result<()> {
        let began = self.trace.as_ref().map_or(deadline, |_| Instant::now());
        let waited = self.transport_of(route).wait(number, deadline);
        self.end_wait("wait", began, waited, deadline)
    }

    pub fn end_wait(&mut self, call: &str, began: Instant, waited: Result<()>, deadline: Instant) -> Result<()> {
        let outcome = waited.and_then(|()| self.health.confirm(deadline));
        if let Some(trace) = &mut self.trace {
            trace.waited(call, began, self.health.progress.done());
        }
        outcome
    }

    /// Waits for an operation that a blocking call has posted, and which calling again would post twice.
    pub fn finish_or_fail(&mut self, route: Route, number: u64, deadline: Instant) -> Result<()> {
        self.health.expect_by(Some((number, deadline)));
        let outcome = self.finish_on(route, number, deadline);
        self.health.expect_by(None);
        outcome.map_err(|error| {
            self.health.fail(Error { code: if error.code == Code::Busy { Code::Timeout } else { error.code }, ..error })
        })
    }

    pub fn warm_up(&mut self, mut peers: BTreeSet<Rank>, deadline: Instant) -> Result<()> {
        self.health.verdict()?;
        peers.remove(&self.health.roster.rank);
        if peers.is_empty() {
            return Ok(());
        }
        let is_next = self.health.progress.done() == self.last_posted;
        let prepared = self.prepare(&Exchange::greeting(&Vec::from_iter(peers)), Purpose::WarmUp)?;
        let number = self.post(&prepared, Placement::Alone, (Instant::now(), deadline))?;
        if is_next {
            return self.finish_or_fail(Route::Own, number, deadline);
        }
        // Behind this rank's own queued work, it is enough to have met the peers.
        self.transport.poll();
        Ok(())
    }

    /// Lets this rank's operations finish, and the peers receive what it has sent.
    pub fn leave(&mut self, deadline: Instant) -> Result<()> {
        self.health.verdict()?;
        self.transport.wait(self.last_posted, deadline).map_err(|error| match error.code {
            Code::Busy => {
                Error::new(Code::Timeout, "gpuwire_destroy ran out of time with exchanges queued behind other work")
            }
            _ => error,
        })?;
        self.health.await_delivery(deadline)
    }
}
