//! One send or receive of a group.

use super::buffer::{Memory, View};
use super::layout::Layout;
use crate::Rank;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    Receive,
    Send,
}

impl Direction {
    pub const BOTH: [Direction; 2] = [Direction::Receive, Direction::Send];

    /// The same channel, seen from its other end.
    pub fn opposite(self) -> Direction {
        match self {
            Direction::Receive => Direction::Send,
            Direction::Send => Direction::Receive,
        }
    }
}

/// An allocation that the CUDA driver knows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    pub base: u64,
    /// Unlike the address, never reused.
    pub id: u64,
}

/// Memory as the GPU addresses it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DeviceBuffer {
    pub layout: Layout,
    /// Its allocation, if that is from cudaMalloc: only those have IPC handles, and are alike to NCCL at both ends.
    pub plain: Option<Allocation>,
}

impl Memory for DeviceBuffer {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn viewed(&self, view: View) -> DeviceBuffer {
        DeviceBuffer { layout: view.layout(), ..*self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message<M> {
    pub memory: M,
    pub direction: Direction,
    pub peer: Rank,
    pub tag: i32,
}

impl<M> Message<M> {
    pub fn name(&self) -> String {
        let what = if self.direction == Direction::Send { "send to" } else { "receive from" };
        format!("the {what} rank {} with tag {}", self.peer, self.tag)
    }
}

impl<M: Memory> fmt::Display for Message<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes at {:#x})", self.name(), self.memory.bytes(), self.memory.layout().address)
    }
}
