//! The route's plans for host memory, and its end.

use super::channel::{MpiEndpoint, MpiFlow};
use super::packets::Packets;
use super::requests::{ChannelRequests, Requests};
use crate::Rank;
use crate::clock::{self, Time};
use crate::error::Result;
use crate::hash::IntegerMap;
use crate::model::{Buffer, Direction, InPlace, Stage};
use crate::monitor::Monitor;
use crate::route::host_part::{HostPart, HostStage};
use crate::route::interface::{Capabilities, Planning, Route};
use crate::sync::lock;
use crate::timing::{MPI_RELEASE_PATIENCE, MPI_SILENCE};
use std::sync::{Arc, Mutex};

pub struct MpiRoute {
    end: Arc<MpiEndpoint>,
    /// Indices into the requests' channels.
    channels: Mutex<IntegerMap<(Rank, Direction), usize>>,
}

impl MpiRoute {
    pub fn new(monitor: Arc<Monitor>) -> MpiRoute {
        let mpi = monitor.mpi.clone().expect("this route is selected only if every rank has MPI");
        let salt = monitor.topology.token.id();
        let end = Arc::new(MpiEndpoint { monitor, mpi, requests: Mutex::new(Requests::new()), salt });
        MpiRoute { end, channels: Mutex::default() }
    }

    /// With room for so many requests, so that a post allocates nothing.
    fn channel(&self, peer: Rank, direction: Direction, packets: usize) -> usize {
        let (mut indices, channels) = (lock(&self.channels), &mut lock(&self.end.requests).channels);
        let index = *indices.entry((peer, direction)).or_insert(channels.len());
        channels.resize_with(channels.len().max(index + 1), ChannelRequests::default);
        let in_flight = &mut channels[index].in_flight;
        in_flight.reserve(packets.saturating_sub(in_flight.len()));
        index
    }

    /// Says whether anything ended, or `None` if this thread may not call MPI.
    fn wind_down(&self) -> Option<bool> {
        let mut requests = lock(&self.end.requests);
        requests.is_abandoned = true;
        self.end.mpi.enter().map(|mpi| requests.wind_down(&mpi))
    }
}

impl Route for MpiRoute {
    type Memory = Buffer;
    type Part = HostPart;

    fn capabilities(&self) -> Capabilities {
        Capabilities { needs_mpi: true, carries_signatures: true, ..Capabilities::default() }
    }

    fn plan(&self, stages: Vec<Stage<Buffer>>, _: Planning) -> Result<HostPart> {
        let plan = |stage: Stage<Buffer>| {
            let may_go_alone = stage.in_place == InPlace::Always;
            HostStage::new(stage, |flow, direction| {
                let packets = Packets::new(flow, may_go_alone)?;
                let channel = self.channel(flow.peer, direction, packets.list.len());
                Ok(Arc::new(MpiFlow::new(self.end.clone(), channel, direction, packets, flow.signature)))
            })
        };
        stages.into_iter().map(plan).collect()
    }

    fn take_back(&self) -> bool {
        self.wind_down();
        !lock(&self.end.requests).holds_callers_memory() || self.end.mpi.is_finalized()
    }

    fn linger(&self, deadline: Time) {
        let mut last_move = Time::now();
        clock::poll_until(deadline.min(last_move + MPI_RELEASE_PATIENCE), || {
            let Some(has_moved) = self.wind_down() else { return true };
            last_move = if has_moved { Time::now() } else { last_move };
            last_move.elapsed() >= MPI_SILENCE
        });
    }

    fn close(self: Arc<Self>, deadline: Time) {
        if !self.end.monitor.is_failing() && !lock(&self.end.requests).is_abandoned {
            return self.end.mpi.retire_duplicate();
        }
        self.linger(deadline);
        let mut requests = lock(&self.end.requests);
        self.end.mpi.enter().into_iter().for_each(|mpi| requests.close_sink(&mpi));
    }
}
