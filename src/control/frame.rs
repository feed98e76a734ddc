//! The wire format: a greeting of fixed length, then frames of a 32-bit length and a postcard body.

use super::message::ControlMessage;
use crate::Rank;

pub const MAX_FRAME_BYTES: usize = 16 << 20;
pub const GREETING_BYTES: usize = 24;

/// Starts a link from each end, and every datagram. Nothing else is parsed until it has been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Greeting {
    pub secret: [u8; 16],
    pub from: Rank,
    pub to: Rank,
}

impl Greeting {
    pub fn encode(&self) -> Vec<u8> {
        [&self.secret[..], &self.from.to_le_bytes(), &self.to.to_le_bytes()].concat()
    }

    /// The sender, if it holds `secret` and is for rank `own`. It takes the same time whichever byte of the secret differs.
    pub fn sender(bytes: &[u8; GREETING_BYTES], secret: [u8; 16], own: Rank, size: Rank) -> Result<Rank, Garbage> {
        let [from, to] = [16, 20].map(|at| u32::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte])));
        let difference = bytes.iter().zip(secret).fold(0, |bits, (sent, known)| bits | (sent ^ known));
        if difference == 0 && to == own && from != own && from < size { Ok(from) } else { Err(Garbage) }
    }
}

#[derive(Debug, PartialEq)]
pub struct Garbage;

/// Empty if the message is too large.
pub fn encode(message: &ControlMessage) -> Vec<u8> {
    let body = postcard::to_stdvec(message).ok().filter(|body| body.len() <= MAX_FRAME_BYTES);
    body.map_or_else(Vec::new, |body| [&(body.len() as u32).to_le_bytes()[..], &body].concat())
}

/// Moves each whole frame from the front of `inbox` to `messages`.
pub fn decode(inbox: &mut Vec<u8>, size: Rank, messages: &mut Vec<ControlMessage>) -> Result<(), Garbage> {
    let mut unread = &inbox[..];
    while let Some((length, rest)) = unread.split_first_chunk() {
        let length = u32::from_le_bytes(*length) as usize;
        if length > MAX_FRAME_BYTES {
            return Err(Garbage);
        }
        let Some((body, rest)) = rest.split_at_checked(length) else { break };
        match postcard::take_from_bytes::<ControlMessage>(body) {
            Ok((message, [])) if message.names_only_ranks_below(size) => messages.push(message),
            _ => return Err(Garbage),
        }
        unread = rest;
    }
    inbox.drain(..inbox.len() - unread.len());
    Ok(())
}
