//! The calls that all ranks make together, and the shapes of their operands.

use super::exact_sum;
use super::label::CallKind;
use super::layout::Layout;
use super::reduction::{Element, Operator, Reduction};
use crate::Rank;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::fmt;

/// `bytes` is one rank's block. Each has an input and an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Collective {
    Reduction(Reduction),
    /// The root has only an input, and the others only an output.
    Broadcast {
        bytes: u64,
        root: Rank,
    },
    Allgather {
        bytes: u64,
    },
    Alltoall {
        bytes: u64,
    },
    ExactSum {
        count: u64,
        element: Element,
    },
    /// Its operands are the value and the location, which it reads and writes.
    Location(Operator),
}

impl Collective {
    /// Without what ranks may differ in.
    pub fn as_agreed(self) -> Collective {
        if let Collective::ExactSum { element, .. } = self { Collective::ExactSum { count: 0, element } } else { self }
    }

    pub fn kind(self) -> CallKind {
        match self {
            Collective::Reduction(_) | Collective::ExactSum { .. } | Collective::Location(_) => CallKind::Reduction,
            Collective::Broadcast { .. } => CallKind::Broadcast,
            Collective::Allgather { .. } => CallKind::Allgather,
            Collective::Alltoall { .. } => CallKind::Alltoall,
        }
    }

    /// An all-to-all of nothing is a barrier, and takes a barrier's steps.
    pub fn is_pairwise(self) -> bool {
        matches!(self, Collective::Alltoall { bytes: 1.. })
    }

    pub const fn words(self) -> [u64; 2] {
        match self {
            Collective::Reduction(Reduction { count, element, operator }) => {
                [count, (element as u64) << 8 | operator as u64]
            }
            Collective::Broadcast { bytes, root } => [bytes, 1 << 32 | root as u64],
            Collective::Allgather { bytes } => [bytes, 2 << 32],
            Collective::Alltoall { bytes } => [bytes, 3 << 32],
            Collective::ExactSum { count, element } => [count, 4 << 32 | element as u64],
            Collective::Location(operator) => [0, 5 << 32 | operator as u64],
        }
    }

    /// The bytes of one rank's block, as it travels.
    pub fn block_bytes(self) -> u64 {
        match self {
            Collective::Reduction(reduction) => reduction.bytes(),
            Collective::Broadcast { bytes, .. } | Collective::Allgather { bytes } | Collective::Alltoall { bytes } => {
                bytes
            }
            Collective::ExactSum { .. } => exact_sum::REDUCTION.bytes(),
            Collective::Location(_) => Element::Uint128.bytes(),
        }
    }

    /// How many blocks a rank's input and output hold.
    pub fn blocks(self, rank: Rank, size: Rank) -> [u64; 2] {
        match self {
            Collective::Broadcast { root, .. } => [rank == root, rank != root].map(u64::from),
            Collective::Allgather { .. } => [1, size.into()],
            Collective::Alltoall { .. } => [size.into(); 2],
            Collective::Reduction(_) | Collective::ExactSum { .. } | Collective::Location(_) => [1; 2],
        }
    }

    /// The same call on a piece of each block, for memory that passes through a smaller buffer. `room` is the most
    /// that the piece's input, and its output, may hold. It gives how much of each block lies before the piece too.
    pub fn pieces(self, size: Rank, room: u64) -> impl ExactSizeIterator<Item = (u64, Collective)> {
        let blocks = if matches!(self, Collective::Allgather { .. } | Collective::Alltoall { .. }) { size } else { 1 };
        let most = 1 << (room / u64::from(blocks)).max(1).ilog2();
        (0..self.block_bytes().div_ceil(most).max(1) as usize).map(move |index| {
            let skip = index as u64 * most;
            let bytes = (self.block_bytes() - skip).min(most);
            let piece = match self {
                Collective::Reduction(whole) => {
                    Collective::Reduction(Reduction { count: bytes / whole.element.bytes(), ..whole })
                }
                Collective::Broadcast { root, .. } => Collective::Broadcast { bytes, root },
                Collective::Allgather { .. } => Collective::Allgather { bytes },
                Collective::Alltoall { .. } => Collective::Alltoall { bytes },
                Collective::ExactSum { .. } | Collective::Location(_) => unreachable!("these travel as reductions"),
            };
            (skip, piece)
        })
    }

    /// As the header has them.
    pub fn operand_names(self) -> [&'static str; 2] {
        match self {
            Collective::Broadcast { .. } => ["`data`"; 2],
            Collective::ExactSum { .. } => ["`in`", "`sum`"],
            Collective::Location(_) => ["`value`", "`location`"],
            Collective::Reduction(_) | Collective::Allgather { .. } | Collective::Alltoall { .. } => ["`in`", "`out`"],
        }
    }

    /// Checks the addresses that a caller passed, and gives the layouts of input and output.
    pub fn layouts(self, addresses @ [input, output]: [u64; 2], rank: Rank, size: Rank) -> Result<[Layout; 2]> {
        let names @ [input_name, output_name] = self.operand_names();
        let counts_and_widths = match self {
            Collective::Reduction(Reduction { count, element, .. }) => [(count, element.bytes()); 2],
            Collective::ExactSum { count, element } => {
                exact_sum::check_limits(count, size)?;
                [(count, element.bytes()), (1, 8)]
            }
            Collective::Location(_) => [(1, 8); 2],
            _ => self.blocks(rank, size).map(|blocks| (blocks.saturating_mul(self.block_bytes()), 1)),
        };
        let check = |at: usize| {
            let (count, width) = counts_and_widths[at];
            Layout::array(names[at], addresses[at], count, width, width)
        };
        let layouts = [check(0)?, check(1)?];
        let [a, b] = layouts.each_ref().map(Layout::span);
        let rule = match self {
            _ if a.end <= b.start || b.end <= a.start => return Ok(layouts),
            Collective::Reduction(_) if input == output => return Ok(layouts),
            Collective::Allgather { bytes } if input == output + u64::from(rank) * bytes => return Ok(layouts),
            Collective::Reduction(_) => "they must be equal or apart",
            Collective::Allgather { .. } => "`in` must be this rank's own part of `out`, or apart from it",
            _ => "they must be apart",
        };
        Err(Error::argument(format!("{input_name} and {output_name} overlap: {rule}")))
    }

    /// The C function, such as "gpuwire_allreduce_host".
    pub fn function(self, is_host_form: bool) -> String {
        let name = match self {
            Collective::Reduction(_) => "allreduce",
            Collective::Broadcast { .. } => "broadcast",
            Collective::Allgather { .. } => "allgather",
            Collective::Alltoall { .. } => "alltoall",
            Collective::ExactSum { .. } => "sum_exact",
            Collective::Location(_) => "allreduce_location",
        };
        format!("gpuwire_{name}{}", if is_host_form { "_host" } else { "" })
    }

    /// The function, with the arguments that ranks must agree on.
    pub fn as_called(self, is_host_form: bool) -> String {
        let arguments = match self {
            Collective::Reduction(Reduction { count, element, operator }) => {
                format!("count {count}, {element}, {operator}")
            }
            Collective::Broadcast { bytes, root } => format!("{bytes} bytes, root {root}"),
            Collective::Allgather { bytes } | Collective::Alltoall { bytes } => format!("{bytes} bytes"),
            Collective::ExactSum { element, .. } => element.to_string(),
            Collective::Location(operator) => operator.to_string(),
        };
        format!("{} with {arguments}", self.function(is_host_form))
    }
}

/// What follows the call's label in a report, such as "a GPUWIRE_SUM of 3 GPUWIRE_INT32".
impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Collective::Reduction(Reduction { count, element, operator }) => {
                write!(f, "a {operator} of {count} {element}")
            }
            Collective::Broadcast { bytes, root } => write!(f, "of {bytes} bytes from rank {root}"),
            Collective::Allgather { bytes } => write!(f, "of {bytes} bytes from each rank"),
            Collective::Alltoall { bytes } => write!(f, "of {bytes} bytes for each rank"),
            Collective::ExactSum { element, .. } => write!(f, "an exact sum of {element}"),
            Collective::Location(operator) => write!(f, "the location of a {operator}"),
        }
    }
}
