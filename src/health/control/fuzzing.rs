//! Feeds arbitrary bytes to the control channel's parser, and what it accepts to the code that reads it.

use super::link::Link;
use super::message::Message;
use crate::group::Manifest;
use crate::health::diagnosis::{Answer, Walk};
use crate::health::failure::explain;
use crate::health::{Member, Roster, Token};
use socket2::Socket;
use std::os::unix::net::UnixStream;

/// Parses `bytes` as what rank 0 of 4 reads from a stranger, the token being zero. Gives the number of messages.
pub fn parse_control_bytes(bytes: &[u8]) -> usize {
    let roster = Roster::new(0, vec![Member::default(); 4], Token::default());
    let (ours, _theirs) = UnixStream::pair().expect("a socket pair");
    let (mut link, mut messages) = (Link::accepted(Socket::from(ours)), Vec::new());
    // In pieces, as a socket may deliver them.
    let _ = bytes.chunks(7).try_for_each(|piece| link.take_in(piece, &roster, &mut messages));
    for message in &messages {
        match message {
            Message::Notice(failure) => drop(failure.report(&roster, None, &[])),
            Message::Description(Some(manifest)) => {
                drop((manifest.summary(), Manifest::difference((0, manifest), (1, manifest))))
            }
            Message::Answer(standing) => {
                let mut walk = Walk::new(0, standing.clone(), true);
                while let Some(rank) = walk.next_question() {
                    walk.hear(rank, Answer::Standing(standing.clone()));
                }
                explain(&walk.verdict(true).expect("time is up"), &roster);
            }
            _ => {}
        }
    }
    messages.len()
}
