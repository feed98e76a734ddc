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
}

impl Transport {
    pub const ALL: [Transport; 3] = [Transport::Nccl, Transport::Ipc, Transport::Host];

    pub fn from_number(number: i32) -> Option<Transport> {
        Transport::ALL.into_iter().find(|&transport| transport as i32 == number)
    }

    pub fn name(self) -> &'static str {
        match self {
            Transport::Nccl => "nccl",
            Transport::Ipc => "ipc",
            Transport::Host => "host",
        }
    }

    /// What groups and stream-ordered reductions hold.
    pub fn memory(self) -> MemoryKind {
        if self == Transport::Host { MemoryKind::Host } else { MemoryKind::Device }
    }
}
