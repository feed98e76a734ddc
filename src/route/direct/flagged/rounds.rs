//! Cuts stages into frames. A stage takes several launches only in a graph: elsewhere other routes carry what is large.

use super::exchange::{ExchangeLaunch, FramePlan, Placement};
use crate::error::{Result, try_reserve};
use crate::gpu::Stream;
use crate::gpu::kernel::{CLOSE, OPEN};
use crate::model::{Cursor, DeviceBuffer, Flow, Layout, Stage};
use crate::route::device::batch::{self, Batch};
use crate::route::device::{Device, Table};
use crate::route::device_part::FlaggedLaunch;
use crate::route::interface::Planning;
use std::sync::Arc;

enum RoundLaunch {
    Exchange(Box<ExchangeLaunch>),
    Combine(Box<Batch>),
}

pub struct FlaggedRounds {
    steps: Vec<RoundLaunch>,
    /// Where values arrive that are to be combined.
    _arrived: Option<Table>,
    device: Arc<Device>,
}

/// The next frame of each flow that has one.
fn next_frames(flows: &[Flow<DeviceBuffer>], cursors: &mut [Cursor], frame_bytes: u64) -> Vec<FramePlan> {
    let unfinished = flows.iter().zip(cursors).filter(|(flow, cursor)| !cursor.is_at_end(flow));
    unfinished.map(|(flow, cursor)| FramePlan::next(flow, cursor, frame_bytes)).collect()
}

impl FlaggedRounds {
    pub fn new(
        device: &Arc<Device>,
        placement: Placement,
        stages: &[Stage<DeviceBuffer>],
        planning: Planning,
    ) -> Result<FlaggedRounds> {
        let (mut steps, frame_bytes) = (Vec::with_capacity(1), placement.layout.frame_bytes());
        let combines = stages.iter().any(|stage| stage.combine.is_some());
        let arrived = combines.then(|| device.tables.take(frame_bytes, true, planning.deadline)).transpose()?;
        // A replay is not ordered behind earlier operations, as a post is.
        if combines && planning.is_captured() {
            device.mark_upload_pending();
        }
        for stage in stages {
            let mut cursors = vec![Cursor::default(); stage.sends.len() + stage.receives.len()];
            let (sending, receiving) = cursors.split_at_mut(stage.sends.len());
            loop {
                let sends = next_frames(&stage.sends, sending, frame_bytes);
                let mut receives = next_frames(&stage.receives, receiving, frame_bytes);
                if sends.is_empty() && receives.is_empty() {
                    break;
                }
                let mut combining = batch::list();
                if let Some((how, arrived)) = stage.combine.as_ref().zip(arrived.as_ref()) {
                    // Such a stage receives one message.
                    for piece in receives.iter_mut().flat_map(|frame| &mut frame.pieces) {
                        let from = batch::at(arrived.address());
                        combining.push(batch::combining(how, from, piece.layout.address, piece.skip, piece.bytes));
                        (piece.layout, piece.skip) = (Layout::contiguous(arrived.address(), piece.bytes), 0);
                    }
                }
                try_reserve(&mut steps, 2)?;
                steps.push(RoundLaunch::Exchange(
                    ExchangeLaunch::new(device, placement, [&sends, &receives], planning)?.into(),
                ));
                if !combining.is_empty() {
                    steps.push(RoundLaunch::Combine(device.batch(combining, 0, planning)?.into()));
                }
            }
        }
        Ok(FlaggedRounds { steps, _arrived: arrived, device: device.clone() })
    }
}

impl FlaggedLaunch for FlaggedRounds {
    fn enqueue(&self, marks: u32, number: u64, stream: Stream) -> Result<()> {
        self.steps.iter().enumerate().try_for_each(|(index, step)| {
            let inner = if index > 0 { OPEN } else { 0 } | if index + 1 < self.steps.len() { CLOSE } else { 0 };
            match step {
                RoundLaunch::Exchange(launch) => launch.enqueue(marks & !inner, number, stream),
                RoundLaunch::Combine(batch) => self.device.run_marked(batch, marks & !inner & CLOSE, number, stream),
            }
        })
    }

    fn move_tables(&self) -> Result<()> {
        self.steps.iter().try_for_each(|step| match step {
            RoundLaunch::Exchange(launch) => launch.move_table(),
            RoundLaunch::Combine(batch) => batch.move_table(&self.device),
        })
    }

    fn await_slots(&mut self, peers: u64) -> bool {
        let [RoundLaunch::Exchange(only)] = &mut self.steps[..] else { return false };
        only.job.awaited_slots = peers;
        true
    }
}
