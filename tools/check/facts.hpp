// What a report says of the software and the machines. None of it needs a communicator, which may fail to start.
#pragma once

#include <string>

#include "job.hpp"
#include "options.hpp"

namespace check {

/// The time, the command and the versions.
std::string run_facts(const Job& job, const Options& options);

/// Collective. On rank 0, each rank's system, NVIDIA kernel module and `gpu`.
std::string machine_facts(const Job& job, const std::string& gpu);

/// Collective. On rank 0, a line for each value of a variable, with the ranks that have it.
std::string variable_facts(const Job& job);

}  // namespace check
