//! Describes an exchange's small flows to the kernel.

use super::layout::InboxLayout;
use super::selection::units;
use crate::error::Result;
use crate::gpu::Stream;
use crate::gpu::flagged::{
    CHUNK_UNITS, FRAME_WORDS, FlaggedExchange, FlaggedMessage, INLINE_TABLE_WORDS, InlineTable, MESSAGE_WORDS,
    SHARED_TABLE_WORDS, UNIT_BYTES, frame_words,
};
use crate::gpu::kernel::{BEYOND_GPU, Status, WARP};
use crate::model::{DeviceBuffer, Flow, Stage};
use crate::route::device::{Device, Table, batch};
use crate::route::device_part::FlaggedLaunch;
use crate::route::interface::Planning;
use std::sync::Arc;

/// Beside the one that looks after the frames.
const MAX_DATA_WARPS: u32 = 16;

/// Where this rank's flagged launches run.
#[derive(Clone, Copy)]
pub struct Placement {
    pub inbox: u64,
    pub layout: InboxLayout,
    /// So few that those of all ranks on the GPU are resident at once.
    pub max_blocks: u32,
}

pub struct ExchangeLaunch {
    pub(super) job: FlaggedExchange,
    inline: InlineTable,
    grid: [u32; 2],
    _table: Option<Table>,
    device: Arc<Device>,
}

/// Gives the kernel's table, and fills in how much of each kind it holds.
fn lay_out(device: &Device, flows: [&[Flow<DeviceBuffer>]; 2], job: &mut FlaggedExchange) -> Vec<u64> {
    let link = |flow: &Flow<DeviceBuffer>| {
        device.monitor.topology.local(flow.peer).expect("this route is selected only within a host").index()
    };
    let all_flows = || flows.into_iter().flatten();
    let messages = all_flows().flat_map(|flow| &flow.buffers).filter(|buffer| !buffer.layout.is_empty()).count();
    let first_side = FRAME_WORDS * all_flows().count() + MESSAGE_WORDS * messages;
    let (mut table, mut sides) = (Vec::with_capacity(first_side.max(INLINE_TABLE_WORDS)), Vec::new());
    table.extend(all_flows().flat_map(|flow| frame_words(flow.signature, link(flow), flow.peer)));
    for (way, flow) in (0..2).flat_map(|way| flows[way].iter().map(move |flow| (way, flow))) {
        job.frames[way] += 1;
        let (mut used, link) = (1, link(flow) as u8);
        for layout in flow.buffers.iter().map(|buffer| &buffer.layout).filter(|layout| !layout.is_empty()) {
            let mut message = FlaggedMessage {
                address: layout.address,
                bytes: layout.bytes() as u32,
                first_chunk: job.chunks[way],
                first_unit: used + u32::from(layout.is_counted()),
                side: 0,
                peer: flow.peer,
                link,
                word: 0,
                is_counted: layout.is_counted(),
            };
            if !layout.is_contiguous() {
                let side = batch::side(layout, 0);
                (message.side, message.word) = ((first_side + sides.len()) as u32, batch::widest_word([&side]));
                sides.extend(side.words());
            }
            table.extend(message.words());
            used += units(layout) as u32;
            job.messages[way] += 1;
            job.chunks[way] += layout.bytes().div_ceil(CHUNK_UNITS * UNIT_BYTES).max(1) as u32;
        }
    }
    table.append(&mut sides);
    table
}

impl ExchangeLaunch {
    pub fn new(
        device: &Arc<Device>,
        placement: Placement,
        stage: &Stage<DeviceBuffer>,
        planning: Planning,
    ) -> Result<ExchangeLaunch> {
        let mut targets = stage.receives.iter().flat_map(|flow| &flow.buffers).map(|buffer| buffer.layout.address);
        let mut job = FlaggedExchange {
            inbox: placement.inbox,
            status: device.status(0),
            links: device.monitor.topology.local_size() as u32,
            frame_units: placement.layout.frame_units as u32,
            marks: if targets.any(|target| device.is_beyond_gpu(target)) { BEYOND_GPU } else { 0 },
            ..FlaggedExchange::default()
        };
        let (words, mut inline) = (lay_out(device, [&stage.sends, &stage.receives], &mut job), InlineTable::default());
        job.table_words = words.len() as u32;
        let table = if words.len() <= INLINE_TABLE_WORDS {
            inline[..words.len()].copy_from_slice(&words);
            None
        } else {
            // Device memory is quicker to read, but takes an upload.
            let (bytes, on_device) =
                (8 * words.len() as u64, planning.is_committed || words.len() > SHARED_TABLE_WORDS);
            let table = device.tables.take(bytes, on_device, planning.deadline)?;
            table.write(0, &words);
            if on_device {
                device.upload(|stream| table.upload(0, bytes, table.address(), stream))?;
            }
            job.table = table.address();
            Some(table)
        };
        let chunks = job.chunks[0].max(job.chunks[1]).max(1);
        let grid = [chunks.div_ceil(MAX_DATA_WARPS).min(placement.max_blocks), WARP * (1 + chunks.min(MAX_DATA_WARPS))];
        Ok(ExchangeLaunch { job, inline, grid, _table: table, device: device.clone() })
    }
}

impl FlaggedLaunch for ExchangeLaunch {
    fn enqueue(&self, marks: u32, number: u64, stream: Stream) -> Result<()> {
        let job =
            FlaggedExchange { marks: self.job.marks | marks, status: Status { number, ..self.job.status }, ..self.job };
        self.device.kernel.launch_flagged_exchange(self.grid, &job, &self.inline, stream)
    }
}
