// gpuwire.hpp when something goes wrong: what is thrown, and what unwinding does.
#include <future>

#include "harness.hpp"

namespace {

using gpuwire::Communicator;
using gpuwire::Error;
using gpuwire::Group;
using gpuwire::Status;
using harness::contains;
using harness::on_ranks;
using namespace std::chrono_literals;

struct Trouble {};

Error failed_receive(Communicator& comm, int peer) {
  int value = 0;
  return THROWN(Group(comm).recv(&value, 1, peer, 0).post().wait());
}

void bad_arguments_leave_it_usable(Communicator& comm) {
  double value = 0;
  const Error error = THROWN(Group(comm).send(&value, 1, 99, 0));
  EXPECT(error.status() == Status::argument && contains(error.what(), "99") && error.culprit() == -1);
  // This count times 8 wraps round to 8.
  const std::size_t wraps = (std::size_t{1} << 61) + 1;
  EXPECT(contains(THROWN(Group(comm).send(&value, wraps, 0, 0)).what(), "overflows"));
  EXPECT(contains(THROWN(gpuwire::strided(&value, {2}, {wraps})).what(), "overflows"));
  EXPECT(THROWN(Group(comm).send(gpuwire::strided(&value, {-1}, {1}), 0, 0)).status() == Status::argument);
  EXPECT(THROWN(comm.set_timeout(-1ms)).status() == Status::argument);
  comm.barrier();
}

void bad_device_fails_on_every_rank(int rank, harness::Sum& sum) {
  gpuwire::Config config;
  if (rank == 1) config.device = -1;
  const Error error = THROWN(Communicator(rank, 2, sum, config));
  EXPECT(error.status() == Status::argument && error.culprit() == 1 && error.report() == std::string(error.what()));
}

void callback_exception_is_nested() {
  bool nested = false;
  try {
    Communicator comm(0, 2, [](std::uint64_t*, std::size_t, gpuwire::Seconds) { throw Trouble{}; });
  } catch (const Error& error) {
    EXPECT(error.status() == Status::callback);
    try {
      std::rethrow_if_nested(error);
    } catch (const Trouble&) {
      nested = true;
    }
  }
  EXPECT(nested);
}

void timeout_names_the_silent_rank() {
  std::promise<void> failed;
  on_ranks(2, [&](Communicator& comm) {
    if (comm.rank() == 1) return failed.get_future().wait();
    comm.set_timeout(200ms);
    const Error error = failed_receive(comm, 1);
    EXPECT(error.status() == Status::timeout && error.culprit() == 1 && contains(error.report(), "rank 1"));
    EXPECT(comm.status() == Status::timeout && THROWN(comm.check()).culprit() == 1);
    failed.set_value();
  });
}

void names_and_delays() {
  std::promise<void> announced, failed;
  on_ranks(2, [&](Communicator& comm) {
    int value = 0;
    if (comm.rank() == 1) {
      {
        const gpuwire::ExpectedDelay delay(comm, 10min, "a checkpoint");
        { const gpuwire::ExpectedDelay inner(comm, 1ms, "one of its fields"); }
        announced.set_value();
        std::this_thread::sleep_for(600ms);
      }
      Group(comm).send(&value, 1, 0, 0).post().wait();
      return failed.get_future().wait();
    }
    announced.get_future().wait();
    comm.set_name("ocean");
    comm.set_step(50);
    comm.set_timeout(200ms);
    Group halo(comm);
    halo.set_name("halo").recv(&value, 1, 1, 0).post().wait();
    // The delay has ended with its scope.
    const Error error = THROWN(halo.post().wait());
    EXPECT(error.status() == Status::timeout && gpuwire::await_report());
    EXPECT(contains(error.what(), "in \"ocean\"") && contains(error.what(), "exchange 2 (\"halo\", step 50)"));
    failed.set_value();
  });
}

void abort_carries_its_reason(Communicator& comm) {
  if (comm.rank() == 1) {
    comm.abort(std::string("100%s negative density"));
    EXPECT(comm.status() == Status::aborted);
    return;
  }
  const Error error = failed_receive(comm, 1);
  EXPECT(error.status() == Status::peer && error.culprit() == 1 && contains(error.report(), "100%s negative density"));
}

void unwinding_aborts(Communicator& comm) {
  if (comm.rank() == 0) {
    const Error error = failed_receive(comm, 1);
    EXPECT(error.status() == Status::peer && error.culprit() == 1 && contains(error.what(), "C++ exception"));
    return;
  }
  try {
    const Communicator doomed = std::move(comm);
    throw Trouble{};
  } catch (const Trouble&) {
  }
}

/// A communicator that lives its whole life inside a destructor is not the exception's victim.
void life_during_unwinding_is_orderly() {
  std::promise<void> left;
  on_ranks(2, [&](Communicator& comm) {
    if (comm.rank() == 0) {
      left.get_future().wait();
      std::this_thread::sleep_for(100ms);
      EXPECT(comm.status() == Status::ok);
      return;
    }
    struct CleanUp {
      Communicator& comm;
      ~CleanUp() { const Communicator last_owner = std::move(comm); }
    };
    try {
      const CleanUp clean_up{comm};
      throw Trouble{};
    } catch (const Trouble&) {
      left.set_value();
    }
  });
}

void unwinding_a_group_aborts_only_in_mid_exchange() {
  std::promise<void> idle, unwound;
  on_ranks(2, [&](Communicator& comm) {
    int value = 0;
    try {
      Group finished(comm);
      finished.send(&value, 1, gpuwire::no_peer, 0).post().wait();
      throw Trouble{};
    } catch (const Trouble&) {
    }
    comm.barrier();
    if (comm.rank() == 0) {
      idle.set_value();
      unwound.get_future().wait();
      EXPECT(contains(failed_receive(comm, 1).what(), "in the middle of its exchange"));
      return;
    }
    idle.get_future().wait();
    try {
      Group unfinished(comm);
      unfinished.recv(&value, 1, 0, 0).post();
      EXPECT(!unfinished.test() && !comm.drain(0s));
      throw Trouble{};
    } catch (const Trouble&) {
      EXPECT(comm.status() == Status::aborted && comm.drain(0s));
      unwound.set_value();
    }
  });
}

}  // namespace

int main() {
  on_ranks(2, bad_arguments_leave_it_usable);
  harness::on_threads(2, bad_device_fails_on_every_rank);
  callback_exception_is_nested();
  timeout_names_the_silent_rank();
  names_and_delays();
  on_ranks(2, abort_carries_its_reason);
  on_ranks(2, unwinding_aborts);
  life_during_unwinding_is_orderly();
  unwinding_a_group_aborts_only_in_mid_exchange();
}
