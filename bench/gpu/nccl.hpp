// NCCL, loaded at run time: the benchmark builds without it, and meets the same release as gpuwire does.
#pragma once

#include "cuda.hpp"
#include "plan.hpp"

namespace bench {

// Its version, or why it could not be loaded.
std::string describe_nccl();

class NcclComm {
 public:
  // Collective. Null on every rank if any fails, as when ranks share a GPU and NCCL does not allow it.
  static std::shared_ptr<NcclComm> create(const Rig &rig, bool blocking);
  // Collective. A blocking one for both the collectives and the loops, since each is slow to start. Notes the outcome.
  static std::shared_ptr<NcclComm> shared(const Rig &rig, Facts &facts);
  explicit NcclComm(void *comm) : comm_(comm) {}
  ~NcclComm();
  NcclComm(const NcclComm &) = delete;
  NcclComm &operator=(const NcclComm &) = delete;

  // Each returns once its work is on the stream.
  void exchange(const Plan &plan, const backend::Stream &stream) const;
  void exchange(const std::vector<Transfer> &transfers, const backend::Stream &stream) const;
  void sum(const Word *mine, Word *total, const backend::Stream &stream) const;
  void sum(const double *mine, double *total, const backend::Stream &stream) const;
  void broadcast(Word *data, size_t bytes, int root, const backend::Stream &stream) const;
  void allgather(const Word *in, Word *out, size_t bytes, const backend::Stream &stream) const;

 private:
  void *comm_;
};

}  // namespace bench
