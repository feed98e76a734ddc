// The GPU's peers in the collectives' rows.
#pragma once

#include "collectives/contender.hpp"

namespace bench {

// Collective, and starts NCCL.
void add_nccl_collectives(Catalogue &catalogue, const Rig &rig, Facts &facts);
void add_cub(Catalogue &catalogue, const Rig &rig);

}  // namespace bench
