//! A communicator's life: the start agreement, its groups and collectives, and its end.

mod background;
mod bootstrap;
mod collectives;
mod communicator;
mod group;
mod host_collectives;
mod settings;
mod state;

pub use bootstrap::create;
pub use communicator::Communicator;
pub use group::Group;
pub use settings::Config;
pub use state::NO_PEER;
