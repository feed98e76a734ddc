// The variables that steer gpuwire, NCCL and CUDA.
#pragma once

#include <string>
#include <vector>

namespace check {

/// A variable as gpuwire reads it: letter case and spaces aside.
std::string setting(const char* name);

/// Call it before any thread starts. A later change of GPUWIRE_DIRECT then need not move the environment, which the
/// threads of MPI and NCCL may be reading.
void reserve_direct_setting();
/// For every communicator that is created from now on.
void turn_direct_off();

/// Each GPUWIRE_, NCCL_ and CUDA_ variable that is not empty, as NAME=value, sorted. A secret's value is withheld.
std::vector<std::string> relevant_variables();

}  // namespace check
