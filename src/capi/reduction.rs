//! Reductions and the barrier.

use super::constants::*;
use super::group::stream_of;
use super::guard::{communicator, guard};
use super::handles::gpuwire_comm;
use crate::error::{Error, Result};
use crate::model::{Buffer, Element, Operator, Reduction};
use std::ffi::c_void;

// The Fortran module's values for the same names, which a program in two languages passes on to C.
const FORTRAN_SUM: i32 = 1_000_001;
const FORTRAN_MIN: i32 = 1_000_002;
const FORTRAN_MAX: i32 = 1_000_003;

fn reduction_of(count: usize, element: i32, operator: i32) -> Result<Reduction> {
    let element = match element {
        GPUWIRE_INT32 => Element::Int32,
        GPUWIRE_INT64 => Element::Int64,
        GPUWIRE_UINT64 => Element::Uint64,
        GPUWIRE_FLOAT32 => Element::Float32,
        GPUWIRE_FLOAT64 => Element::Float64,
        other => {
            return Err(Error::argument(format!(
                "type is {other}; it must be GPUWIRE_INT32, _INT64, _UINT64, _FLOAT32 or _FLOAT64"
            )));
        }
    };
    let operator = match operator {
        GPUWIRE_SUM | FORTRAN_SUM => Operator::Sum,
        GPUWIRE_MIN | FORTRAN_MIN => Operator::Min,
        GPUWIRE_MAX | FORTRAN_MAX => Operator::Max,
        other => return Err(Error::argument(format!("op is {other}; it must be GPUWIRE_SUM, _MIN or _MAX"))),
    };
    Ok(Reduction { count: count as u64, element, operator })
}

fn addresses(input: *const c_void, output: *mut c_void) -> [u64; 2] {
    [input.expose_provenance(), output.expose_provenance()].map(|address| address as u64)
}

unsafe fn operands_of(reduction: Reduction, input: *const c_void, output: *mut c_void) -> Result<[Buffer; 2]> {
    let [input, output] = addresses(input, output);
    let [input, output] = reduction.layouts(input, output)?;
    // SAFETY: the header's contract: a posted buffer stays allocated until it is done.
    Ok(unsafe { [Buffer::new(input, false), Buffer::new(output, true)] })
}

/// Reduces `count` elements of the transport's memory over all ranks, in stream order. Collective.
///
/// `gpuwire_wait_stream` completes it. `in` may equal `out`. Every rank gets bitwise the same result. It is the
/// same run after run too, except for a floating-point sum of more than 4 KiB, or of more than 1 MiB from all ranks
/// together: over NCCL, or if the ranks are placed on other hosts. Integer sums wrap.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_allreduce(
    comm: *mut gpuwire_comm,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: i32,
    op: i32,
    stream: *mut c_void,
) -> gpuwire_status {
    guard("gpuwire_allreduce", || {
        // SAFETY: the header's contract.
        unsafe {
            let (comm, reduction) = (communicator(comm)?, reduction_of(count, r#type, op)?);
            comm.allreduce(reduction, addresses(r#in, out), || operands_of(reduction, r#in, out), stream_of(stream))
        }
    })
}

/// Like `gpuwire_allreduce`, for host memory on any transport. It returns when it and all earlier posts are done.
///
/// If the communicator fails or has failed, it fills a floating-point `out` with NaN. So does `GPUWIRE_ERR_BUSY`,
/// unless `out` is `in`.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_allreduce_host(
    comm: *mut gpuwire_comm,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: i32,
    op: i32,
) -> gpuwire_status {
    guard("gpuwire_allreduce_host", || {
        // SAFETY: the header's contract.
        unsafe {
            let (comm, reduction) = (communicator(comm)?, reduction_of(count, r#type, op)?);
            comm.allreduce_host(reduction, addresses(r#in, out), || operands_of(reduction, r#in, out))
        }
    })
}

/// Returns when every rank has called it and finished its earlier posts. Collective.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_barrier(comm: *mut gpuwire_comm) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_barrier", || unsafe { communicator(comm) }?.barrier())
}
