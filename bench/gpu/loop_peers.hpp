// The GPU's peers in the time loops. Each function is collective, and starts its peer.
#pragma once

#include <new>

#include "cuda.hpp"
#include "loops/contender.hpp"

namespace bench {

void add_nccl_loops(LoopCatalogue &catalogue, const Rig &rig, Facts &facts);
void add_flagged_loops(LoopCatalogue &catalogue, const Rig &rig, Facts &facts);
void add_nvshmem_loops(LoopCatalogue &catalogue, const Rig &rig, Facts &facts);

// The word that spin_until sets. With unified addressing, the host and the kernels share its address.
class TimeoutFlag {
 public:
  TimeoutFlag() {
    void *word;
    CHECK_CUDA(cudaHostAlloc(&word, sizeof(int), cudaHostAllocMapped));
    word_ = new (word) int{0};
  }
  ~TimeoutFlag() { CHECK_CUDA(cudaFreeHost(word_)); }
  TimeoutFlag(const TimeoutFlag &) = delete;
  TimeoutFlag &operator=(const TimeoutFlag &) = delete;

  int *get() const { return word_; }
  // For after the stream has finished.
  void check(const char *contender) const {
    if (*word_) fail(contender, "a kernel gave up waiting for another rank");
  }

 private:
  int *word_;
};

// A peer whose kernel knows the halos' size, and so can do only halo and cg.
class HaloOnlyLoop : public LoopContender {
 public:
  using LoopContender::LoopContender;

 private:
  void exchange(const std::vector<Transfer> &) final { fail("exchange", "this peer exchanges only halos"); }
};

}  // namespace bench
