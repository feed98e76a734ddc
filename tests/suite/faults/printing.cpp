// A standard error that takes nothing must not stand between a failure and its handling.
#include "../harness/process.hpp"
#include "../parts.hpp"
#include "broken_stderr.hpp"
#include "fixture.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace suite {
namespace {

/// Runs `call`, and fails the case if it blocks, sooner than the runner would.
template <class Call> void expect_return_within(Rank &rank, const char *what, double limit, Call call) {
  std::atomic<bool> returned{false};
  std::thread timer([&] {
    if (!eventually(limit + rank.options.slack, [&] { return returned.load(); })) fail(text(what, " is blocked"));
  });
  call();
  returned = true;
  timer.join();
}

// Whether the caller or a thread of the library's gets to the report first is a race, so run it several times.
void abort_several_alone(Rank &rank) {
  gpuwire_config config = rank.creation().config;
  config.transport = GPUWIRE_TRANSPORT_HOST;
  config.timeout_s = cleanup_limit;
  std::vector<Comm> comms;
  for (int count = 0; count < 16; ++count) comms.push_back(rank.create_alone(config));
  for (const Comm &comm : comms) {
    expect_return_within(rank, "abort", one_second, [&] { EXPECT_OK(gpuwire_abort(comm, "unheard")); });
  }
  for (Comm &comm : comms) expect_return_within(rank, "destroy", cleanup_limit, [&] { comm.destroy(); });
}

void abort_unprinted(Rank &rank) {
  Fixture fixture(rank, long_timeout);
  const Transfer stuck(rank, fixture.comm, {}, fixture.is_victim ? End{rank.left, KiB} : End{});
  EXPECT_OK(stuck.start(0));
  fixture.begin();
  Verdict verdict = fixture.lost(fixture.victim);
  if (fixture.is_victim) {
    expect_return_within(rank, "abort", one_second, [&] { EXPECT_OK(gpuwire_abort(fixture.comm, "unheard")); });
    verdict = {GPUWIRE_ERR_ABORTED, fixture.victim};
  }
  verdict.mentions.push_back("unheard");
  fixture.expect(fixture.await_failure(), verdict, one_second);
  fixture.end();
}

// Nobody waits, so only the watchdog can free the stream.
void timeout_unprinted(Rank &rank) {
  Fixture fixture(rank, rank.options.timeout);
  const Transfer stuck(rank, fixture.comm, {}, rank.left == fixture.victim ? End{rank.left, MiB} : End{});
  fixture.begin();
  EXPECT_OK(stuck.start(0));
  expect_return_within(rank, "the stream", fixture.timeout + one_second, [&] { rank.device.synchronize(rank.stream); });
  fixture.expect(fixture.await_failure(), fixture.timed_out_on(fixture.victim), fixture.timeout + one_second);
  fixture.end();
}

// A descriptor of the library's that took the number of standard error would get all that is printed.
void standard_descriptors_are_free(Rank &rank) {
  for (const int descriptor : {STDIN_FILENO, STDERR_FILENO}) close(descriptor);
  Fixture fixture(rank, long_timeout);
  const std::string text(64 * KiB, 'x');
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
  Transfer(rank, fixture.comm, KiB).run();
  rank.barrier();
  abort_unprinted(rank);
}

// With a trace, even a healthy destroy has a summary to print.
void summary_unprinted(Rank &rank) {
  std::string path = std::filesystem::temp_directory_path() / "gpuwire-suite-XXXXXX";
  EXPECT(close(mkstemp(path.data())) == 0, "cannot make ", path);
  const ScopedVariable tracing("GPUWIRE_TRACE", path.c_str());
  Fixture fixture(rank, long_timeout);
  unlink(path.c_str());
  Transfer(rank, fixture.comm, KiB).run();
  rank.barrier();
  expect_return_within(rank, "destroy", cleanup_limit, [&] { fixture.comm.destroy(); });
}

void exit_unprinted(Rank &rank, bool aborts) {
  Creation creation = rank.creation();
  creation.config.on_failure = GPUWIRE_ON_FAILURE_EXIT;
  Fixture fixture(rank, aborts ? long_timeout : rank.options.timeout, creation);
  const Transfer stuck(rank, fixture.comm, {}, {rank.left, KiB});
  rank.announce_exit(GPUWIRE_EXIT_STATUS);
  fixture.begin();
  expect_return_within(rank, "the exit", (aborts ? 0 : fixture.timeout) + cleanup_limit, [&] {
    if (fixture.is_victim && aborts) gpuwire_abort(fixture.comm, "unheard");
    if (fixture.is_victim && !aborts) EXPECT_OK(stuck.start(0));
    for (;;) pause();
  });
}

} // namespace

void plan_printing(Plan &plan) {
  const std::pair<const char *, BrokenStderr::Kind> kinds[] = {{"full", BrokenStderr::Kind::full},
                                                               {"closed", BrokenStderr::Kind::closed}};
  const std::pair<const char *, void (*)(Rank &)> bodies[] = {
      {"abort", abort_unprinted},
      {"abort/several", abort_several_alone},
      {"watchdog", timeout_unprinted},
      {"destroy", summary_unprinted},
      {"exit-on-abort", [](Rank &rank) { exit_unprinted(rank, true); }},
      {"exit-on-timeout", [](Rank &rank) { exit_unprinted(rank, false); }}};
  plan.add("stderr/absent", standard_descriptors_are_free).with_ranks(2).in_own_processes({"GPUWIRE_LOG=info"});
  for (const auto &kind : kinds) {
    for (const auto &body : bodies) {
      const auto run = [kind, body](Rank &rank) {
        // It is never mended, so the runner also sees whether the process can still exit.
        static const BrokenStderr *const broken [[maybe_unused]] = new BrokenStderr(kind.second);
        body.second(rank);
      };
      plan.add(text("stderr/", kind.first, "/", body.first), run).with_ranks(2).in_own_processes({"GPUWIRE_LOG=warn"});
    }
  }
}

} // namespace suite
