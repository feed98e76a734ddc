#pragma once

#include "../timing.hpp"
#include "loops/contender.hpp"

namespace bench {

// Collective. Contenders take turns at the whole loop, each time from the same start, and every turn's result is
// compared with the reference's. A sample is one turn's time for a step.
RowResult time_loop(const Rig &rig, const LoopCatalogue &catalogue, const Loop &loop, double seconds);

}  // namespace bench
