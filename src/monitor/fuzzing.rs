//! Feeds arbitrary bytes to the control channel's parser, and what it accepts to the code that reads it.

use super::diagnosis::{Answer, WaitForGraph};
use super::mismatch::End;
use super::stall::explain;
use crate::control::{ControlMessage, Failure, Link, Witnesses};
use crate::model::{Identity, Member, Token, Topology};
use crate::os::fork::CloseOnFork;
use socket2::Socket;
use std::os::unix::net::UnixStream;

/// Parses `bytes` as what rank 0 of 4 reads from a stranger, the token being zero. Gives the number of messages.
pub fn parse_control_bytes(bytes: &[u8]) -> usize {
    let on_host = |host| Member { identity: Identity { host, ..Identity::default() }, ..Member::default() };
    let topology = Topology::new(0, (0..4).map(on_host).collect(), Token::default());
    let (ours, _theirs) = UnixStream::pair().expect("a socket pair");
    let (mut link, mut messages) =
        (Link::accepted(CloseOnFork::open(|| Ok(Socket::from(ours))).expect("it is open")), Vec::new());
    // In pieces, as a socket may deliver them.
    let _ = bytes.chunks(7).try_for_each(|piece| link.take_in(piece, &topology, &mut messages));
    for message in &messages {
        match message {
            ControlMessage::Notice(failure) => drop(failure.report(&topology, "", None, &[])),
            ControlMessage::Description(Some(post)) => {
                let end = |rank| End { rank, post: Some(post.clone()), witnesses: Witnesses::UNKNOWN };
                drop((post.envelope.summary(), Failure::mismatch(&topology, [0, 1].map(end))))
            }
            ControlMessage::Answer(state) => {
                let mut graph = WaitForGraph::new(0, state.clone(), true);
                while let Some(rank) = graph.next_question() {
                    graph.hear(rank, Answer::State(state.clone()));
                }
                explain(&graph.verdict(true).expect("time is up"), &graph, &topology);
            }
            _ => {}
        }
    }
    messages.len()
}
