// The collectives' rows, each with its check. A contender supplies only the call.
#pragma once

#include "platform.hpp"

namespace bench {

// A broadcast, an allgather or an all-to-all. A broadcast's `in` is its `out`.
class Distribution : public Contender {
 public:
  Distribution(const Rig &rig, const Workload &work);

  int period() const final { return kind_ == Kind::broadcast && !work_.row.has_fixed_root ? rig_.ranks : 1; }
  bool gives_right_result() final;

 private:
  std::vector<Word> host_arena_;  // stands in for the arena, if that is on a GPU and the row is of host memory
  int root_ = broadcast_root;

 protected:
  // The ranks take turns, so that a broadcast is timed until its bytes have arrived. A fixed root could run ahead.
  int next_root();

  const Kind kind_;
  const size_t bytes_;  // of one rank's part
  Word *const in_, *const out_;
};

struct Located {
  double value;
  int64_t location;
};

// Another rank has the minimum each time, and every run is checked.
class MinimumLocation : public Contender {
 public:
  using Contender::Contender;

  void run() final;
  bool gives_right_result() final;

 private:
  virtual Located reduce(Located mine) = 0;

  int64_t runs_ = 0;
  bool was_always_right_ = true;
};

// The sum of the row's summands.
class ArraySum : public Contender {
 public:
  enum class Promise { exact, rounded, rounded_of_own_rank };

  ArraySum(const Rig &rig, const Workload &work, Promise promise);

  bool gives_right_result() final;

 protected:
  const double *const in_;
  const size_t count_;
  double *const sum_;  // in the backend's memory

 private:
  double result();

  const Promise promise_;
};

// These add only what the options want.
void add_gpuwire_collectives(Catalogue &catalogue, const Rig &rig);
// `name` does the rows of host memory, or those of device memory.
void add_mpi_collectives(Catalogue &catalogue, const Rig &rig, const std::string &name, bool on_device);
// Collective. The platform's peers for device memory; notes which could not start.
void add_device_collectives(Catalogue &catalogue, const Rig &rig, Facts &facts);

}  // namespace bench
