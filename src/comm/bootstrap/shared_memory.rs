//! The lowest rank of a host makes its shared file, and hands it to the others.

use crate::Rank;
use crate::clock::{self, Time};
use crate::control::ControlBlock;
use crate::error::{Code, Error, Result};
use crate::exec::SharedLayout;
use crate::matching::Pairs;
use crate::model::Topology;
use crate::mpi::Mpi;
use crate::os::fork::CloseOnFork;
use crate::os::segment::SharedRange;
use crate::os::{handover, net};
use crate::route::Routing;
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;

enum Source {
    Own(SharedRange),
    Awaited(CloseOnFork<UnixDatagram>),
}

pub struct SharedMemory {
    source: Source,
    layout: SharedLayout,
    /// Of the control block, the routes' part for the whole host, and the pairs, in this order.
    sizes: [usize; 3],
}

fn maker(topology: &Topology) -> Rank {
    topology.local_ranks().next().expect("a rank is on its own host").1
}

impl SharedMemory {
    pub fn prepare(topology: &Topology, routing: Routing) -> Result<SharedMemory> {
        let layout = SharedLayout::of(routing, topology);
        let pairs = Pairs::bytes(topology.local_size(), layout.bytes_for_each_channel);
        let sizes = [ControlBlock::bytes(topology), layout.bytes_for_the_host, pairs];
        let source = match maker(topology) == topology.rank {
            true => SharedRange::create(sizes.iter().sum()).map(Source::Own),
            false => {
                net::local_datagram_socket(&topology.token.socket_name("segment", topology.rank)).map(Source::Awaited)
            }
        };
        Ok(SharedMemory {
            source: source.map_err(|cause| Error::system("make the host's shared memory", cause))?,
            layout,
            sizes,
        })
    }

    /// Every rank of the host must have prepared. Gives the monitor's parts, and the routes'.
    pub fn share(
        self,
        topology: &Topology,
        mpi: Option<&Mpi>,
        deadline: Time,
    ) -> Result<((ControlBlock, Pairs), SharedRange)> {
        let file = match self.source {
            Source::Own(file) => {
                topology.local_peers().try_for_each(|(_, peer)| send(&file, topology, peer, deadline)).map(|()| file)
            }
            Source::Awaited(socket) => receive(&socket, topology, self.sizes.iter().sum(), mpi, deadline),
        }?;
        let [block, routes, pairs] = self.sizes;
        let pairs =
            Pairs::new(file.part(block + routes, pairs), topology.local_rank, self.layout.bytes_for_each_channel);
        let mapped = ControlBlock::map(&file.part(0, block), topology)
            .map_err(|cause| Error::system("map shared memory", cause))?;
        Ok(((mapped, pairs), file.part(block, routes)))
    }
}

fn send(file: &SharedRange, topology: &Topology, peer: Rank, deadline: Time) -> Result<()> {
    let mut sent = Ok(());
    clock::poll_until(deadline, || {
        sent = file.file().and_then(|file| {
            handover::send(
                file.as_fd(),
                topology.rank,
                &topology.token.challenge(),
                &topology.token.socket_name("segment", peer),
            )
        });
        !sent.as_ref().is_err_and(net::is_transient)
    });
    sent.map_err(|cause| {
        let peer = topology.introduce(peer);
        Error::system(
            &format!("hand shared memory to {peer}, which has given up waiting, or is on another host with the same GPUWIRE_HOST_ID"),
            cause,
        )
    })
}

fn receive(
    socket: &UnixDatagram,
    topology: &Topology,
    bytes: usize,
    mpi: Option<&Mpi>,
    deadline: Time,
) -> Result<SharedRange> {
    let Some(file) =
        Mpi::poll_for(mpi, deadline, || handover::receive(socket, &topology.token.challenge()).transpose())
    else {
        let maker = maker(topology);
        return Err(Error::new(Code::Timeout, format!("no shared memory came from {}", topology.introduce(maker)))
            .blaming(maker));
    };
    file.and_then(|(_, file)| SharedRange::adopt(file, bytes))
        .map_err(|cause| Error::system("receive shared memory", cause))
}
