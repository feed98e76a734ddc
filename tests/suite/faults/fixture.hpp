// What every fault case does before and after its fault.
#pragma once

#include "../harness/transfer.hpp"

namespace suite {

/// A timeout that no case may depend on.
constexpr double long_timeout = 300;
/// How soon every rank must know of a death or an abort, and how late a timeout may be.
constexpr double one_second = 1;
/// What drain and destroy may take after a failure: abort waits half a second for peers, and NCCL as long again.
constexpr double cleanup_limit = 5;
/// For a culprit that more than one rank could rightly be.
constexpr int any_rank = -2;

struct Verdict {
  gpuwire_status status;
  int culprit;
  std::vector<std::string> mentions = {};
};

/// A new communicator, connected round the ring. A short timeout applies only once the fixture is armed, so that the
/// healthy steps before a fault cannot run into it.
class Fixture {
public:
  enum class Links { ring, unconnected };

  Fixture(Rank &own_rank, double timeout_s) : Fixture(own_rank, timeout_s, own_rank.creation()) {}
  Fixture(Rank &own_rank, double timeout_s, const Creation &creation, Links links = Links::ring);

  /// Sets the timeout, and waits for the other ranks.
  void arm();
  /// Arms, and marks the fault's moment before any rank goes on.
  void begin();
  /// Exchanges, checking each OK, until that fails.
  static gpuwire_status until_failure(const Transfer &transfer, int first_round = 0);
  /// For a rank that is in no call: polls gpuwire_check.
  gpuwire_status await_failure() const;

  /// Checks the status that a call gave, the time since Mark::fault, and the diagnosis; then makes Mark::noticed.
  void expect(gpuwire_status found, const Verdict &verdict, double limit);
  void expect_untimed(gpuwire_status found, const Verdict &verdict);
  Verdict lost(int who) const;
  Verdict timed_out_on(int who) const;

  /// No rank has seen a failure, and the communicator still works. Then all ranks destroy it.
  void end_healthy();
  /// The stream must come free and the buffers be given back. Then all ranks destroy the communicator.
  void end();
  /// MPI never lets go of a large message to or from a rank that has died.
  bool mpi_may_hold_buffers() const;

  Rank &rank;
  const double timeout;
  /// A rank chosen by the seed.
  const int victim;
  const bool is_victim;
  Comm comm;
};

} // namespace suite
