//! The first round of create, which finds a wrong callback, wrong rank numbers or another version of gpuwire.
//!
//! Its layout, and that of the census that follows a bad one, are fixed for ever: different versions must be
//! able to tell each other so.

use super::agreement::dissenters;
use crate::error::{Code, Error, Result};
use crate::hash::mix;
use crate::{Rank, text};

/// Changes whenever the later rounds, the shared memory or the control channel do.
const PROTOCOL: u16 = 4;
pub const MAX_RANKS: u64 = 1 << 22;

/// Its sum wraps and needs all 64 bits, so a callback that adds doubles or ints, or takes a maximum, spoils it.
const CHECK: u64 = 0xd1b5_4a32_d192_ed03;

const CALLERS: usize = 0;
const CHECKS: usize = 1;
const PROTOCOLS: usize = 2;
const SIZES: usize = 3;
const RANKS: usize = 4;

/// What a caller says of itself.
#[derive(Clone, Copy)]
pub struct Claim {
    pub rank: i32,
    pub size: i32,
    pub protocol: u16,
}

impl Claim {
    pub fn new(rank: i32, size: i32) -> Claim {
        Claim { rank, size, protocol: PROTOCOL }
    }

    pub fn words(&self) -> [u64; 8] {
        [1, CHECK, mix(self.protocol.into()), mix(self.size as u64), mix(self.rank as u64), 0, 0, 0]
    }

    /// `None` if all is well. Otherwise how many callers there are, for a census to find who is wrong.
    pub fn judge(&self, sums: &[u64; 8]) -> Result<Option<usize>> {
        let callers = sums[CALLERS];
        let all_say = |word: usize| sums[word] == self.words()[word].wrapping_mul(callers);
        let wrong_callback = |text: String| Err(Error::new(Code::Callback, text));
        if callers == 0 || callers > i32::MAX as u64 || !all_say(CHECKS) {
            return wrong_callback(
                "the callback does not give the wrapping sum of 64-bit words over all ranks, in place".into(),
            );
        }
        if all_say(SIZES) && self.size < 1 {
            return Err(Error::argument(format!("size is {}; it must be at least 1", self.size)));
        }
        if all_say(SIZES) && self.size as u64 != callers {
            let (size, summed) = (self.size, text::counted(callers as usize, "rank"));
            return wrong_callback(format!(
                "size is {size}, but the callback summed over {summed}: it must sum, over the same communicator"
            ));
        }
        if callers > MAX_RANKS {
            return Err(Error::unsupported(format!("a communicator holds at most {MAX_RANKS} ranks")));
        }
        let every_rank_once = sums[RANKS] == (0..callers).map(mix).fold(0, u64::wrapping_add);
        Ok((!(every_rank_once && all_say(SIZES) && all_say(PROTOCOLS))).then_some(callers as usize))
    }

    /// A word for each rank: how many claim it, how many of those have the size wrong, and their protocol.
    pub fn census(&self, callers: usize) -> Vec<u64> {
        let mut words = vec![0; callers];
        if let Some(word) = usize::try_from(self.rank).ok().and_then(|rank| words.get_mut(rank)) {
            *word = 1 | u64::from(self.size as usize != callers) << 24 | u64::from(self.protocol) << 48;
        }
        words
    }
}

pub fn judge_census(words: &[u64]) -> Error {
    let field = |word: u64, shift: u32| word >> shift & 0xff_ffff;
    let ranks_where = |test: &dyn Fn(u64) -> bool| {
        Vec::from_iter((0..).zip(words).filter(|&(_, &word)| test(word)).map(|(rank, _): (Rank, _)| rank))
    };
    let (missing, repeated) = (ranks_where(&|word| word == 0), ranks_where(&|word| field(word, 0) > 1));
    let (size, wrong_size) = (words.len(), ranks_where(&|word| field(word, 24) > 0));
    if let Some(&first) = missing.first() {
        let instead = match repeated.is_empty() {
            true => format!("a caller passed a rank outside 0 to {}", size - 1),
            false => format!("several callers passed {}", text::ranks(&repeated)),
        };
        return Error::argument(format!("wrong rank numbers: nobody passed {}, and {instead}", text::ranks(&missing)))
            .blaming(first);
    }
    if let Some(&first) = wrong_size.first() {
        let text = format!("{} passed a wrong size: the callback sums over {size} ranks", text::ranks(&wrong_size));
        return Error::argument(text).blaming(first);
    }
    match dissenters(&Vec::from_iter(words.iter().map(|word| word >> 48))) {
        Some((usual, others)) => Error::unsupported(format!(
            "the ranks run different versions of gpuwire: most speak protocol {usual}, but not {}; use one libgpuwire.so",
            text::ranks(&others)
        ))
        .blaming(others[0]),
        None => Error::new(Code::Callback, "the callback's sums contradict each other"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks that every caller reaches the same verdict, and gives it.
    fn verdict(claims: &[Claim], add: fn(u64, u64) -> u64) -> Result<()> {
        let sums = claims.iter().map(Claim::words).reduce(|a, b| std::array::from_fn(|at| add(a[at], b[at]))).unwrap();
        let verdicts: Vec<_> = claims.iter().map(|claim| claim.judge(&sums)).collect();
        assert!(verdicts.iter().all(|verdict| *verdict == verdicts[0]), "{verdicts:?}");
        let Some(callers) = verdicts[0].clone()? else { return Ok(()) };
        let census = claims
            .iter()
            .map(|claim| claim.census(callers))
            .reduce(|a, b| a.iter().zip(b).map(|(a, b)| add(*a, b)).collect());
        Err(judge_census(&census.unwrap()))
    }

    fn four(change: impl Fn(&mut Claim)) -> Vec<Claim> {
        let mut claims: Vec<_> = (0..4).map(|rank| Claim::new(rank, 4)).collect();
        change(&mut claims[2]);
        claims
    }

    #[test]
    fn the_rank_that_claims_something_wrong_is_named() {
        assert_eq!(verdict(&four(|_| {}), u64::wrapping_add), Ok(()));
        type Change = fn(&mut Claim);
        let changes: [(Change, &str); 6] = [
            (|claim| claim.rank = 1, "several callers passed rank 1"),
            (|claim| claim.rank = 4, "outside 0 to 3"),
            (|claim| claim.rank = -1, "outside 0 to 3"),
            (|claim| claim.size = 5, "wrong size"),
            (|claim| claim.size = 0, "wrong size"),
            (|claim| claim.protocol += 1, "different versions"),
        ];
        for (change, words) in changes {
            let error = verdict(&four(change), u64::wrapping_add).unwrap_err();
            assert!(error.culprit == Some(2) && error.text.contains(words), "{error:?}");
        }
    }

    #[test]
    fn a_wrong_callback_is_found() {
        let wrong: [fn(u64, u64) -> u64; 5] = [
            u64::max,
            |a, b| a ^ b,
            u64::saturating_add,
            |a, b| (f64::from_bits(a) + f64::from_bits(b)).to_bits(),
            |a, b| ((a >> 32) + (b >> 32)) << 32 | u64::from((a as u32).wrapping_add(b as u32)),
        ];
        for add in wrong {
            assert_eq!(verdict(&four(|_| {}), add).unwrap_err().code, Code::Callback);
        }
    }
}
