//! Rounds of the caller's allreduce. Every rank makes the same ones, whatever fails where.

use super::handshake::{Claim, judge_census};
use crate::clock::Timeout;
use crate::error::{Code, Error, Result};
use crate::os::identity;
use crate::{Rank, text};
use serde::Serialize;
use serde::de::DeserializeOwned;

const TEXT_BYTES: usize = 2048;
/// Marks the code of a rank that cannot link to another, which may only be waiting for a third.
const UNLINKED: u64 = 1 << 8;
/// Marks the code of a rank that has only heard of a failure.
const SECONDARY: u64 = 2 << 8;

/// Writes a value into words that every other rank leaves zero, so that the sum carries it to all.
pub fn encode(value: &impl Serialize, words: &mut [u64]) {
    let bytes = postcard::to_stdvec(value).expect("plain data");
    assert!(bytes.len() <= size_of_val(words), "a value of {} bytes does not fit its words", bytes.len());
    words.iter_mut().zip(text::pack(&bytes)).for_each(|(word, packed)| *word = packed);
}

pub fn decode<T: DeserializeOwned>(words: &[u64]) -> Result<T> {
    let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    postcard::from_bytes(&bytes)
        .map_err(|_| Error::new(Code::Callback, "the callback's sums are not what the ranks put in"))
}

/// Sums the words over all ranks within the timeout, and gives 0.
pub type Allreduce<'a> = &'a mut dyn FnMut(&mut [u64], f64) -> i32;

/// Why a rank cannot go on.
pub struct StepError {
    pub error: Error,
    /// It has only heard of another rank's failure, or has waited in vain for all.
    pub is_secondary: bool,
}

impl From<Error> for StepError {
    fn from(error: Error) -> StepError {
        StepError { error, is_secondary: false }
    }
}

pub struct Rounds<'a> {
    allreduce: Allreduce<'a>,
    claim: Claim,
    pub timeout: Timeout,
    made: u32,
    /// Its verdict is then this rank's alone.
    pub has_callback_failed: bool,
    /// The handshake has shown that the ranks are numbered from 0 up.
    pub are_ranks_sound: bool,
}

impl<'a> Rounds<'a> {
    pub fn new(allreduce: Allreduce<'a>, claim: Claim, timeout: Timeout) -> Rounds<'a> {
        Rounds { allreduce, claim, timeout, made: 0, has_callback_failed: false, are_ranks_sound: false }
    }

    /// This and `size` mean something only after a good handshake.
    pub fn rank(&self) -> Rank {
        self.claim.rank as Rank
    }

    pub fn size(&self) -> usize {
        self.claim.size as usize
    }

    fn sum(&mut self, words: &mut [u64]) -> Result<()> {
        let status = (self.allreduce)(words, self.timeout.seconds());
        self.made += 1;
        if status == 0 {
            return Ok(());
        }
        self.has_callback_failed = true;
        let (rank, round, timeout) = (self.claim.rank, self.made - 1, self.timeout);
        Err(Error::new(
            Code::Callback,
            format!(
                "the allreduce callback returned {status} on rank {rank} in round {round}: it failed, or another rank \
                 did not take part within {timeout}"
            ),
        ))
    }

    pub fn handshake(&mut self) -> Result<()> {
        let mut words = self.claim.words();
        self.sum(&mut words)?;
        let Some(callers) = self.claim.judge(&words)? else { return Ok(()) };
        let mut census = self.claim.census(callers);
        self.sum(&mut census)?;
        Err(judge_census(&census))
    }

    /// Agrees whether every rank has succeeded, and if so sums the `count` words that `fill` gives on each.
    pub fn agree<T>(
        &mut self,
        outcome: std::result::Result<T, StepError>,
        count: usize,
        fill: impl FnOnce(&T, &mut [u64]),
    ) -> Result<(T, Vec<u64>)> {
        let mut words = vec![0; count + self.size()];
        match &outcome {
            Ok(value) => fill(value, &mut words[..count]),
            Err(StepError { error, is_secondary }) => {
                let mark = match error.code {
                    _ if *is_secondary => SECONDARY,
                    Code::System if error.culprit.is_some() => UNLINKED,
                    _ => 0,
                };
                words[count + self.rank() as usize] = error.code as u64 | mark;
            }
        }
        self.sum(&mut words)?;
        let faulty = at_fault(&words.split_off(count));
        match outcome {
            Ok(value) if faulty.is_empty() => Ok((value, words)),
            _ if faulty.is_empty() => Err(Error::new(Code::Callback, "the callback lost this rank's words")),
            outcome => Err(self.share_error(&faulty, outcome.err())?),
        }
    }

    /// Has the first rank at fault tell everyone why.
    fn share_error(&mut self, faulty: &[Rank], own_error: Option<StepError>) -> Result<Error> {
        let mut words = [0; 2 + TEXT_BYTES / 8];
        if let Some(StepError { error, is_secondary }) = own_error.filter(|_| faulty[0] == self.rank()) {
            let text =
                format!("rank {} ({}, pid {}): {}", self.rank(), identity::host_name(), std::process::id(), error.text);
            // Of several ranks that run out of time, none can be told to be the one that the rest waited for.
            let culprit = error
                .culprit
                .or((!is_secondary && (error.code != Code::Timeout || faulty.len() == 1)).then_some(self.rank()));
            encode(&Error { culprit, ..Error::new(error.code, text::clipped(&text, TEXT_BYTES)) }, &mut words);
        }
        self.sum(&mut words)?;
        let error: Error = decode(&words)?;
        let others = if faulty.len() > 1 {
            format!("\n  it also failed on {}", text::ranks(&faulty[1..]))
        } else {
            String::new()
        };
        Ok(Error { text: error.text + &others, ..error })
    }
}

/// Of the ranks that have failed, those that are nearest to the cause.
pub fn at_fault(codes: &[u64]) -> Vec<Rank> {
    let mark = |code: u64| (code != 0).then_some(code & (UNLINKED | SECONDARY));
    let least = codes.iter().filter_map(|&code| mark(code)).min();
    (0..).zip(codes).filter(|&(_, &code)| code != 0 && mark(code) == least).map(|(rank, _)| rank).collect()
}
