//! The opaque types behind the handles.

use crate::comm::{Communicator, Group};

/// A set of ranks that exchange buffers.
pub struct gpuwire_comm(pub(super) Communicator);

/// One exchange: a list of sends and receives that is posted, and completes, as a whole.
pub struct gpuwire_group(pub(super) Group);
