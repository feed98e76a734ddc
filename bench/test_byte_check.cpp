// The benchmark's check of the bytes must fail when an exchange goes wrong, in any of these ways.
#include <cstdio>
#include <functional>

#include "example.h"
#include "kernels.hpp"

using namespace bench;

// Whether the check accepts a one-rank exchange whose copies or memory `spoil` has changed.
static bool accepts(const char *row, const std::function<void(std::vector<Copy> &, const Workload &)> &spoil) {
  constexpr uint64_t round = 2;
  const backend::Stream stream;
  const Workload work(*parse_row(row), 0, 1);
  std::vector<Copy> copies;
  for (const Transfer &transfer : work.transfers) copies.push_back({transfer.sent, transfer.received});
  fill(work, 0, round, stream);
  spoil(copies, work);
  CopyKernel(copies, stream).launch(stream);
  return holds_expected(work, Source::sender, 0, 1, round, stream);
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  bool passed = true;
  for (const char *row : {"3x64B", "faces5", "heat4"}) {
    const auto expect = [&](bool accepted, const char *what, auto spoil) {
      if (accepts(row, spoil) == accepted) return;
      std::printf("%s: %s was %s\n", row, what, accepted ? "refused" : "accepted");
      passed = false;
    };
    expect(true, "a right exchange", [](auto &, auto &) {});
    expect(false, "a lost message", [](auto &copies, auto &) { copies.pop_back(); });
    expect(false, "a short message", [](auto &copies, auto &) { copies[0].from.width -= 1; });
    expect(false, "a swap", [](auto &copies, auto &) { std::swap(copies[0].from, copies.back().from); });
    expect(false, "a stray write", [](auto &, auto &work) {
      const int64_t in_no_message = work.is_strided() ? work.block.index(0, 1, 1, 1) : work.row.words;
      work.arena.data()[in_no_message] ^= 1;
    });
  }
  return finish(passed);
}
