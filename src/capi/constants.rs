//! The ABI's numbers, and their names.

use crate::model::Transport;
use std::ffi::{CStr, c_char};

pub const GPUWIRE_VERSION_MAJOR: i32 = 1;
pub const GPUWIRE_VERSION_MINOR: i32 = 1;
pub const GPUWIRE_VERSION_PATCH: i32 = 0;

/// `GPUWIRE_OK` or a `GPUWIRE_ERR_` number. ARGUMENT, UNSUPPORTED and BUSY leave the communicator usable;
/// `gpuwire_check` tells, for any status.
pub type gpuwire_status = i32;

pub const GPUWIRE_OK: gpuwire_status = 0;
/// The call was refused, and changed nothing.
pub const GPUWIRE_ERR_ARGUMENT: gpuwire_status = 1;
/// The machine, its libraries or the placement of the ranks do not allow it.
pub const GPUWIRE_ERR_UNSUPPORTED: gpuwire_status = 2;
/// A rank waited too long for a peer.
pub const GPUWIRE_ERR_TIMEOUT: gpuwire_status = 3;
/// This rank called `gpuwire_abort`.
pub const GPUWIRE_ERR_ABORTED: gpuwire_status = 4;
/// Another rank died, aborted, failed or has left.
pub const GPUWIRE_ERR_PEER: gpuwire_status = 5;
/// Two ranks disagree on what is being exchanged.
pub const GPUWIRE_ERR_MISMATCH: gpuwire_status = 6;
/// The allreduce callback failed, timed out, or does not sum.
pub const GPUWIRE_ERR_CALLBACK: gpuwire_status = 7;
pub const GPUWIRE_ERR_CUDA: gpuwire_status = 8;
pub const GPUWIRE_ERR_NCCL: gpuwire_status = 9;
pub const GPUWIRE_ERR_SYSTEM: gpuwire_status = 10;
/// A bug in gpuwire.
pub const GPUWIRE_ERR_INTERNAL: gpuwire_status = 11;
/// Time ran out on this rank's own GPU work, or on its planning of a very large group, not on a peer: call again.
pub const GPUWIRE_ERR_BUSY: gpuwire_status = 12;

/// HOST if no rank has selected a GPU, NCCL if each has its own, IPC if ranks on one host share one. Where none
/// of those can start, it is MPI.
pub const GPUWIRE_TRANSPORT_AUTO: i32 = 0;
/// Device memory, a GPU for each rank, any number of hosts. Within a host, what is small goes by gpuwire's own kernels.
pub const GPUWIRE_TRANSPORT_NCCL: i32 = 1;
/// Device memory, one host; ranks may share a GPU.
pub const GPUWIRE_TRANSPORT_IPC: i32 = 2;
/// Host memory, one host; no GPU is needed.
pub const GPUWIRE_TRANSPORT_HOST: i32 = 3;
/// Any hosts, through the caller's MPI: device memory if the ranks have selected GPUs, else host memory. Chosen by
/// AUTO, it still uses shared memory or the GPU within a host. Asked for, it sends everything through MPI.
pub const GPUWIRE_TRANSPORT_MPI: i32 = 4;

pub const GPUWIRE_ON_FAILURE_RETURN: i32 = 0;
/// Tell the peers, print the report, and `_exit(GPUWIRE_EXIT_STATUS)` with the streams still held.
pub const GPUWIRE_ON_FAILURE_EXIT: i32 = 1;
pub const GPUWIRE_EXIT_STATUS: i32 = 70;

/// A message to or from it is skipped, as at a wall. Not -1 or -2, which some MPIs use for any source.
pub const GPUWIRE_NO_PEER: i32 = -32768;
pub const GPUWIRE_MAX_DIMS: i32 = 7;
/// With this many posts and collectives unfinished on a communicator, the next one blocks.
pub const GPUWIRE_MAX_UNFINISHED: i32 = 64;

pub const GPUWIRE_INT32: i32 = 1;
pub const GPUWIRE_INT64: i32 = 2;
pub const GPUWIRE_UINT64: i32 = 3;
pub const GPUWIRE_FLOAT32: i32 = 4;
pub const GPUWIRE_FLOAT64: i32 = 5;

pub const GPUWIRE_SUM: i32 = 1;
pub const GPUWIRE_MIN: i32 = 2;
pub const GPUWIRE_MAX: i32 = 3;

// cbindgen needs the numbers spelt out above.
const _: () = {
    assert!(GPUWIRE_EXIT_STATUS == crate::monitor::EXIT_STATUS);
    assert!(GPUWIRE_NO_PEER == crate::comm::NO_PEER);
    assert!(GPUWIRE_MAX_DIMS as usize == crate::model::MAX_DIMS);
    assert!(GPUWIRE_MAX_UNFINISHED as u64 == crate::matching::MAX_UNFINISHED);
    assert!(GPUWIRE_TRANSPORT_NCCL == Transport::Nccl as i32 && GPUWIRE_TRANSPORT_IPC == Transport::Ipc as i32);
    assert!(GPUWIRE_TRANSPORT_HOST == Transport::Host as i32 && GPUWIRE_TRANSPORT_MPI == Transport::Mpi as i32);
    assert!(GPUWIRE_ON_FAILURE_RETURN == 0 && GPUWIRE_ON_FAILURE_EXIT == 1);
    assert!(
        GPUWIRE_VERSION_MAJOR == 1 && GPUWIRE_VERSION_MINOR >= 0 && GPUWIRE_VERSION_PATCH >= 0,
        "the SONAME says 1"
    );
};

fn status_name(status: gpuwire_status) -> &'static CStr {
    match status {
        GPUWIRE_OK => c"GPUWIRE_OK",
        GPUWIRE_ERR_ARGUMENT => c"GPUWIRE_ERR_ARGUMENT",
        GPUWIRE_ERR_UNSUPPORTED => c"GPUWIRE_ERR_UNSUPPORTED",
        GPUWIRE_ERR_TIMEOUT => c"GPUWIRE_ERR_TIMEOUT",
        GPUWIRE_ERR_ABORTED => c"GPUWIRE_ERR_ABORTED",
        GPUWIRE_ERR_PEER => c"GPUWIRE_ERR_PEER",
        GPUWIRE_ERR_MISMATCH => c"GPUWIRE_ERR_MISMATCH",
        GPUWIRE_ERR_CALLBACK => c"GPUWIRE_ERR_CALLBACK",
        GPUWIRE_ERR_CUDA => c"GPUWIRE_ERR_CUDA",
        GPUWIRE_ERR_NCCL => c"GPUWIRE_ERR_NCCL",
        GPUWIRE_ERR_SYSTEM => c"GPUWIRE_ERR_SYSTEM",
        GPUWIRE_ERR_INTERNAL => c"GPUWIRE_ERR_INTERNAL",
        GPUWIRE_ERR_BUSY => c"GPUWIRE_ERR_BUSY",
        _ => c"unknown status",
    }
}

/// The constant's name, such as "GPUWIRE_ERR_PEER". Static, and never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gpuwire_status_name(status: gpuwire_status) -> *const c_char {
    status_name(status).as_ptr()
}

/// "auto", "nccl", "ipc", "host" or "mpi", as in the variable GPUWIRE_TRANSPORT. Static, and never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn gpuwire_transport_name(transport: i32) -> *const c_char {
    let name = match transport {
        GPUWIRE_TRANSPORT_AUTO => c"auto",
        GPUWIRE_TRANSPORT_NCCL => c"nccl",
        GPUWIRE_TRANSPORT_IPC => c"ipc",
        GPUWIRE_TRANSPORT_HOST => c"host",
        GPUWIRE_TRANSPORT_MPI => c"mpi",
        _ => c"unknown transport",
    };
    name.as_ptr()
}

/// The version of the library that is loaded, such as "1.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn gpuwire_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Code;

    #[test]
    fn each_code_has_the_number_of_its_constant() {
        use Code::*;
        let all =
            [Argument, Unsupported, Timeout, Aborted, Peer, Mismatch, Callback, Cuda, Nccl, System, Internal, Busy];
        assert_eq!(all.len(), GPUWIRE_ERR_BUSY as usize);
        for (status, code) in all.map(|code| (code as gpuwire_status, code)) {
            assert_eq!(status_name(status).to_str().unwrap(), format!("GPUWIRE_ERR_{code:?}").to_uppercase());
        }
    }

    #[test]
    fn the_header_and_the_crate_have_one_version() {
        assert_eq!(
            format!("{GPUWIRE_VERSION_MAJOR}.{GPUWIRE_VERSION_MINOR}.{GPUWIRE_VERSION_PATCH}"),
            env!("CARGO_PKG_VERSION")
        );
    }
}
