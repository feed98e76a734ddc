#include "kernels.hpp"

#include <algorithm>
#include <cstring>

#include "scramble.h"

namespace bench {
namespace kernels {

struct Pattern {
  const Word *arena;
  uint64_t round;

  // Read as a double, every word is finite and normal, so the stencil runs at its usual speed on it.
  HOST_DEVICE Word of(int rank, const Word *place) const {
    return scramble(scramble(round << 32 | unsigned(rank)) + (place - arena)) >> 3 | Word{1} << 61;
  }
};

struct Fill {
  Word *arena;
  Pattern pattern;
  int rank;

  HOST_DEVICE void operator()(int64_t i) const { arena[i] = pattern.of(rank, arena + i); }
};

// Also puts back what was there before, so that the whole arena can then be checked for stray writes.
struct CheckReceives {
  const Transfer *transfers;
  int64_t longest;
  Pattern pattern;
  Source source;
  int rank, ranks;
  int *wrong;

  HOST_DEVICE void operator()(int64_t index) const {
    const Transfer &transfer = transfers[index / longest];
    const auto i = static_cast<unsigned>(index % longest);
    if (i >= transfer.sent.words()) return;
    Word expected = 0;
    if (source == Source::sum_of_ranks) {
      for (int other = 0; other < ranks; ++other) expected += pattern.of(other, transfer.sent.at(i));
    } else {
      expected = pattern.of(source == Source::sender ? transfer.from_rank : rank, transfer.sent.at(i));
    }
    Word *received = transfer.received.at(i);
    if (*received != expected) *wrong = 1;
    *received = pattern.of(rank, received);
  }
};

struct CheckUnchanged {
  Pattern pattern;
  int rank;
  int *wrong;

  HOST_DEVICE void operator()(int64_t i) const {
    if (pattern.arena[i] != pattern.of(rank, pattern.arena + i)) *wrong = 1;
  }
};

#ifdef __CUDACC__

constexpr unsigned words_per_block = 256;

// Each thread block gets an equal share, so that a face and a corner can go in one launch with no idle blocks.
std::vector<Copy> share_out(const std::vector<Copy> &copies) {
  std::vector<Copy> shares;
  for (Copy copy : copies) {
    for (; copy.first < copy.from.words(); copy.first += words_per_block) shares.push_back(copy);
  }
  return shares;
}

__global__ void copy_shares(const Copy *__restrict__ shares) {
  const Copy share = shares[blockIdx.x];
  const unsigned i = share.first + threadIdx.x;
  if (i < share.from.words()) *share.to.at(i) = *share.from.at(i);
}

void run(const backend::Array<Copy> &shares, const backend::Stream &stream) {
  copy_shares<<<unsigned(shares.size()), words_per_block, 0, static_cast<cudaStream_t>(stream.get())>>>(shares.data());
  backend::check_cuda(cudaGetLastError());
}

#else

std::vector<Copy> share_out(const std::vector<Copy> &copies) { return copies; }

void copy_region(const Region from, const Region to) {
  for (int64_t z = 0; z < from.depth; ++z) {
    const Word *source = from.data + z * from.plane;
    Word *target = to.data + z * to.plane;
    if (from.width == 1) {
      for (int64_t y = 0; y < from.height; ++y) target[y * to.row] = source[y * from.row];
      continue;
    }
    for (int64_t y = 0; y < from.height; ++y) {
      std::memcpy(target + y * to.row, source + y * from.row, from.width * sizeof(Word));
    }
  }
}

void run(const backend::Array<Copy> &copies, const backend::Stream &) {
  for (size_t i = 0; i < copies.size(); ++i) copy_region(copies.data()[i].from, copies.data()[i].to);
}

#endif

}  // namespace kernels

void fill(const Workload &work, int rank, uint64_t round, const backend::Stream &stream) {
  backend::for_each(work.arena.size(), stream, kernels::Fill{work.arena.data(), {work.arena.data(), round}, rank});
}

bool holds_expected(const Workload &work, Source source, int rank, int ranks, uint64_t round,
                    const backend::Stream &stream) {
  const kernels::Pattern pattern{work.arena.data(), round};
  const backend::Array<int> wrong(std::vector<int>{0}, stream);
  const backend::Array<Transfer> transfers(work.transfers, stream);
  if (source != Source::nobody) {
    int64_t longest = 0;
    for (const Transfer &transfer : work.transfers) longest = std::max<int64_t>(longest, transfer.sent.words());
    const kernels::CheckReceives receives{transfers.data(), longest, pattern, source, rank, ranks, wrong.data()};
    backend::for_each(longest * transfers.size(), stream, receives);
  }
  backend::for_each(work.arena.size(), stream, kernels::CheckUnchanged{pattern, rank, wrong.data()});
  return wrong.download(stream)[0] == 0;
}

CopyKernel::CopyKernel(const std::vector<Copy> &copies, const backend::Stream &stream)
    : table_(kernels::share_out(copies), stream) {}

void CopyKernel::launch(const backend::Stream &stream) const {
  if (table_.size() > 0) kernels::run(table_, stream);
}

void update(const Workload &work, Part part, const backend::Stream &stream) {
  const auto *from = reinterpret_cast<const double *>(work.arena.data());
  double *to = work.next_level.data();
  switch (part) {
    case Part::interior:
      return work.stencil.interior(from, to, stream);
    case Part::shell:
      return work.stencil.shell(from, to, stream);
    case Part::whole:
      return work.stencil.whole(from, to, stream);
  }
}

}  // namespace bench
