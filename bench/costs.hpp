// What gpuwire costs besides the time of an exchange.
#pragma once

#include "report.hpp"

namespace bench {

// Collective.
void measure_costs(Rig &rig, Report &report);

}  // namespace bench
