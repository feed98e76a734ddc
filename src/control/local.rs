//! Messages between the ranks of a host. One datagram socket serves all peers, however many there are.

use super::frame::{self, GREETING_BYTES, Greeting};
use super::message::ControlMessage;
use crate::Rank;
use crate::error::{Error, Result};
use crate::model::Topology;
use crate::os::fork::CloseOnFork;
use crate::os::net;
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;

/// Longer frames go in several datagrams, which the kernel keeps in order.
const MAX_PAYLOAD_BYTES: usize = 16 << 10;
/// So that a flood cannot keep the monitor thread from its other work.
const MAX_DATAGRAMS_AT_ONCE: usize = 1024;

pub struct LocalSocket {
    socket: CloseOnFork<UnixDatagram>,
    inboxes: HashMap<Rank, Vec<u8>>,
    /// Bytes for peers whose sockets are full.
    outboxes: HashMap<Rank, Vec<u8>>,
}

impl LocalSocket {
    pub fn open(topology: &Topology) -> Result<LocalSocket> {
        let socket = net::local_datagram_socket(&topology.token.socket_name("control", topology.rank))
            .map_err(|cause| Error::system("open the control channel's socket", cause))?;
        Ok(LocalSocket { socket, inboxes: HashMap::new(), outboxes: HashMap::new() })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn send_to(socket: &UnixDatagram, topology: &Topology, peer: Rank, datagram: &[u8]) -> io::Result<usize> {
        socket.send_to_addr(datagram, &net::local_address(&topology.token.socket_name("control", peer))?)
    }

    /// Wakes the peer's monitor thread. A peer whose socket is full has been woken already.
    pub fn wake(&self, topology: &Topology, peer: Rank) {
        let _ = LocalSocket::send_to(&self.socket, topology, peer, &[0]);
    }

    /// It goes out with the next `flush`.
    pub fn queue(&mut self, peer: Rank, message: &ControlMessage) {
        self.outboxes.entry(peer).or_default().extend(frame::encode(message));
    }

    /// Says whether anything is left.
    pub fn flush(&mut self, topology: &Topology) -> bool {
        self.outboxes.retain(|&peer, outbox| {
            let greeting = Greeting { secret: topology.token.challenge(), from: topology.rank, to: peer }.encode();
            while !outbox.is_empty() {
                let payload = &outbox[..outbox.len().min(MAX_PAYLOAD_BYTES)];
                match LocalSocket::send_to(&self.socket, topology, peer, &[&greeting, payload].concat()) {
                    Ok(_) => drop(outbox.drain(..payload.len())),
                    // The control block tells what has become of a peer that is gone.
                    Err(error) => return net::is_transient(&error),
                }
            }
            false
        });
        !self.outboxes.is_empty()
    }

    pub fn receive(&mut self, topology: &Topology) -> Vec<(Rank, ControlMessage)> {
        let (mut received, mut buffer) = (Vec::new(), [0; GREETING_BYTES + MAX_PAYLOAD_BYTES]);
        for _ in 0..MAX_DATAGRAMS_AT_ONCE {
            let Ok(length) = self.socket.recv(&mut buffer) else { break };
            let Some((greeting, payload)) = buffer[..length].split_first_chunk() else { continue };
            let sender = Greeting::sender(greeting, topology.token.challenge(), topology.rank, topology.size());
            let Some(peer) = sender.ok().filter(|&peer| topology.is_local(peer)) else { continue };
            let (inbox, mut messages) = (self.inboxes.entry(peer).or_default(), Vec::new());
            inbox.extend_from_slice(payload);
            if frame::decode(inbox, topology.size(), &mut messages).is_err() || inbox.is_empty() {
                self.inboxes.remove(&peer);
            }
            received.extend(messages.into_iter().map(|message| (peer, message)));
        }
        received
    }
}
