//! The control channel's framing: a greeting of fixed length, then frames of a 32-bit length and a postcard body.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub const MAX_FRAME_BYTES: usize = 16 << 20;
pub const GREETING_BYTES: usize = 28;

/// The first bytes that each end sends. Nothing else is parsed until they have been checked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Greeting {
    pub secret: [u8; 16],
    pub from: u32,
    pub to: u32,
    /// A link for one question, whose closing means nothing.
    pub is_passing: bool,
}

impl Greeting {
    pub fn encode(&self) -> Vec<u8> {
        let numbers = [self.from, self.to, self.is_passing.into()].map(u32::to_le_bytes);
        [&self.secret[..], numbers.as_flattened()].concat()
    }

    /// `None` unless it holds `secret`. The comparison takes the same time whichever byte differs.
    pub fn decode(bytes: &[u8; GREETING_BYTES], secret: [u8; 16]) -> Option<Greeting> {
        let number = |at: usize| u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        let difference = bytes.iter().zip(secret).fold(0, |bits, (sent, known)| bits | (sent ^ known));
        (difference == 0).then(|| Greeting { secret, from: number(16), to: number(20), is_passing: number(24) != 0 })
    }
}

#[derive(Debug, PartialEq)]
pub struct Garbage;

/// `None` if it is too large.
pub fn encode(message: &impl Serialize) -> Option<Vec<u8>> {
    let body = postcard::to_stdvec(message).ok().filter(|body| body.len() <= MAX_FRAME_BYTES)?;
    Some([&(body.len() as u32).to_le_bytes()[..], &body].concat())
}

/// Takes one message off the front of `bytes`, if all of it has come.
pub fn decode<T: DeserializeOwned>(bytes: &mut &[u8]) -> Result<Option<T>, Garbage> {
    let Some((length, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let length = u32::from_le_bytes(*length) as usize;
    if length > MAX_FRAME_BYTES {
        return Err(Garbage);
    }
    let Some((body, rest)) = rest.split_at_checked(length) else { return Ok(None) };
    *bytes = rest;
    match postcard::take_from_bytes(body) {
        Ok((message, [])) => Ok(Some(message)),
        _ => Err(Garbage),
    }
}
