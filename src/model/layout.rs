//! Where a message's bytes lie, and the order in which they travel.

use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;

pub const MAX_DIMS: usize = 7;

/// 256 TiB: more than any memory, and small enough that the sizes of a whole group cannot overflow.
const MAX_BYTES: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    pub extent: u64,
    pub stride: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Shape {
    /// The first axis varies fastest. Axes that can be merged have been.
    Grid { dims: u8, axes: [Axis; MAX_DIMS] },
    /// At `offsets` lies a word for each run, with its distance from the start of an array of `array_bytes`.
    Indexed { offsets: u64, array_bytes: u64 },
    /// The runs adjoin, and the word at `count` says, when the exchange runs, how many of them travel.
    Counted { count: u64 },
}

/// Most grids have no axis in use, and a rebuilt group is compared at each post.
impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Shape) -> bool {
        match (self, other) {
            (Shape::Grid { dims, axes }, Shape::Grid { dims: other_dims, axes: others }) => {
                dims == other_dims
                    && axes.iter().zip(others).take(usize::from(*dims)).all(|(axis, other)| axis == other)
            }
            (Shape::Indexed { offsets, array_bytes }, Shape::Indexed { offsets: others, array_bytes: other_bytes }) => {
                (offsets, array_bytes) == (others, other_bytes)
            }
            (Shape::Counted { count }, Shape::Counted { count: other }) => count == other,
            _ => false,
        }
    }
}

impl Default for Shape {
    fn default() -> Shape {
        Shape::Grid { dims: 0, axes: Default::default() }
    }
}

/// Runs of contiguous bytes. Those of a counted layout fill its capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub address: u64,
    run: u64,
    bytes: u64,
    shape: Shape,
}

/// `count` pieces of `bytes` bytes each, `stride` apart.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub address: u64,
    pub stride: i64,
    pub count: u64,
    pub bytes: u64,
}

impl Layout {
    /// For memory of our own, or a caller's that has been checked.
    pub fn contiguous(address: u64, bytes: u64) -> Layout {
        Layout { address, run: bytes, bytes, ..Layout::default() }
    }

    /// Checks what a caller passed. With no axes it is `element_bytes` contiguous bytes.
    #[inline]
    pub fn new(address: u64, element_bytes: u64, extents: &[i64], strides: &[i64]) -> Result<Layout> {
        let is_ordinary =
            (1..=MAX_BYTES).contains(&element_bytes) && (1..=i64::MAX as u64 - MAX_BYTES).contains(&address);
        match extents.is_empty() && is_ordinary {
            true => Ok(Layout::contiguous(address, element_bytes)),
            false => Layout::checked(address, element_bytes, extents, strides),
        }
    }

    fn checked(address: u64, element_bytes: u64, extents: &[i64], strides: &[i64]) -> Result<Layout> {
        if let Some(dim) = extents.iter().position(|&extent| extent < 0) {
            return Err(Error::argument(format!("extent {dim} is negative ({})", extents[dim])));
        }
        if element_bytes == 0 || extents.contains(&0) {
            return Ok(Layout::default());
        }
        let bytes = extents.iter().try_fold(element_bytes, |bytes, &extent| bytes.checked_mul(extent as u64));
        let bytes = bytes.filter(|&bytes| bytes <= MAX_BYTES);
        let bytes = bytes.ok_or_else(|| Error::argument("the size overflows: a message holds at most 256 TiB"))?;
        if address == 0 {
            return Err(Error::argument(format!("the pointer to {bytes} bytes is null")));
        }
        let mut layout = Layout { address, run: element_bytes, bytes, ..Layout::default() };
        for (&extent, &stride) in extents.iter().zip(strides).filter(|&(&extent, _)| extent > 1) {
            layout.push(Axis { extent: extent as u64, stride });
        }
        let span = layout.wide_span();
        if span.start <= 0 || span.end > i128::from(i64::MAX) {
            return Err(Error::argument("the addresses overflow: the message reaches outside the address space"));
        }
        Ok(layout)
    }

    /// Checks an array that a caller passed as `name`.
    #[inline]
    pub fn array(name: &str, address: u64, length: u64, element_bytes: u64, alignment: u64) -> Result<Layout> {
        if length > 0 && !address.is_multiple_of(alignment) {
            return Err(Error::argument(format!("{name} ({address:#x}) is not aligned to {alignment} bytes")));
        }
        Layout::new(address, length.saturating_mul(element_bytes), &[], &[]).map_err(|error| error.within(name))
    }

    /// `runs` runs of `run` bytes, `stride` apart, in memory that has been checked.
    pub(super) fn strided(address: u64, run: u64, runs: u64, stride: u64) -> Layout {
        let mut layout = Layout { address, run, bytes: run * runs, ..Layout::default() };
        if runs > 1 && run > 0 {
            layout.push(Axis { extent: runs, stride: stride as i64 });
        }
        Layout { run: layout.run.min(layout.bytes), ..layout }
    }

    pub(super) fn shaped(address: u64, run: u64, runs: u64, shape: Shape) -> Layout {
        Layout { address, run, bytes: run * runs, shape }
    }

    fn push(&mut self, axis: Axis) {
        let Shape::Grid { dims, axes } = &mut self.shape else { unreachable!("only a grid has axes") };
        match axes[..usize::from(*dims)].last_mut() {
            None if axis.stride == self.run as i64 => self.run *= axis.extent,
            Some(last) if last.stride.checked_mul(last.extent as i64) == Some(axis.stride) => {
                last.extent *= axis.extent
            }
            _ => {
                axes[usize::from(*dims)] = axis;
                *dims += 1;
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn run(&self) -> u64 {
        self.run
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn axes(&self) -> &[Axis] {
        if let Shape::Grid { dims, axes } = &self.shape { &axes[..usize::from(*dims)] } else { &[] }
    }

    pub fn is_contiguous(&self) -> bool {
        matches!(self.shape, Shape::Grid { dims: 0, .. })
    }

    /// Unlike a contiguous layout, it may be counted.
    pub fn has_no_gaps(&self) -> bool {
        self.is_contiguous() || self.is_counted()
    }

    pub fn is_counted(&self) -> bool {
        matches!(self.shape, Shape::Counted { .. })
    }

    /// Whether there is nothing to move, not even a count.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && !self.is_counted()
    }

    /// The bytes that a counted layout holds with this count, or `None` if that is out of range.
    pub fn bytes_for_count(&self, count: i64) -> Option<u64> {
        u64::try_from(count).ok()?.checked_mul(self.run).filter(|&bytes| bytes <= self.bytes)
    }

    pub fn run_count(&self) -> u64 {
        self.bytes.checked_div(self.run).unwrap_or(0)
    }

    pub fn at(self, address: u64) -> Layout {
        Layout { address, ..self }
    }

    fn wide_span(&self) -> Range<i128> {
        let length = match self.shape {
            Shape::Grid { .. } => self.run,
            Shape::Indexed { array_bytes, .. } => array_bytes,
            Shape::Counted { .. } => self.bytes,
        };
        let mut span = i128::from(self.address)..i128::from(self.address) + i128::from(length);
        for axis in self.axes() {
            let reach = i128::from(axis.extent - 1) * i128::from(axis.stride);
            *(if reach < 0 { &mut span.start } else { &mut span.end }) += reach;
        }
        span
    }

    /// From the lowest byte to just past the highest.
    #[inline]
    pub fn span(&self) -> Range<u64> {
        if self.is_contiguous() {
            return self.address..self.address + self.bytes;
        }
        let span = self.wide_span();
        span.start as u64..span.end as u64
    }

    pub fn address_of_run(&self, mut index: u64) -> u64 {
        self.axes().iter().fold(self.address, |address, axis| {
            let step = index % axis.extent;
            index /= axis.extent;
            address.wrapping_add_signed(step as i64 * axis.stride)
        })
    }

    /// Visits, in travelling order, the memory of `bytes` bytes that come after the first `skip`. It is not for an
    /// indexed layout, whose offsets have to be read.
    pub fn for_each_row(&self, skip: u64, bytes: u64, mut visit: impl FnMut(Row)) {
        let Some(&Axis { extent, stride }) = self.axes().first() else {
            return visit(Row { address: self.address + skip, stride: 0, count: 1, bytes });
        };
        // Each axis's index is carried from row to row, since dividing takes as long as copying a short row.
        let (mut indices, mut runs) = ([0; MAX_DIMS], skip / self.run);
        let (mut address, mut within, mut left) = (self.address_of_run(runs), skip % self.run, bytes);
        for (index, axis) in indices.iter_mut().zip(self.axes()) {
            (*index, runs) = (runs % axis.extent, runs / axis.extent);
        }
        while left > 0 {
            let row = match extent - indices[0] {
                _ if within != 0 || left < self.run => {
                    Row { address: address + within, stride, count: 1, bytes: (self.run - within).min(left) }
                }
                count if count * self.run <= left => Row { address, stride, count, bytes: self.run },
                _ => Row { address, stride, count: left / self.run, bytes: self.run },
            };
            (within, left) = (0, left - row.count * row.bytes);
            let mut steps = row.count;
            visit(row);
            for (index, axis) in indices.iter_mut().zip(self.axes()) {
                let next = if *index + steps < axis.extent { *index + steps } else { 0 };
                address = address.wrapping_add_signed((next as i64 - *index as i64) * axis.stride);
                (*index, steps) = (next, 1);
                if next != 0 {
                    break;
                }
            }
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::hash::Random;

    /// A random layout, and the address of each of its bytes by the definition in the header.
    pub fn random_layout(random: &mut Random) -> (Layout, Vec<u64>) {
        let (address, element) = (1_000_000 + random.below(200), 1 + random.below(6));
        let (mut extents, mut strides, mut dense) = (Vec::new(), Vec::new(), element as i64);
        for _ in 0..random.below(5) {
            extents.push(1 + random.below(4) as i64);
            strides.push(if random.below(2) == 0 { dense } else { random.below(120) as i64 - 60 });
            dense = strides.last().unwrap() * extents.last().unwrap();
        }
        let mut addresses: Vec<u64> = (address..address + element).collect();
        for (extent, stride) in extents.iter().zip(&strides) {
            let inner = addresses;
            addresses =
                (0..*extent).flat_map(|i| inner.iter().map(move |a| a.wrapping_add_signed(i * stride))).collect();
        }
        (Layout::new(address, element, &extents, &strides).unwrap(), addresses)
    }

    #[test]
    fn any_slice_visits_the_bytes_of_the_definition_in_order() {
        let mut random = Random(1);
        for _ in 0..3000 {
            let (layout, expected) = random_layout(&mut random);
            assert_eq!(layout.bytes(), expected.len() as u64);
            assert_eq!(layout.span(), *expected.iter().min().unwrap()..expected.iter().max().unwrap() + 1);
            let skip = random.below(layout.bytes());
            let bytes = 1 + random.below(layout.bytes() - skip);
            let mut seen = Vec::new();
            layout.for_each_row(skip, bytes, |row| {
                let starts = (0..row.count as i64).map(|i| row.address.wrapping_add_signed(i * row.stride));
                seen.extend(starts.flat_map(|start| start..start + row.bytes));
            });
            assert_eq!(seen, expected[skip as usize..][..bytes as usize]);
        }
    }

    #[test]
    fn a_dense_array_is_contiguous() {
        assert_eq!(Layout::new(64, 8, &[4, 1, 5], &[8, 999, 32]), Ok(Layout::contiguous(64, 160)));
    }

    #[test]
    fn nonsense_is_refused_and_emptiness_is_not() {
        let text = |result: Result<Layout>| result.unwrap_err().text;
        assert!(text(Layout::new(64, 8, &[-1], &[8])).contains("negative"));
        assert!(text(Layout::new(64, 8, &[i64::MAX, 4], &[8, 8])).contains("overflow"));
        assert!(text(Layout::new(64, u64::MAX, &[], &[])).contains("overflow"));
        assert!(text(Layout::new(64, 8, &[3], &[i64::MAX])).contains("overflow"));
        assert!(text(Layout::new(64, 8, &[3], &[-64])).contains("overflow"));
        assert!(text(Layout::new(0, 8, &[], &[])).contains("null"));
        assert_eq!(Layout::new(0, 8, &[i64::MAX, 0], &[1, 1]).unwrap().bytes(), 0);
    }
}
