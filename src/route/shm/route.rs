//! Gives each flow its channel, which is opened on first use.

use super::channel::{Endpoint, Receiver, Sender};
use super::layout::RingMemory;
use crate::Rank;
use crate::error::Result;
use crate::hash::IntegerMap;
use crate::model::{Buffer, Direction, Stage};
use crate::monitor::Monitor;
use crate::route::host_part::{HostChannel, HostPart, HostStage};
use crate::route::interface::{Capabilities, Planning, Route};
use crate::sync::lock;
use std::sync::{Arc, Mutex};

type Channels = IntegerMap<(Rank, Direction), Arc<dyn HostChannel>>;

pub struct Shm {
    monitor: Arc<Monitor>,
    channels: Mutex<Channels>,
}

impl Shm {
    pub fn new(monitor: Arc<Monitor>) -> Shm {
        Shm { monitor, channels: Mutex::default() }
    }

    fn channel(&self, channels: &mut Channels, peer: Rank, direction: Direction) -> Result<Arc<dyn HostChannel>> {
        if let Some(known) = channels.get(&(peer, direction)) {
            return Ok(known.clone());
        }
        let monitor = &self.monitor;
        let local_peer = monitor.topology.local(peer).expect("this route is selected only within a host");
        let ring = RingMemory::new(monitor.pairs.with(local_peer)?, direction, monitor.topology.local_size());
        let end = Endpoint { monitor: monitor.clone(), peer, local_peer, ring };
        let channel: Arc<dyn HostChannel> =
            if direction == Direction::Send { Sender::new(end) } else { Receiver::new(end) };
        channels.insert((peer, direction), channel.clone());
        Ok(channel)
    }
}

impl Route for Shm {
    type Memory = Buffer;
    type Part = HostPart;

    fn capabilities(&self) -> Capabilities {
        Capabilities { carries_signatures: true, ..Capabilities::default() }
    }

    fn plan(&self, stages: Vec<Stage<Buffer>>, _: Planning) -> Result<HostPart> {
        let mut channels = lock(&self.channels);
        let plan = |stage| HostStage::new(stage, |flow, direction| self.channel(&mut channels, flow.peer, direction));
        stages.into_iter().map(plan).collect()
    }
}
