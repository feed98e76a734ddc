#pragma once

#include "contender.hpp"

namespace bench {

// Collective. Notes in the --progress file whose turn begins, or nobody's. From that file bench/run tells a hang
// from slow work, and which contender to leave out after a hang or a crash.
void announce(const Rig &rig, const std::string &contender = "");

}  // namespace bench
