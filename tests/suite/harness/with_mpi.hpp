// Ranks that an MPI launcher starts.
#pragma once

#include "options.hpp"
#include "shared_block.hpp"

#include <gpuwire.h>

namespace suite {

/// The launcher and its options. It exits if the plugin cannot be loaded.
std::vector<std::string> mpi_launcher(const Options &options);

/// Takes the runner's descriptors, and returns in a child. The parent tells the runner how that ends, and then exits,
/// for the launcher to see.
void become_rank_of_launcher(const Options &options);

void start_mpi(const Options &options);
void end_mpi();
/// Null without MPI.
const gpuwire_mpi_table *mpi_table();
/// What an application's own MPI call would do for the transfers that are pending. Other threads do nothing.
void progress_mpi();

} // namespace suite
