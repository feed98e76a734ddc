//! Reductions and the barrier.

use super::constants::gpuwire_status;
use super::guard::{communicator, guard};
use super::handles::gpuwire_comm;
use super::operands::{element_of, in_stream_order, on_host, operator_of};
use crate::error::{Error, Result};
use crate::model::{Collective, Element, Operator, Reduction};
use std::ffi::c_void;

fn reduction_of(count: usize, element: i32, operator: i32) -> Result<Collective> {
    Ok(Collective::Reduction(Reduction {
        count: count as u64,
        element: element_of(element)?,
        operator: operator_of(operator)?,
    }))
}

fn exact_sum_of(count: usize, element: i32) -> Result<Collective> {
    match element_of(element) {
        Ok(element @ (Element::Float32 | Element::Float64)) => {
            Ok(Collective::ExactSum { count: count as u64, element })
        }
        _ => Err(Error::argument(format!("type is {element}; it must be GPUWIRE_FLOAT32 or _FLOAT64"))),
    }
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
    // SAFETY: the header's contract.
    guard("gpuwire_allreduce", || unsafe {
        in_stream_order(communicator(comm)?, reduction_of(count, r#type, op)?, r#in, out, stream)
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
    // SAFETY: the header's contract.
    guard("gpuwire_allreduce_host", || unsafe {
        on_host(communicator(comm)?, reduction_of(count, r#type, op)?, r#in, out)
    })
}

/// As MPI_MINLOC and MPI_MAXLOC: replaces `*value` and `*location` with those of the rank that has the least or the
/// greatest value. Collective.
///
/// `op` is `GPUWIRE_MIN` or `GPUWIRE_MAX`. A tie goes to the lowest location, and -0 ties with +0. A NaN wins. It
/// returns when it and all earlier posts are done. If the communicator fails or has failed, `*value` becomes NaN.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_allreduce_location_host(
    comm: *mut gpuwire_comm,
    value: *mut f64,
    location: *mut i64,
    op: i32,
) -> gpuwire_status {
    guard("gpuwire_allreduce_location_host", || {
        let operator = operator_of(op).ok().filter(|&operator| operator != Operator::Sum);
        let operator = operator.ok_or_else(|| Error::argument(format!("op is {op}; it must be GPUWIRE_MIN or _MAX")));
        // SAFETY: the header's contract.
        unsafe { on_host(communicator(comm)?, Collective::Location(operator?), value.cast(), location.cast()) }
    })
}

/// Sums every element of every rank exactly, and rounds once to the nearest double, in stream order. Collective.
///
/// So the bits depend neither on how the elements are shared out nor on the transport. `in` and `sum` are in the
/// transport's memory. `type` is `GPUWIRE_FLOAT32` or `GPUWIRE_FLOAT64`. `count` may differ by rank, up to 2^40.
/// Infinities, NaN and the sign of zero follow IEEE 754, and only the final sum can overflow. `gpuwire_wait_stream`
/// completes it.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_sum_exact(
    comm: *mut gpuwire_comm,
    r#in: *const c_void,
    count: usize,
    r#type: i32,
    sum: *mut f64,
    stream: *mut c_void,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_sum_exact", || unsafe {
        in_stream_order(communicator(comm)?, exact_sum_of(count, r#type)?, r#in, sum.cast(), stream)
    })
}

/// Like `gpuwire_sum_exact`, for host memory on any transport. It returns when it and all earlier posts are done, and
/// its timeout starts once this rank has added its own elements. After a failure or `GPUWIRE_ERR_BUSY`, `*sum` is NaN.
///
/// cbindgen:prefix=GPUWIRE_MUST_USE
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwire_sum_exact_host(
    comm: *mut gpuwire_comm,
    r#in: *const c_void,
    count: usize,
    r#type: i32,
    sum: *mut f64,
) -> gpuwire_status {
    // SAFETY: the header's contract.
    guard("gpuwire_sum_exact_host", || unsafe {
        on_host(communicator(comm)?, exact_sum_of(count, r#type)?, r#in, sum.cast())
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
