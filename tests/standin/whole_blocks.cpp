// Runs the summing kernel with all the threads of each block, which the stand-in does not. They take turns from one
// barrier to the next, in a seeded order, so a missing barrier shows on every run.
#include <ucontext.h>

#include <cstdio>
#include <numeric>

#include "../suite/harness/rational.hpp"
#include "../suite/harness/summands.hpp"
#include "cuda/keywords.hpp"

namespace {

Dimension threadIdx, blockIdx, blockDim, gridDim;

struct Thread {
  ucontext_t context;
  bool has_returned;
  char stack[32 * suite::KiB];
};

ucontext_t scheduler;
std::vector<Thread> threads;

}  // namespace

#define __shared__ static
#define __syncthreads() swapcontext(&threads[threadIdx.x].context, &scheduler)
#define __nanosleep(nanoseconds) static_cast<void>(0)

#include "exact_sum.cuh"

namespace {

SumJob job;

void run_thread() {
  gpuwire_wide_sum(job);
  threads[threadIdx.x].has_returned = true;
}

void start_thread(Thread &thread) {
  getcontext(&thread.context);
  thread.context.uc_stack.ss_sp = thread.stack;
  thread.context.uc_stack.ss_size = sizeof thread.stack;
  thread.context.uc_link = &scheduler;
  thread.has_returned = false;
  makecontext(&thread.context, run_thread, 0);
}

// Says whether all threads met the same barriers.
bool run_block(suite::Random &random) {
  for (Thread &thread : threads) start_thread(thread);
  std::vector<unsigned> order(threads.size());
  std::iota(order.begin(), order.end(), 0);
  size_t returned = 0;
  while (returned == 0) {
    random.shuffle(order);
    for (const unsigned index : order) {
      threadIdx.x = index;
      swapcontext(&scheduler, &threads[index].context);
      returned += threads[index].has_returned;
    }
  }
  return returned == threads.size();
}

template <class Real>
bool sums_exactly(suite::Random &random, suite::Summands kind, Counters &counters) {
  const std::vector<double> values = suite::random_summands<Real>(random, kind, random.size_up_to_bits(14));
  const std::vector<Real> input(values.begin(), values.end());
  job = {input.data(), input.size(), &counters, sizeof(Real) == 4 ? FLOAT32 : FLOAT64};
  gridDim.x = random.between(1, 3);
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    if (!run_block(random)) return false;
  }
  u64 bits = 0;
  round_wide_sum(&counters, &bits);
  return suite::TrueSum(values).rounds_to(same_bits<double>(bits));
}

}  // namespace

int main() {
  blockDim.x = SUMMING_THREADS;
  threads.resize(blockDim.x);
  suite::Random random(1);
  Counters counters{};
  for (int round = 0; round < 6; ++round) {
    for (size_t index = 0; index < std::size(suite::summand_names); ++index) {
      const auto kind = static_cast<suite::Summands>(index);
      if (sums_exactly<double>(random, kind, counters) && sums_exactly<float>(random, kind, counters)) continue;
      std::printf("round %d, %s values: a wrong sum, or a barrier that some threads missed\n", round,
                  suite::summand_names[index]);
      return 1;
    }
  }
}
