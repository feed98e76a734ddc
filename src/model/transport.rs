//! The transports that a caller can ask for. Each stands for a choice of routes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryKind {
    Host,
    Device,
}

/// The discriminants are the ABI's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Transport {
    Nccl = 1,
    Ipc,
    Host,
    Mpi,
}

impl Transport {
    pub const ALL: [Transport; 4] = [Transport::Nccl, Transport::Ipc, Transport::Host, Transport::Mpi];

    pub fn from_number(number: i32) -> Option<Transport> {
        Transport::ALL.into_iter().find(|&transport| transport as i32 == number)
    }

    pub fn name(self) -> &'static str {
        match self {
            Transport::Nccl => "nccl",
            Transport::Ipc => "ipc",
            Transport::Host => "host",
            Transport::Mpi => "mpi",
        }
    }
}
