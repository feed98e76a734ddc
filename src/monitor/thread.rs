//! The monitor thread. It turns what happens into events, and the machine's actions into I/O, and decides nothing.

use super::diagnosis::Answer;
use super::handle::{Locked, Monitor, MonitorSettings, Supervised, exit_after_failure};
use super::machine::{Action, Event, Requester};
use super::registry;
use crate::control::{ControlBlock, ControlMessage, Failure, Finding, LinkEvent, Links, Listener, LocalSocket};
use crate::error::{Error, Result, catching};
use crate::matching::Pairs;
use crate::model::{LocalRank, Topology};
use crate::sync::lock;
use crate::timing::{LEASE_GRACE, LOCAL_TICK};
use crate::{Rank, os};
use std::collections::{BTreeMap, VecDeque};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

pub struct Sockets {
    pub local: LocalSocket,
    /// Only a communicator on several hosts has one.
    pub listener: Option<Listener>,
}

pub fn start(
    topology: Arc<Topology>,
    (block, pairs): (ControlBlock, Pairs),
    sockets: Sockets,
    settings: MonitorSettings,
) -> Result<(Arc<Monitor>, JoinHandle<()>)> {
    let links = Links::new(topology.clone(), sockets.listener, settings.timeout);
    let monitor = Arc::new(Monitor::new(topology, block, pairs, settings)?);
    let shared = monitor.clone();
    let thread = os::thread::spawn("gpuwire-monitor", move || {
        let (requests, events) = Default::default();
        let actions = VecDeque::with_capacity(1);
        let thread = MonitorThread {
            monitor: &shared,
            links,
            local: sockets.local,
            requests,
            events,
            actions,
            must_halt: false,
        };
        shared.block.attend(|| thread.run());
        // The executor holds the monitor too, so this reference would keep both alive.
        let executor = lock(&shared.supervised).take();
        drop(executor);
    })?;
    registry::register(&monitor);
    Ok((monitor, thread))
}

struct MonitorThread<'a> {
    monitor: &'a Monitor,
    links: Links,
    local: LocalSocket,
    /// The open requests for the wait states of peers on this host.
    requests: BTreeMap<Rank, (LocalRank, u64)>,
    /// Outcomes of actions, for the next round.
    events: Vec<Event>,
    /// Those yet to be carried out. After a panic in one, the next round goes on with the rest.
    actions: VecDeque<Action>,
    /// A failure in create can come before there is anything to halt.
    must_halt: bool,
}

impl MonitorThread<'_> {
    fn run(mut self) {
        let (mut pause, mut has_panicked) = (Some(Duration::ZERO), false);
        while let Some(limit) = pause {
            pause = match catching(|| Ok(self.round(limit))) {
                Ok(pause) => pause,
                Err(bug) if std::mem::replace(&mut has_panicked, true) => return self.halt_without_machine(&bug),
                Err(bug) => {
                    self.events = vec![Event::Error(bug)];
                    Some(Duration::ZERO)
                }
            };
        }
    }

    /// For a machine that keeps panicking. Peers on other hosts see the links close, and the leases run out first.
    fn halt_without_machine(self, bug: &Error) {
        let MonitorThread { monitor, links, .. } = self;
        monitor.block.claim_failure(Failure::own(monitor.topology.rank, bug));
        monitor.release_kernels();
        drop(links);
        std::thread::sleep(LEASE_GRACE);
        lock(&monitor.supervised).clone().into_iter().for_each(|executor| executor.halt());
    }

    /// Handles whatever comes within `limit`. Gives the limit of the next round, or `None` to stop.
    fn round(&mut self, limit: Duration) -> Option<Duration> {
        let Monitor { topology, block, waker, .. } = self.monitor;
        self.links.set_timeout(self.monitor.timeout());
        let remote = self.links.poll(&[waker.as_fd(), self.local.file()], limit);
        waker.reset();
        let local = self.local.receive(topology).into_iter().map(|(peer, message)| (peer, LinkEvent::Message(message)));
        self.events.extend(remote.into_iter().chain(local).map(|(peer, event)| Event::Link(peer, event)));
        self.read_requested_states();
        let request = block.open_request();
        self.events.extend(request.map(|_| Event::StateWanted));

        let mut locked: Locked = self.monitor.lock();
        self.events.drain(..).for_each(|event| locked.step(event));
        locked.read_deaths();
        locked.step(Event::CallerPasses(self.monitor.progress.caller_passes()));
        locked.step(Event::Tick);
        locked.publish_done();
        // Both lists keep their capacity, so that neither a post nor a tick allocates.
        self.actions.extend(locked.inner.actions.drain(..));
        let machine = &locked.inner.machine;
        let (pause, is_stopped, has_failed) =
            (machine.next_tick(locked.now.time), machine.is_stopped(), machine.has_failed());
        locked.wakes_thread = false;
        drop(locked);

        while let Some(action) = self.actions.pop_front() {
            self.carry_out(action);
        }
        request.into_iter().for_each(|request| block.mark_answered(request));
        if let Some(executor) = self.executor().filter(|_| std::mem::take(&mut self.must_halt)) {
            executor.halt();
        }
        self.requests.retain(|_, _| !has_failed);
        let is_polling = self.local.flush(topology) || !self.requests.is_empty();
        (!is_stopped).then_some(match () {
            () if !self.events.is_empty() => Duration::ZERO,
            () if is_polling => LOCAL_TICK,
            () => pause,
        })
    }

    fn executor(&self) -> Option<Arc<dyn Supervised>> {
        lock(&self.monitor.supervised).clone()
    }

    fn read_requested_states(&mut self) {
        let block = &self.monitor.block;
        self.requests.retain(|&peer, &mut (local, request)| {
            let answer = match () {
                () if block.has_left(local) => Some(Answer::Gone),
                () if block.has_answered(local, request) => block.state(local).map(|(state, _)| Answer::State(state)),
                () => None,
            };
            let is_open = answer.is_none();
            self.events.extend(answer.map(|answer| Event::Examined(peer, answer)));
            is_open
        });
    }

    fn carry_out(&mut self, action: Action) {
        let Monitor { topology, block, .. } = self.monitor;
        match action {
            Action::Claim(_) | Action::Print { .. } | Action::Warn(_) => {
                unreachable!("they are carried out under the machine's lock")
            }
            Action::ConfirmNotices => {
                self.local.flush(topology);
                self.events.push(Event::NoticesSent);
            }
            Action::CheckRoutes => self.monitor.look_for_progress(),
            Action::Halt => self.must_halt = true,
            Action::Exit { has_printed } => {
                self.local.flush(topology);
                self.executor().into_iter().for_each(|executor| executor.before_exit());
                registry::announce_exit();
                exit_after_failure(has_printed);
            }
            Action::Send(peer, message) if topology.is_local(peer) => self.local.queue(peer, &message),
            Action::Send(peer, message) => self.links.send(peer, &message),
            Action::Dial(peer) => self.links.dial(peer),
            Action::HangUp(peer) => self.links.hang_up(peer),
            Action::Wake(peer) => self.wake(peer),
            Action::RequestState(peer) => {
                self.requests.extend(topology.local(peer).map(|local| (peer, (local, block.request_state(local)))));
                self.wake(peer);
            }
            Action::Examine(peer) => {
                self.requests.remove(&peer);
                self.events.push(Event::Examined(peer, self.examine(peer)));
            }
            Action::Tell { mut state, to, activity } => {
                state.waits_elsewhere = state.edges.is_empty() && registry::waiting_beside(self.monitor).is_some();
                state.held_up = state.held_up.into_iter().chain(registry::held_up_beside(self.monitor)).min();
                match to {
                    Some(peer) => self.links.send(peer, &ControlMessage::Answer(state)),
                    None => block.publish_state(state, activity),
                }
            }
            Action::ShareDelayNews(at) => registry::share_delay_news(self.monitor, at),
            Action::ShareFailure(culprit) => registry::share_failure(self.monitor, culprit),
            Action::FollowOn(requester) => self.follow_on(requester),
            Action::PassFinding(Requester { communicator, asker, .. }, finding) => {
                registry::find(communicator)
                    .into_iter()
                    .for_each(|other| other.tell(Event::Found(asker, finding.clone())));
            }
        }
    }

    fn wake(&self, peer: Rank) {
        let Monitor { topology, block, .. } = self.monitor;
        if topology.local(peer).is_some_and(|local| block.needs_waking(local)) {
            self.local.wake(topology, peer);
        }
    }

    /// What can be told of a peer without its help.
    fn examine(&self, peer: Rank) -> Answer {
        let Monitor { topology, block, .. } = self.monitor;
        let Some(local) = topology.local(peer) else {
            return if self.links.is_cut(peer) { Answer::Unreachable } else { Answer::Silent };
        };
        let [own, theirs] = [topology.rank, peer].map(|rank| topology.member(rank));
        match block.state(local) {
            _ if own.pid_namespace == theirs.pid_namespace && os::process::is_stopped(theirs.pid) => Answer::Stopped,
            Some((state, true)) => Answer::State(state),
            _ => Answer::Silent,
        }
    }

    fn follow_on(&mut self, requester: Requester) {
        let (line, is_conclusive) = match registry::waiting_beside(self.monitor) {
            Some(there) if !requester.visited.contains(&registry::key(&there)) => {
                return there.tell(Event::SearchFor(requester));
            }
            Some(_) => {
                ("that closes a cycle across communicators: all ranks must post to them in the same order", true)
            }
            None => ("it has stopped waiting there since", false),
        };
        let finding = Finding {
            lines: vec![line.into()],
            culprit: None,
            is_conclusive,
            is_all_posted: false,
            is_consequence: false,
            held_up: registry::held_up_beside(self.monitor),
        };
        self.events.push(Event::Found(requester.asker, finding));
    }
}
