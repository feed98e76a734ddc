//! The host's side of kernels/kernels.cu and its headers, whose structs these mirror.

use super::context::Context;
use super::driver::call;
use super::memory::Plain;
use super::stream::Stream;
use crate::error::Result;
use crate::model::{Reduction, exact_sum};
use cudarc::driver::sys::{
    CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue, CUlaunchConfig, CUmodule,
};
use std::borrow::Cow;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

pub(super) const PTX: &str = concat!(include_str!("kernels/kernels.ptx"), "\0");
pub const WARP: u32 = 32;
pub const THREADS: u32 = 256;
pub const INLINE_COPIES: usize = 2;
/// A set of peers is one word. MPS itself takes 48 to 60 clients.
pub const MAX_SIGNALLED_RANKS: usize = 64;
/// Signals of channels that receive are numbered from here, and those of channels that send from 0.
pub const FIRST_RECEIVING_CHANNEL: usize = MAX_SIGNALLED_RANKS;
pub const SIGNALS: usize = 2 * MAX_SIGNALLED_RANKS;

/// Bits of `Launch::marks`: this launch begins an operation, or ends one.
pub const OPEN: u32 = 1;
pub const CLOSE: u32 = 2;
/// What it writes may be read by the host, or by another GPU.
pub const BEYOND_GPU: u32 = 4;
/// The host watches an event for its end, and is told of that only if it has been told of a wait.
pub const ENDS_BY_EVENT: u32 = 64;

/// Of the kernel's `Progress`: when it is not 0, kernels stop waiting.
pub const FAILED_WORD: usize = 3;

/// Bits of an alarm that hold the label; the operation's number is above them.
pub const LABEL_BITS: u32 = 24;

/// In a label, above any rank: the alarm is about this rank's own count.
pub const SENDS_BAD_COUNT: u32 = 1 << (LABEL_BITS - 1);

/// A label that is no rank: two replays have run at once.
pub const OVERLAPPING_REPLAYS: u32 = SENDS_BAD_COUNT - 1;
/// At 3 µs a replay, the monitor may be 0.3 s late before the GPU has to wait for it.
pub const LOG_ENTRIES: u64 = 1 << 17;

/// The device's `Counters` in words: its own, then each signal's three addresses and count, then the wide sum.
pub const COUNTER_WORDS: usize = WIDE_SUM_WORD + exact_sum::WORDS;
pub const WIDE_SUM_WORD: usize = first_word_of_signal(SIGNALS);

/// With more, the words of the wide sum could overflow.
const MAX_SUMMING_BLOCKS: u64 = 1024;
/// A block's fixed costs are those of about so many elements for each thread.
const SUMMED_PER_THREAD: u64 = 16;

pub const fn first_word_of_signal(signal: usize) -> usize {
    7 + 4 * signal
}

#[repr(u8)]
#[derive(Clone, Copy, Default, PartialEq)]
pub enum CopyKind {
    #[default]
    Move,
    Stream,
    Combine,
    Stamp,
    Expect,
    Counted,
    Accumulate,
    Round,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Side {
    pub address: u64,
    pub skip: u64,
    pub run: u64,
    pub list: u64,
    pub dims: u32,
    pub channel: u32,
    pub extents: [u64; 7],
    pub strides: [i64; 7],
}

impl Side {
    pub fn words(&self) -> impl Iterator<Item = u64> + use<> {
        let head = [self.address, self.skip, self.run, self.list, u64::from(self.channel) << 32 | u64::from(self.dims)];
        head.into_iter().chain(self.extents).chain(self.strides.map(|stride| stride as u64))
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Status {
    pub counters: u64,
    pub progress: u64,
    /// Among the operations on the GPU. 0 in a graph, where the kernel takes the one after the last.
    pub number: u64,
    /// Not 0: the id of an operation in a graph of the caller's.
    pub captured: u64,
}

impl Status {
    /// One of ours, or the caller's.
    pub fn is_in_graph(&self) -> bool {
        self.number == 0
    }
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct CopyTask {
    pub from: Side,
    pub to: Side,
    pub bytes: u64,
    pub operand: u64,
    pub first_block: u32,
    pub blocks: u32,
    pub label: u32,
    pub kind: CopyKind,
    pub word: u8,
    pub element: u8,
    pub operator: u8,
    pub operand_first: u64,
}

// SAFETY: integers only, and the size below leaves no room for padding.
unsafe impl Plain for CopyTask {}
const _: () = assert!(size_of::<CopyTask>() == 2 * (40 + 112) + 40);

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Launch {
    pub table: u64,
    pub owners: u64,
    pub status: Status,
    pub copies: u32,
    pub marks: u32,
    pub early_blocks: u32,
    pub slot_bytes: u32,
    pub first_copys_blocks: u64,
    pub signal: [u64; 2],
    pub awaited: [u64; 2],
}

pub type Inline = [CopyTask; INLINE_COPIES];

/// The kinds of batch for which the kernel is compiled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    Nothing,
    Contiguous,
    OneStream,
    Anything,
    /// With index lists or counts, or arithmetic at the end of an operation.
    Irregular,
}

/// The launches round NCCL's collective.
#[derive(Clone, Copy)]
pub enum Phase {
    CopyIn = Variant::Irregular as isize + 1,
    CheckWord,
    CopyOut,
    /// These two take the others' place where NCCL gathers the blocks of a broadcast or an allgather.
    FillSlot,
    EmptySlots,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Gathered {
    pub ranks: u32,
    count: u32,
    element: u32,
    operator: u32,
}

impl Gathered {
    pub fn new(ranks: u32, Reduction { count, element, operator }: Reduction) -> Gathered {
        Gathered { ranks, count: count as u32, element: element as u32, operator: operator as u32 }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ReductionJob {
    pub status: Status,
    pub input: u64,
    pub output: u64,
    pub rounded: u64,
    pub cell: u64,
    pub check_word: u64,
    pub signature: u64,
    pub gathered: Gathered,
    pub bytes: u32,
    pub rank: u32,
    pub marks: u32,
    pub root: u32,
}

pub const NO_ROOT: u32 = u32::MAX;

#[repr(C)]
pub struct SumJob {
    pub input: u64,
    pub count: u64,
    pub counters: u64,
    pub element: u64,
}

const WIDE_SUM: usize = Phase::EmptySlots as usize + 1;
pub(super) const FLAGGED_EXCHANGE: usize = WIDE_SUM + 1;
pub(super) const FLAGGED_COLLECTIVE: usize = WIDE_SUM + 2;

/// By `Variant`, then by `Phase`, and then by the constants above.
const NAMES: [&CStr; FLAGGED_COLLECTIVE + 1] = [
    c"gpuwire_signal",
    c"gpuwire_contiguous",
    c"gpuwire_stream",
    c"gpuwire_anything",
    c"gpuwire_irregular",
    c"gpuwire_copy_in",
    c"gpuwire_check_word",
    c"gpuwire_copy_out",
    c"gpuwire_fill_slot",
    c"gpuwire_empty_slots",
    c"gpuwire_wide_sum",
    c"gpuwire_flagged_exchange",
    c"gpuwire_flagged_collective",
];

impl Variant {
    pub fn of(copies: &[CopyTask]) -> Variant {
        // It indexes with 32 bits, and steps past the end.
        let is_simple = |copy: &CopyTask| copy.from.dims + copy.to.dims == 0 && copy.bytes <= 1 << 31;
        let is_irregular = |copy: &CopyTask| copy.from.list | copy.to.list != 0 || copy.kind == CopyKind::Round;
        match copies {
            [] => Variant::Nothing,
            _ if copies.iter().any(is_irregular) => Variant::Irregular,
            [only] if only.kind == CopyKind::Stream => Variant::OneStream,
            _ if copies.iter().all(|copy| copy.kind != CopyKind::Stream && is_simple(copy)) => Variant::Contiguous,
            _ => Variant::Anything,
        }
    }
}

pub struct Kernel {
    context: Arc<Context>,
    module: usize,
    functions: [usize; NAMES.len()],
    can_start_early: bool,
}

/// From compute capability 9, a kernel can be launched while the one before it ends, and wait for that itself.
fn ptx_that_starts_early() -> String {
    PTX.replacen(".target sm_70", ".target sm_90", 1).replace("// griddepcontrol.wait;", "griddepcontrol.wait;")
}

impl Kernel {
    pub fn load(context: &Arc<Context>) -> Result<Kernel> {
        let (mut module, mut function) = (ptr::null_mut(), ptr::null_mut());
        // A capture records that from CUDA 12.3.
        let can_start_early = context.facts.major_capability >= 9 && context.facts.driver_version >= 12030;
        let ptx = if can_start_early { Cow::from(ptx_that_starts_early()) } else { PTX.into() };
        // SAFETY: the image and the names are C strings, and each result's pointer is alive for its call.
        context.with(|| unsafe {
            call!(context.driver, cuModuleLoadData(&mut module, ptx.as_ptr().cast()))?;
            let mut kernel = Kernel {
                context: context.clone(),
                module: module.expose_provenance(),
                functions: [0; NAMES.len()],
                can_start_early,
            };
            for (name, loaded) in NAMES.iter().zip(&mut kernel.functions) {
                call!(context.driver, cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
                *loaded = function.expose_provenance();
            }
            Ok(kernel)
        })
    }

    /// The context must be current.
    pub fn launch(
        &self,
        variant: Variant,
        blocks: u32,
        launch: &Launch,
        inline: &Inline,
        stream: Stream,
    ) -> Result<()> {
        let parameters = [ptr::from_ref(launch).cast(), ptr::from_ref(inline).cast()];
        let threads = if launch.copies == 0 && [launch.signal, launch.awaited] == [[0; 2]; 2] { 1 } else { THREADS };
        self.start(variant as usize, [blocks, threads, 0], &parameters, (stream, launch.status.is_in_graph()))
    }

    /// The context must be current.
    pub fn launch_phase(&self, phase: Phase, threads: u32, job: &ReductionJob, stream: Stream) -> Result<()> {
        self.start(phase as usize, [1, threads, 0], &[ptr::from_ref(job).cast()], (stream, job.status.is_in_graph()))
    }

    /// The context must be current.
    pub fn launch_sum(&self, job: &SumJob, stream: Stream) -> Result<()> {
        let blocks = job.count.div_ceil(SUMMED_PER_THREAD * u64::from(THREADS)).min(MAX_SUMMING_BLOCKS) as u32;
        if blocks == 0 {
            Ok(())
        } else {
            self.start(WIDE_SUM, [blocks, THREADS, 0], &[ptr::from_ref(job).cast()], (stream, false))
        }
    }

    /// With `starts_early`, which pays in a graph, the kernel must begin with `await_earlier_work`.
    pub(super) fn start(
        &self,
        function: usize,
        [blocks, threads, shared_bytes]: [u32; 3],
        parameters: &[*const c_void],
        (stream, starts_early): (Stream, bool),
    ) -> Result<()> {
        let function = self.functions[function] as CUfunction;
        // SAFETY: all callers pass parameters of the function's types, which the driver copies before returning.
        unsafe {
            let (parameters, extra) = (parameters.as_ptr().cast_mut().cast(), ptr::null_mut());
            if starts_early && self.can_start_early {
                let mut early = CUlaunchAttribute {
                    id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                    pad: [0; 4],
                    value: CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
                };
                let config = CUlaunchConfig {
                    gridDimX: blocks,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: threads,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: shared_bytes,
                    hStream: stream.raw(),
                    attrs: &mut early,
                    numAttrs: 1,
                };
                return call!(self.context.driver, cuLaunchKernelEx(&config, function, parameters, extra));
            }
            call!(
                self.context.driver,
                cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream.raw(), parameters, extra)
            )
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the module is ours.
        self.context.release("cuModuleUnload", |driver| unsafe { (driver.cuModuleUnload)(self.module as CUmodule) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ptx_was_made_from_the_present_source() {
        let sources = [
            include_str!("kernels/kernels.cu"),
            include_str!("kernels/copies.cuh"),
            include_str!("kernels/exact_sum.cuh"),
            include_str!("kernels/flagged.cuh"),
            include_str!("kernels/flagged_collective.cuh"),
            include_str!("kernels/flagged_exchange.cuh"),
            include_str!("kernels/gathered_blocks.cuh"),
            include_str!("kernels/irregular.cuh"),
            include_str!("kernels/primitives.cuh"),
            include_str!("kernels/progress.cuh"),
            include_str!("kernels/recursive_doubling.cuh"),
            include_str!("kernels/reduction.cuh"),
            include_str!("kernels/word_reader.cuh"),
        ];
        let (a, b) = sources.concat().bytes().fold((1, 0), |(a, b), byte| {
            let a = (a + u32::from(byte)) % 65521;
            (a, (b + a) % 65521)
        });
        let stamp = PTX.lines().next().unwrap();
        assert!(stamp.ends_with(&format!("{:08x}", b << 16 | a)), "run scripts/make-ptx.py");
    }

    #[test]
    fn a_kernel_that_starts_early_waits_before_it_touches_memory() {
        let ptx = ptx_that_starts_early();
        assert!(ptx.contains(".target sm_90"));
        for kernel in ptx.split(".entry ").skip(1).filter(|kernel| !kernel.starts_with("gpuwire_wide_sum")) {
            let (before, _) = kernel.split_once("\tgriddepcontrol.wait;").expect("it waits");
            assert!(
                !["ld.global", "st.global", "volatile", "atom.", "bra"].iter().any(|word| before.contains(word)),
                "{before}"
            );
        }
    }

    #[test]
    fn the_launch_has_the_size_that_the_kernel_expects() {
        assert!(PTX.contains(&format!("gpuwire_anything_param_0[{}]", size_of::<Launch>())));
        assert!(PTX.contains(&format!("gpuwire_anything_param_1[{}]", size_of::<Inline>())));
        assert!(PTX.contains(&format!("gpuwire_copy_in_param_0[{}]", size_of::<ReductionJob>())));
        assert!(PTX.contains(&format!("gpuwire_wide_sum_param_0[{}]", size_of::<SumJob>())));
    }
}
