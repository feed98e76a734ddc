//! Reductions and the barrier.

use super::Communicator;
use super::state::{Prepared, Route, State};
use crate::error::Result;
use crate::gpu::Stream;
use crate::gpu::nccl::sizes_for_every_algorithm;
use crate::group::{Manifest, Purpose, Reduction, Step};
use crate::transport::{Placement, admit_host_memory, copy_host_memory};
use std::time::Instant;

/// A time loop repeats the same few reductions, which are then prepared only once.
const REMEMBERED: usize = 8;

/// The most recently used is last.
pub type PreparedReductions = Vec<((Route, Reduction, Purpose), Prepared)>;

impl Communicator {
    pub fn allreduce(&self, mut reduction: Reduction, stream: Stream) -> Result<()> {
        self.shared.call(|state| {
            let times = state.begin()?;
            let [input, output] = reduction.checked_buffers()?;
            reduction.input = state.transport.admit(input).map_err(|error| error.within("`in`"))?.0.address;
            reduction.output = state.transport.admit(output).map_err(|error| error.within("`out`"))?.0.address;
            let placement = Placement::Within(state.transport.admit_stream(stream)?);
            state.post_reduction(Route::Own, reduction, reduction.purpose(None), placement, times).map(drop)
        })
    }

    pub fn allreduce_host(&self, reduction: Reduction) -> Result<()> {
        self.shared.call(|state| {
            let (_, deadline) = state.begin()?;
            for buffer in reduction.checked_buffers()? {
                admit_host_memory(&buffer, "but this call takes host memory; use gpuwire_allreduce")?;
            }
            // Until something has been posted, running out of time is only BUSY.
            state.finish(state.last_posted, deadline)?;
            let Some(bounce) = state.transport_of(Route::HostMemory).bounce_buffer() else {
                return state.reduce_now(Route::HostMemory, reduction, reduction.purpose(Some(0)), deadline);
            };
            for part in 0..reduction.bytes().div_ceil(bounce.bytes()).max(1) {
                let skip = part * bounce.bytes();
                let bytes = (reduction.bytes() - skip).min(bounce.bytes());
                let piece = Reduction {
                    input: bounce.address,
                    output: bounce.address,
                    count: bytes / reduction.element.bytes(),
                    ..reduction
                };
                copy_host_memory(reduction.input + skip, bounce.address, bytes);
                state.reduce_now(Route::HostMemory, piece, reduction.purpose(Some(part)), deadline)?;
                copy_host_memory(bounce.address, reduction.output + skip, bytes);
            }
            Ok(())
        })
    }

    pub fn barrier(&self) -> Result<()> {
        self.shared.call(|state| {
            let (_, deadline) = state.begin()?;
            state.finish(state.last_posted, deadline)?;
            state.reduce_now(Route::HostMemory, Reduction::BARRIER, Purpose::Barrier, deadline)
        })
    }
}

impl State {
    fn prepare_reduction(&self, route: Route, reduction: &Reduction, purpose: Purpose) -> Result<Prepared> {
        let steps = Step::schedule(self.health.roster.rank, self.health.roster.size());
        let manifest = Manifest::new(purpose, vec![(0, reduction.bytes())]);
        let legs = steps
            .iter()
            .flat_map(|step| step.directions().iter().map(|&direction| (step.peer(), direction, manifest.clone())));
        let itinerary = self.health.itinerary(purpose, legs);
        let transport = self.transport_of(route);
        let program = transport.clone().prepare_reduction(reduction, &itinerary)?;
        Ok(Prepared { program, itinerary, meets_first: transport.meets_first() })
    }

    fn post_reduction(
        &mut self,
        route: Route,
        reduction: Reduction,
        purpose: Purpose,
        placement: Placement,
        times: (Instant, Instant),
    ) -> Result<u64> {
        let key = (route, reduction, purpose);
        let prepared = match self.reductions.iter().rposition(|(known, _)| *known == key) {
            Some(index) => self.reductions.remove(index).1,
            None => self.prepare_reduction(route, &reduction, purpose)?,
        };
        let posted = self.post(&prepared, placement, times);
        if self.reductions.len() == REMEMBERED {
            self.reductions.remove(0);
        }
        self.reductions.push((key, prepared));
        posted
    }

    fn reduce_now(&mut self, route: Route, reduction: Reduction, purpose: Purpose, deadline: Instant) -> Result<()> {
        let began = self.trace.as_ref().map_or(deadline, |_| Instant::now());
        let number = self.post_reduction(route, reduction, purpose, Placement::Alone, (began, deadline))?;
        self.finish_or_fail(route, number, deadline)
    }

    pub(super) fn warm_up_reductions(&mut self, deadline: Instant) -> Result<()> {
        let Some(bounce) = self.transport.bounce_buffer() else {
            return self.reduce_now(Route::HostMemory, Reduction::BARRIER, Purpose::Barrier, deadline);
        };
        for bytes in sizes_for_every_algorithm(bounce.bytes()) {
            let count = bytes / Reduction::BARRIER.element.bytes();
            let reduction = Reduction { input: bounce.address, output: bounce.address, count, ..Reduction::BARRIER };
            self.reduce_now(Route::Own, reduction, Purpose::Barrier, deadline)?;
        }
        Ok(())
    }
}
