//! Rounds of the caller's allreduce. Every rank makes the same ones, whatever fails where.

use super::agreement::unpack_text;
use super::roll_call::{Claim, judge_census};
use crate::clock::Timeout;
use crate::error::{Code, Error, Result};
use crate::os::identity;
use crate::{Rank, text};

const TEXT_WORDS: usize = 256;
/// Marks the code of a rank that has only heard of a failure.
const HEARSAY: u64 = 1 << 8;

/// Sums the words over all ranks within the timeout, and gives 0.
pub type Allreduce<'a> = &'a mut dyn FnMut(&mut [u64], f64) -> i32;

/// Why a rank cannot go on.
pub struct Complaint {
    pub error: Error,
    pub is_hearsay: bool,
}

impl From<Error> for Complaint {
    fn from(error: Error) -> Complaint {
        Complaint { error, is_hearsay: false }
    }
}

pub struct Rounds<'a> {
    allreduce: Allreduce<'a>,
    claim: Claim,
    pub timeout: Timeout,
    made: u32,
    /// Its verdict is then this rank's alone.
    pub has_callback_failed: bool,
}

impl<'a> Rounds<'a> {
    pub fn new(allreduce: Allreduce<'a>, claim: Claim, timeout: Timeout) -> Rounds<'a> {
        Rounds { allreduce, claim, timeout, made: 0, has_callback_failed: false }
    }

    /// This and `size` mean something only after a good roll call.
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

    pub fn roll_call(&mut self) -> Result<()> {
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
        outcome: std::result::Result<T, Complaint>,
        count: usize,
        fill: impl FnOnce(&T, &mut [u64]),
    ) -> Result<(T, Vec<u64>)> {
        let mut words = vec![0; count + self.size()];
        match &outcome {
            Ok(value) => fill(value, &mut words[..count]),
            Err(Complaint { error, is_hearsay }) => {
                words[count + self.rank() as usize] = error.code as u64 | if *is_hearsay { HEARSAY } else { 0 };
            }
        }
        self.sum(&mut words)?;
        let faulty = at_fault(&words.split_off(count));
        match outcome {
            Ok(value) if faulty.is_empty() => Ok((value, words)),
            _ if faulty.is_empty() => Err(Error::new(Code::Callback, "the callback lost this rank's words")),
            outcome => Err(self.hear_out(&faulty, outcome.err())?),
        }
    }

    /// Has the first rank at fault tell everyone why.
    fn hear_out(&mut self, faulty: &[Rank], complaint: Option<Complaint>) -> Result<Error> {
        let mut words = [0; 2 + TEXT_WORDS];
        if let Some(Complaint { error, .. }) = complaint.filter(|_| faulty[0] == self.rank()) {
            let text =
                format!("rank {} ({}, pid {}): {}", self.rank(), identity::host_name(), std::process::id(), error.text);
            // Of several ranks that run out of time, none can be told to be the one that the rest waited for.
            let culprit = error.culprit.or((error.code != Code::Timeout || faulty.len() == 1).then_some(self.rank()));
            let head = [error.code as u64, culprit.map_or(0, |rank| u64::from(rank) + 1)];
            let told = head.into_iter().chain(text::pack(text::clipped(&text, 8 * TEXT_WORDS).as_bytes()));
            words.iter_mut().zip(told).for_each(|(word, told)| *word = told);
        }
        self.sum(&mut words)?;
        let code = Code::from_number(words[0]).unwrap_or(Code::Callback);
        let others = if faulty.len() > 1 {
            format!("\n  it also failed on {}", text::ranks(&faulty[1..]))
        } else {
            String::new()
        };
        Ok(Error { code, culprit: (words[1] as Rank).checked_sub(1), text: unpack_text(&words[2..]) + &others })
    }
}

/// The ranks that have failed, without those that only heard of it, unless there are no others.
pub fn at_fault(codes: &[u64]) -> Vec<Rank> {
    let is_all_hearsay = codes.iter().all(|&code| code == 0 || code & HEARSAY != 0);
    (0..)
        .zip(codes)
        .filter(|&(_, &code)| code != 0 && (is_all_hearsay || code & HEARSAY == 0))
        .map(|(rank, _)| rank)
        .collect()
}
