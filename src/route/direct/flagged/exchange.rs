//! Describes one launch's frames to the kernel.

use super::layout::InboxLayout;
use crate::Rank;
use crate::error::Result;
use crate::gpu::Stream;
use crate::gpu::flagged::{
    CHUNK_UNITS, FRAME_WORDS, FlaggedExchange, FlaggedMessage, INLINE_TABLE_WORDS, InlineTable, MESSAGE_WORDS,
    SHARED_TABLE_WORDS, UNIT_BYTES, frame_words,
};
use crate::gpu::kernel::{Status, WARP};
use crate::model::{Cursor, DeviceBuffer, Flow, Layout};
use crate::route::device::{Device, LaunchTable, batch};
use crate::route::interface::Planning;
use std::sync::Arc;

/// Beside the one that looks after the frames.
const MAX_DATA_WARPS: u32 = 16;
/// Finding the last of several blocks takes longer than a second chunk for each warp.
const MAX_CHUNKS_OF_ONE_BLOCK: u32 = 2 * MAX_DATA_WARPS;

/// Where this rank's flagged launches run.
#[derive(Clone, Copy)]
pub struct Placement {
    pub inbox: u64,
    pub layout: InboxLayout,
    /// So few that those of all ranks on the GPU are resident at once.
    pub max_blocks: u32,
}

/// The part of a message that is in one frame.
pub struct FramePiece {
    pub layout: Layout,
    pub skip: u64,
    pub bytes: u64,
    offset: u64,
}

pub struct FramePlan {
    peer: Rank,
    signature: u64,
    pub pieces: Vec<FramePiece>,
}

impl FramePlan {
    pub fn next(flow: &Flow<DeviceBuffer>, cursor: &mut Cursor, frame_bytes: u64) -> FramePlan {
        let mut pieces = Vec::new();
        cursor.take_slot(flow, frame_bytes, |piece| {
            let (layout, offset) = (piece.buffer.layout, piece.offset_in_slot);
            pieces.push(FramePiece { layout, skip: piece.skip, bytes: piece.bytes, offset });
        });
        FramePlan { peer: flow.peer, signature: flow.signature, pieces }
    }
}

pub struct ExchangeLaunch {
    pub(super) job: FlaggedExchange,
    inline: InlineTable,
    grid: [u32; 2],
    table: Option<LaunchTable>,
    device: Arc<Device>,
}

/// Gives the kernel's table, and fills in how much of each kind it holds.
fn lay_out(device: &Device, frames: [&[FramePlan]; 2], job: &mut FlaggedExchange) -> Vec<u64> {
    let link = |frame: &FramePlan| {
        device.monitor.topology.local(frame.peer).expect("this route is selected only within a host").index()
    };
    let all_frames = || frames.into_iter().flatten();
    let first_side = all_frames().map(|frame| FRAME_WORDS + MESSAGE_WORDS * frame.pieces.len()).sum();
    let (mut table, mut sides) = (Vec::with_capacity(first_side), Vec::new());
    table.extend(all_frames().flat_map(|frame| frame_words(frame.signature, link(frame), frame.peer)));
    for (way, frame) in (0..2).flat_map(|way| frames[way].iter().map(move |frame| (way, frame))) {
        job.frames[way] += 1;
        for &FramePiece { ref layout, skip, bytes, offset } in &frame.pieces {
            let mut message = FlaggedMessage {
                address: layout.address + if layout.has_no_gaps() { skip } else { 0 },
                bytes: bytes as u32,
                first_chunk: job.chunks[way],
                first_unit: (1 + offset / UNIT_BYTES) as u32,
                side: 0,
                peer: frame.peer,
                link: link(frame) as u8,
                word: 0,
                is_counted: layout.is_counted(),
                is_huge: layout.bytes() > u32::MAX.into(),
            };
            if !layout.is_contiguous() {
                let side = batch::side(layout, skip);
                (message.side, message.word) = ((first_side + sides.len()) as u32, batch::widest_word([&side]));
                sides.extend(side.words());
            }
            table.extend(message.words());
            job.messages[way] += 1;
            job.chunks[way] += bytes.div_ceil(CHUNK_UNITS * UNIT_BYTES).max(1) as u32;
        }
    }
    table.append(&mut sides);
    table
}

impl ExchangeLaunch {
    /// `frames` are those to send, and those to receive.
    pub fn new(
        device: &Arc<Device>,
        placement: Placement,
        frames: [&[FramePlan]; 2],
        planning: Planning,
    ) -> Result<ExchangeLaunch> {
        let targets = frames[1].iter().flat_map(|frame| &frame.pieces).map(|piece| piece.layout.address);
        let mut job = FlaggedExchange {
            inbox: placement.inbox,
            status: device.status(planning),
            links: device.monitor.topology.local_size() as u32,
            frame_units: placement.layout.frame_units as u32,
            marks: device.fence_mark(targets),
            ..FlaggedExchange::default()
        };
        let (words, mut inline) = (lay_out(device, frames, &mut job), InlineTable::default());
        job.table_words = words.len() as u32;
        let table = if words.len() <= INLINE_TABLE_WORDS {
            inline[..words.len()].copy_from_slice(&words);
            None
        } else {
            let (bytes, on_device) =
                (8 * words.len() as u64, planning.is_lasting() || words.len() > SHARED_TABLE_WORDS);
            let table = device.tables.take(bytes, on_device, planning.deadline)?;
            table.write(0, &words);
            Some(LaunchTable::new(table, bytes, device)?)
        };
        let chunks = job.chunks[0].max(job.chunks[1]).max(1);
        let blocks = if chunks <= MAX_CHUNKS_OF_ONE_BLOCK { 1 } else { chunks.div_ceil(MAX_DATA_WARPS) };
        let grid = [blocks.min(placement.max_blocks), WARP * (1 + chunks.min(MAX_DATA_WARPS))];
        Ok(ExchangeLaunch { job, inline, grid, table, device: device.clone() })
    }

    /// As `LaunchTable::move_to_device`.
    pub fn move_table(&self) -> Result<()> {
        self.table.iter().try_for_each(|table| table.move_to_device(&self.device))
    }

    /// As `FlaggedLaunch::enqueue`.
    pub fn enqueue(&self, marks: u32, number: u64, stream: Stream) -> Result<()> {
        let status = Status { number, ..self.job.status };
        let table = self.table.as_ref().map_or(0, LaunchTable::address);
        let job = FlaggedExchange { table, marks: self.job.marks | marks, status, ..self.job };
        self.device.kernel.launch_flagged_exchange(self.grid, &job, &self.inline, stream)
    }
}
