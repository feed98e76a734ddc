//! The loops that copy between a layout in host memory and packed bytes, in either direction.
#![allow(unsafe_code)]

use crate::model::{Axis, Layout, Row, Shape};
use crate::os::prefetch;
use std::ptr;

/// The packed side of a copy, which moves on with each piece. With `PACKS` it is the target.
struct Packed<const PACKS: bool>(u64);

/// Calls a method with its last argument a constant where that is a usual size, so that each copy is inlined.
macro_rules! with_constant_size {
    ($packed:ident.$method:ident($($argument:expr),*; $bytes:expr)) => {
        match $bytes {
            4 => $packed.$method($($argument,)* 4),
            8 => $packed.$method($($argument,)* 8),
            16 => $packed.$method($($argument,)* 16),
            bytes => $packed.$method($($argument,)* bytes),
        }
    };
}

/// Every method needs what `copy` does, for the pieces that it is given.
impl<const PACKS: bool> Packed<PACKS> {
    #[inline(always)]
    unsafe fn piece(&mut self, address: u64, bytes: u64) {
        let (from, to) = if PACKS { (address, self.0) } else { (self.0, address) };
        // SAFETY: the caller vouches for it.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes as usize) };
        self.0 += bytes;
    }

    #[inline(always)]
    unsafe fn row(&mut self, mut address: u64, Axis { extent, stride }: Axis, bytes: u64) {
        const UNROLLED: u64 = 4;
        let groups = if bytes <= 16 { extent / UNROLLED } else { 0 };
        // SAFETY: the caller vouches for it.
        unsafe {
            for _ in 0..groups {
                for _ in 0..UNROLLED {
                    self.piece(address, bytes);
                    address = address.wrapping_add_signed(stride);
                }
            }
            for _ in groups * UNROLLED..extent {
                self.piece(address, bytes);
                address = address.wrapping_add_signed(stride);
            }
        }
    }

    #[inline(always)]
    unsafe fn plane(&mut self, mut address: u64, [inner, outer]: [Axis; 2], bytes: u64) {
        for _ in 0..outer.extent {
            // SAFETY: the caller vouches for it.
            unsafe { self.row(address, inner, bytes) };
            address = address.wrapping_add_signed(outer.stride);
        }
    }

    #[inline(always)]
    unsafe fn listed(&mut self, array: u64, offsets: &[u64], bytes: u64) {
        const GROUPS_AHEAD: usize = 8;
        let (groups, rest) = offsets.as_chunks::<4>();
        // SAFETY: the caller vouches for it.
        unsafe {
            for (at, group) in groups.iter().enumerate() {
                // A processor overlaps the cache misses of scattered loads by itself, but few of those of stores.
                if !PACKS && let Some(later) = groups.get(at + GROUPS_AHEAD) {
                    later.iter().for_each(|offset| prefetch::for_writing(array + offset));
                }
                for offset in group {
                    self.piece(array + offset, bytes);
                }
            }
            for offset in rest {
                self.piece(array + offset, bytes);
            }
        }
    }

    #[inline(never)]
    unsafe fn part_of_list(mut self, layout: &Layout, skip: u64, bytes: u64) {
        // SAFETY: the caller vouches for it.
        let (offsets, run, end) = (unsafe { offsets_of(layout) }, layout.run(), skip + bytes);
        // A slot may end in the middle of an element.
        let (head, whole) = ((skip.next_multiple_of(run) - skip).min(bytes), skip.div_ceil(run)..end / run);
        // SAFETY: as above.
        unsafe {
            if head > 0 {
                self.piece(layout.address + offsets[(skip / run) as usize] + skip % run, head);
            }
            if head < bytes {
                with_constant_size!(self.listed(layout.address, &offsets[whole.start as usize..whole.end as usize]; run));
            }
            if head < bytes && end % run > 0 {
                self.piece(layout.address + offsets[whole.end as usize], end % run);
            }
        }
    }

    #[inline(never)]
    unsafe fn part_of_grid(mut self, layout: &Layout, skip: u64, bytes: u64) {
        let plane = match *layout.axes() {
            [inner] => Some([inner, Axis { extent: 1, stride: 0 }]),
            [inner, outer] => Some([inner, outer]),
            _ => None,
        };
        // SAFETY: the caller vouches for it.
        unsafe {
            match plane.filter(|_| bytes == layout.bytes()) {
                // Finding the rows of a small face one by one would take longer than copying them.
                Some(axes) => with_constant_size!(self.plane(layout.address, axes; layout.run())),
                None => layout.for_each_row(skip, bytes, |Row { address, stride, count, bytes }| {
                    with_constant_size!(self.row(address, Axis { extent: count, stride }; bytes))
                }),
            }
        }
    }
}

/// # Safety
/// The layout must be indexed, and its list allocated and unchanged for as long as the result is used.
pub unsafe fn offsets_of(layout: &Layout) -> &[u64] {
    let &Shape::Indexed { offsets, .. } = layout.shape() else { unreachable!("only a list has offsets") };
    assert!(offsets != 0 && offsets.is_multiple_of(8));
    // SAFETY: it has an offset for each run.
    unsafe { std::slice::from_raw_parts(offsets as *const u64, layout.run_count() as usize) }
}

/// Copies `bytes` bytes of the layout, after its first `skip`, to `packed` if `PACKS`, and else from there.
///
/// # Safety
/// The range must lie in the layout, and each side be readable or writable as that needs. They may overlap.
#[inline]
pub unsafe fn copy<const PACKS: bool>(layout: &Layout, skip: u64, bytes: u64, packed: u64) {
    let mut packed = Packed::<PACKS>(packed);
    // SAFETY: the caller vouches for it.
    unsafe {
        match layout.shape() {
            _ if bytes == 0 => {}
            _ if layout.has_no_gaps() => with_constant_size!(packed.piece(layout.address + skip; bytes)),
            Shape::Indexed { .. } => packed.part_of_list(layout, skip, bytes),
            _ => packed.part_of_grid(layout, skip, bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::Random;
    use crate::model::Memory;

    #[test]
    fn any_part_of_a_list_or_a_grid_is_copied_in_travelling_order() {
        let mut random = Random(11);
        let array = Vec::from_iter((0..4096).map(|_| random.below(256) as u8));
        for _ in 0..3000 {
            let run = [1, 3, 4, 8, 16, 24][random.below(6) as usize];
            let extents = [1 + random.below(9), 1 + random.below(3), 1 + random.below(2)];
            let grid = (0..extents.iter().product()).map(|at: u64| {
                at % extents[0] * 40 + at / extents[0] % extents[1] * 400 + at / extents[0] / extents[1] * 1500
            });
            let (mut offsets, is_listed) = (Vec::from_iter(grid), random.below(2) == 0);
            if is_listed {
                offsets.reverse();
            }
            let layout_in = |memory: *const u8| {
                let address = memory.expose_provenance() as u64;
                let list = Layout::contiguous(offsets.as_ptr().expose_provenance() as u64, 8 * offsets.len() as u64);
                match is_listed {
                    true => Layout::contiguous(address, 4096).indexed(run, &list),
                    false => Layout::new(address, run, &extents.map(|extent| extent as i64), &[40, 400, 1500]).unwrap(),
                }
            };
            let places = Vec::from_iter(offsets.iter().flat_map(|&offset| offset as usize..(offset + run) as usize));
            let (length, is_whole) = (places.len() as u64, random.below(3) == 0);
            let skip = if is_whole { 0 } else { random.below(length + 1) };
            let bytes = if is_whole { length } else { random.below(length - skip + 1) };
            let places = &places[skip as usize..][..bytes as usize];

            let (mut packed, mut unpacked, mut expected) = (vec![0; places.len() + 1], vec![0; 4096], vec![0; 4096]);
            let address = packed.as_mut_ptr().expose_provenance() as u64;
            // SAFETY: the layouts lie in the arrays, and `packed` is long enough.
            unsafe {
                copy::<true>(&layout_in(array.as_ptr()), skip, bytes, address);
                copy::<false>(&layout_in(unpacked.as_mut_ptr()), skip, bytes, address);
            }
            assert_eq!(packed, Vec::from_iter(places.iter().map(|&at| array[at]).chain([0])));
            places.iter().for_each(|&at| expected[at] = array[at]);
            assert_eq!(unpacked, expected);
        }
    }
}
