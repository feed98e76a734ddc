// Anything that all ranks do together, with seeded inputs and a model of its result.
#pragma once

#include "memory.hpp"
#include "rank.hpp"

namespace suite {

class Operation {
public:
  virtual ~Operation() = default;

  /// Writes the round's inputs. The round before must have finished.
  virtual void prepare(int round) = 0;
  virtual gpuwire_status post() = 0;
  virtual void expect_result(int round) const = 0;
  /// What must hold after a failure too.
  virtual void expect_guards() const = 0;

  gpuwire_status post_and_wait() {
    const gpuwire_status status = post();
    return status == GPUWIRE_OK && !on_host_ ? TRACED(gpuwire_wait_stream(comm_, stream_)) : status;
  }

  /// Prepares, posts and waits, and checks the result if the library says OK.
  gpuwire_status attempt(int round) {
    prepare(round);
    const gpuwire_status status = post_and_wait();
    if (status == GPUWIRE_OK) expect_result(round);
    return status;
  }

  void run(int round = 0) { expect_status(attempt(round), GPUWIRE_OK); }

protected:
  /// `on_host` is for a blocking call on host memory.
  Operation(Rank &rank, gpuwire_comm *comm, bool on_host)
      : rank_(rank), comm_(comm), on_host_(on_host), device_(on_host ? cpu_ : rank.device), stream_(device_.stream) {}

  Rank &rank_;
  gpuwire_comm *const comm_;
  const bool on_host_;
  const Device cpu_{};
  const Device &device_;
  const Stream stream_;
};

} // namespace suite
