//! Describes copies to the kernel, and gathers them into one launch.

use super::launch_table::LaunchTable;
use super::resources::Device;
use crate::Rank;
use crate::error::{Result, try_reserve, try_with_capacity};
use crate::gpu::Stream;
use crate::gpu::kernel::{BEYOND_GPU, CopyKind, CopyTask, INLINE_COPIES, Launch, Side, Status, THREADS, Variant};
use crate::model::{Combine, DeviceBuffer, Direction, Layout, Shape};
use crate::route::interface::Planning;
use std::sync::atomic::Ordering::Relaxed;

/// Enough to fill the largest GPU several times over.
const MAX_BLOCKS_PER_COPY: u64 = 4096;
/// As many as the kernel loads before it stores.
const WORDS_PER_THREAD: u64 = 4;
/// From this size, a copy and its source crowd other data out of the cache.
const STREAM_FROM_BYTES: u64 = 4 << 20;
const STREAM_WORDS_PER_THREAD: u64 = 8;
const MAX_BLOCKS_PER_STREAM: u64 = 1 << 16;
/// Most of a counted message's capacity is usually idle, and so would most of the blocks be that it could fill.
const MAX_BLOCKS_PER_COUNTED_COPY: u32 = 128;

/// Each block reads its copy from the table. With more than these, an upload costs less than reading host memory.
const MAX_BLOCKS_READING_HOST: u32 = 256;

/// `layout`, entered after its first `skip` bytes.
pub fn side(layout: &Layout, skip: u64) -> Side {
    let mut side = Side { address: layout.address, skip, run: layout.run(), ..Side::default() };
    for (dim, axis) in layout.axes().iter().enumerate() {
        (side.extents[dim], side.strides[dim], side.dims) = (axis.extent, axis.stride, dim as u32 + 1);
    }
    match *layout.shape() {
        Shape::Grid { .. } => side,
        // Offsets are multiples of the run, so they allow the same words as that of a grid does.
        Shape::Indexed { offsets, .. } => Side { list: offsets, dims: 1, ..side },
        Shape::Counted { count } => {
            side.extents[0] = layout.run_count();
            Side { list: count, ..side }
        }
    }
}

pub fn at(address: u64) -> Side {
    Side { address, ..Side::default() }
}

/// The widest access, up to 16 bytes, that is aligned everywhere in these.
pub fn widest_word<const N: usize>(sides: [&Side; N]) -> u8 {
    let bits = |side: &Side| {
        let strides = side.strides[..side.dims as usize].iter().fold(0, |bits, &stride| bits | stride as u64);
        side.address | side.skip | strides | if side.dims > 0 { side.run } else { 0 }
    };
    1 << sides.into_iter().fold(16, |all, side| all | bits(side)).trailing_zeros()
}

pub fn moving(from: Side, to: Side, bytes: u64) -> CopyTask {
    let word = widest_word([&from, &to]);
    CopyTask { from, to, bytes, word, blocks: blocks_for(bytes / u64::from(word)), ..CopyTask::default() }
}

/// Makes a copy stop at the count. A count out of range raises an alarm that names `peer`.
fn counting(copy: CopyTask, peer: Rank) -> CopyTask {
    CopyTask { kind: CopyKind::Counted, label: peer, blocks: copy.blocks.min(MAX_BLOCKS_PER_COUNTED_COPY), ..copy }
}

/// Packs `bytes` bytes of a message, after its first `skip`, or unpacks them. A counted one has a header before `packed`.
pub fn packing((direction, peer): (Direction, Rank), layout: &Layout, skip: u64, bytes: u64, packed: Side) -> CopyTask {
    let copy = match direction {
        Direction::Send => moving(side(layout, skip), packed, bytes),
        Direction::Receive => moving(packed, side(layout, skip), bytes),
    };
    if layout.is_counted() { counting(copy, peer) } else { copy }
}

/// From one buffer of the callers' to another.
pub fn whole(from: &Layout, to: &Layout) -> CopyTask {
    let copy = moving(side(from, 0), side(to, 0), from.bytes());
    if copy.bytes < STREAM_FROM_BYTES || copy.word != 16 || copy.from.dims + copy.to.dims != 0 {
        return copy;
    }
    let blocks = (copy.bytes / 16).div_ceil(STREAM_WORDS_PER_THREAD * u64::from(THREADS));
    CopyTask { kind: CopyKind::Stream, blocks: blocks.min(MAX_BLOCKS_PER_STREAM) as u32, ..copy }
}

/// An empty list of copies that can become a launch's inline ones without growing.
pub fn list() -> Vec<CopyTask> {
    Vec::with_capacity(INLINE_COPIES)
}

/// The copies of the messages that `rank` sends itself, each a source and a target.
pub fn own_copies(pairs: &[(DeviceBuffer, DeviceBuffer)], rank: Rank) -> Result<Vec<CopyTask>> {
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let mut copies = try_with_capacity(pairs.len().max(INLINE_COPIES))?;
    copies.extend(pairs.iter().map(|(from, to)| match whole(&from.layout, &to.layout) {
        copy if from.layout.is_counted() => counting(copy, rank),
        copy => copy,
    }));
    Ok(copies)
}

/// Stores at `target + skip` the combination of what has `arrived` with this rank's values from `skip` on.
pub fn combining(how: &Combine<DeviceBuffer>, arrived: Side, target: u64, skip: u64, bytes: u64) -> CopyTask {
    CopyTask {
        kind: CopyKind::Combine,
        from: arrived,
        to: at(target + skip),
        bytes,
        operand: how.own_values.layout.address + skip,
        operand_first: how.own_first.into(),
        element: how.element as u8,
        operator: how.operator as u8,
        blocks: blocks_for(bytes / how.element.bytes()),
        ..CopyTask::default()
    }
}

/// Rounds the device's wide sum into `sum`, and clears it for the next.
pub fn rounding(sum: &DeviceBuffer) -> CopyTask {
    CopyTask { kind: CopyKind::Round, to: at(sum.layout.address), blocks: 1, ..CopyTask::default() }
}

/// Writes or checks one word at `address`. A failed check raises an alarm with `label`.
pub fn word(kind: CopyKind, address: u64, word: u64, label: u32) -> CopyTask {
    CopyTask { kind, from: at(address), to: at(address), operand: word, label, blocks: 1, ..CopyTask::default() }
}

pub(super) fn blocks_for(words: u64) -> u32 {
    words.div_ceil(WORDS_PER_THREAD * u64::from(THREADS)).clamp(1, MAX_BLOCKS_PER_COPY) as u32
}

pub struct Batch {
    pub launch: Launch,
    /// `INLINE_COPIES` of them, on the heap, since they are too large to move about cheaply.
    inline: Vec<CopyTask>,
    variant: Variant,
    blocks: u32,
    table: Option<LaunchTable>,
    /// In the table, if a copy has several blocks.
    owners_offset: Option<u64>,
}

impl Batch {
    /// As `LaunchTable::move_to_device`.
    pub fn move_table(&self, device: &Device) -> Result<()> {
        self.table.iter().try_for_each(|table| table.move_to_device(device))
    }
}

impl Device {
    /// `early_copies` is as in `Spinning`.
    pub fn batch(&self, mut copies: Vec<CopyTask>, early_copies: usize, planning: Planning) -> Result<Batch> {
        // Very many large copies share the blocks, so that the table stays small.
        let fair_share = ((1 << 20) / copies.len().max(1)).max(1) as u32;
        let mut blocks = 0;
        for copy in &mut copies {
            (copy.first_block, copy.blocks) = (blocks, copy.blocks.min(fair_share));
            blocks += copy.blocks;
        }
        let marks = self.fence_mark(copies.iter().map(|copy| copy.to.address));
        let mut launch =
            Launch { copies: copies.len() as u32, marks, status: self.status(planning), ..Launch::default() };
        launch.early_blocks = copies[..early_copies].iter().map(|copy| copy.blocks).sum();
        let (variant, blocks) = (Variant::of(&copies), blocks.max(1));
        if copies.len() <= INLINE_COPIES {
            copies.resize_with(INLINE_COPIES, CopyTask::default);
            launch.first_copys_blocks = copies[0].blocks.into();
            return Ok(Batch { launch, inline: copies, variant, blocks, table: None, owners_offset: None });
        }
        let mut owners = Vec::new();
        if blocks > launch.copies {
            try_reserve(&mut owners, blocks as usize)?;
            owners.extend(
                (0u32..).zip(&copies).flat_map(|(index, copy)| std::iter::repeat_n(index, copy.blocks as usize)),
            );
        }
        let copies_bytes = size_of_val(&copies[..]) as u64;
        let bytes = copies_bytes + size_of_val(&owners[..]) as u64;
        let on_device = planning.is_lasting() || blocks > MAX_BLOCKS_READING_HOST;
        let table = self.tables.take(bytes, on_device, planning.deadline)?;
        table.write(0, &copies);
        table.write(copies_bytes, &owners);
        let (table, owners_offset) =
            (Some(LaunchTable::new(table, bytes, self)?), (!owners.is_empty()).then_some(copies_bytes));
        Ok(Batch { launch, inline: vec![CopyTask::default(); INLINE_COPIES], variant, blocks, table, owners_offset })
    }

    /// `BEYOND_GPU` if the host or another GPU might read what a launch writes at `targets`. One with none may still
    /// announce what an earlier launch has written.
    pub fn fence_mark(&self, targets: impl IntoIterator<Item = u64>) -> u32 {
        let is_in_bounce = |target| self.bounce_buffer(self.bounce.bytes).layout.span().contains(&target);
        if self.reaches_beyond_gpu.load(Relaxed) || targets.into_iter().any(is_in_bounce) { BEYOND_GPU } else { 0 }
    }

    /// `number` is as in `Status`. The context must be current.
    pub fn run(&self, batch: &Batch, number: u64, stream: Stream) -> Result<()> {
        self.run_marked(batch, 0, number, stream)
    }

    /// With further marks.
    pub fn run_marked(&self, batch: &Batch, marks: u32, number: u64, stream: Stream) -> Result<()> {
        let inline = batch.inline.first_chunk().expect("a batch fills its inline copies");
        let status = Status { number, ..batch.launch.status };
        let table = batch.table.as_ref().map_or(0, LaunchTable::address);
        let owners = batch.owners_offset.map_or(0, |offset| table + offset);
        let launch = Launch { table, owners, status, marks: batch.launch.marks | marks, ..batch.launch };
        self.kernel.launch(batch.variant, batch.blocks, &launch, inline, stream)
    }
}
