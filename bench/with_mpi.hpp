// Peers that give MPI their buffers directly: host memory, or device memory if the MPI is CUDA-aware.
#pragma once

#include "plan.hpp"

namespace bench {

enum class Requests { fresh, persistent };

std::unique_ptr<Contender> make_mpi(const Rig &rig, const Workload &work, Plan plan, Requests requests);

// Adds `name`, `name`-persistent and `name`-packed, on the backend's memory.
void add_mpi(Catalogue &catalogue, const Rig &rig, const std::string &name);
void add_mpi_host_sum(Catalogue &catalogue, const Rig &rig);

}  // namespace bench
