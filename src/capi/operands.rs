//! Turns the types, operations and pointers of collectives into their checked forms.

use super::constants::*;
use super::group::stream_of;
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::model::{Buffer, Collective, Element, Operator, Permission};
use std::ffi::c_void;

// The Fortran module's values for the same names, which a program in two languages passes on to C.
const FORTRAN_SUM: i32 = 1_000_001;
const FORTRAN_MIN: i32 = 1_000_002;
const FORTRAN_MAX: i32 = 1_000_003;

pub fn element_of(element: i32) -> Result<Element> {
    match element {
        GPUWIRE_INT32 => Ok(Element::Int32),
        GPUWIRE_INT64 => Ok(Element::Int64),
        GPUWIRE_UINT64 => Ok(Element::Uint64),
        GPUWIRE_FLOAT32 => Ok(Element::Float32),
        GPUWIRE_FLOAT64 => Ok(Element::Float64),
        other => Err(Error::argument(format!(
            "type is {other}; it must be GPUWIRE_INT32, _INT64, _UINT64, _FLOAT32 or _FLOAT64"
        ))),
    }
}

pub fn operator_of(operator: i32) -> Result<Operator> {
    match operator {
        GPUWIRE_SUM | FORTRAN_SUM => Ok(Operator::Sum),
        GPUWIRE_MIN | FORTRAN_MIN => Ok(Operator::Min),
        GPUWIRE_MAX | FORTRAN_MAX => Ok(Operator::Max),
        other => Err(Error::argument(format!("op is {other}; it must be GPUWIRE_SUM, _MIN or _MAX"))),
    }
}

fn addresses_of(input: *const c_void, output: *mut c_void) -> [u64; 2] {
    [input.expose_provenance(), output.expose_provenance()].map(|address| address as u64)
}

unsafe fn operands_of(comm: &Communicator, call: Collective, addresses: [u64; 2]) -> Result<[Buffer; 2]> {
    let [input, output] = call.layouts(addresses, comm.rank(), comm.size())?;
    let on_input = if matches!(call, Collective::Location(_)) { Permission::Write } else { Permission::Read };
    // SAFETY: the header's contract: a posted buffer stays allocated until it is done.
    Ok(unsafe { [Buffer::new(input, on_input), Buffer::new(output, Permission::Write)] })
}

pub unsafe fn in_stream_order(
    comm: &Communicator,
    call: Collective,
    input: *const c_void,
    output: *mut c_void,
    stream: *mut c_void,
) -> Result<()> {
    let addresses = addresses_of(input, output);
    // SAFETY: the header's contract.
    comm.collective(call, addresses, || unsafe { operands_of(comm, call, addresses) }, stream_of(stream))
}

pub unsafe fn on_host(comm: &Communicator, call: Collective, input: *const c_void, output: *mut c_void) -> Result<()> {
    let addresses = addresses_of(input, output);
    // SAFETY: the header's contract.
    comm.collective_on_host(call, addresses, || unsafe { operands_of(comm, call, addresses) })
}
