// Ordinary host memory on the device transports, where the GPU shares the CPU's page tables, as on Grace Hopper.
#include <array>
#include <numeric>

#include "variant.hpp"

namespace cases {
namespace {

constexpr int ranks = 3;
constexpr int rounds = 3;

// From 2 MiB a committed message of device memory skips the library's own buffers, which these must not.
constexpr size_t heap_count = (2 << 20) / sizeof(double) + 1;
constexpr size_t stack_count = 100;

// Every element is a whole number, so sums are exact in any order.
double first_value(int rank, int round) { return 1000 * rank + 10 * round; }

template <class Array>
void check_counts_up(const Array &values, double first, double step) {
  size_t right = 0;
  while (right < values.size() && values[right] == first + step * static_cast<double>(right)) ++right;
  CHECK_EQUAL(right, values.size());
}

struct Arrays {
  std::vector<double> heap = std::vector<double>(heap_count);
  std::array<double, stack_count> stack{};

  void count_up_from(double first) {
    std::iota(heap.begin(), heap.end(), first);
    std::iota(stack.begin(), stack.end(), first);
  }

  void check(double first, double step) const {
    check_counts_up(heap, first, step);
    check_counts_up(stack, first, step);
  }
};

void exchange(Rank &rank, const Variant &variant) {
  set("STANDIN_HOST_PAGE_TABLES", "1");
  gpuwire_comm *comm = variant.create(rank);
  const int left = (rank.number + ranks - 1) % ranks, right = (rank.number + 1) % ranks;
  Arrays out, in;
  gpuwire_group *group = nullptr;
  CHECK_EQUAL(gpuwire_group_create(comm, &group), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_group_send(group, out.heap.data(), heap_count * sizeof(double), right, 0), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_group_recv(group, in.heap.data(), heap_count * sizeof(double), left, 0), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_group_send(group, out.stack.data(), sizeof out.stack, right, 1), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_group_recv(group, in.stack.data(), sizeof in.stack, left, 1), GPUWIRE_OK);
  if (variant.committed) CHECK_EQUAL(gpuwire_group_commit(group), GPUWIRE_OK);
  for (int round = 0; round < rounds; ++round) {
    out.count_up_from(first_value(rank.number, round));
    CHECK_EQUAL(gpuwire_post(group, nullptr), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_wait(group), GPUWIRE_OK);
    in.check(first_value(left, round), 1);
  }
  CHECK_EQUAL(gpuwire_group_destroy(&group), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
}

void reduce(Rank &rank, const Variant &variant) {
  set("STANDIN_HOST_PAGE_TABLES", "1");
  gpuwire_comm *comm = variant.create(rank);
  Arrays in, apart;
  for (int round = 0; round < rounds; ++round) {
    Arrays &out = round == 0 ? in : apart;
    in.count_up_from(first_value(rank.number, round));
    const auto sum = [&](const auto &from, auto &to) {
      return gpuwire_allreduce(comm, from.data(), to.data(), from.size(), GPUWIRE_FLOAT64, GPUWIRE_SUM, nullptr);
    };
    CHECK_EQUAL(sum(in.heap, out.heap), GPUWIRE_OK);
    CHECK_EQUAL(sum(in.stack, out.stack), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_wait_stream(comm, nullptr), GPUWIRE_OK);
    out.check(first_value(0, round) + first_value(1, round) + first_value(2, round), ranks);
  }
  CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
}

void refuse_when_not_shared(Rank &rank, const Variant &variant) {
  gpuwire_comm *comm = variant.create(rank);
  double on_stack = 0;
  gpuwire_group *group = nullptr;
  CHECK_EQUAL(gpuwire_group_create(comm, &group), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_group_send(group, &on_stack, sizeof on_stack, 0, 0), GPUWIRE_ERR_ARGUMENT);
  CHECK_EQUAL(gpuwire_allreduce(comm, &on_stack, &on_stack, 1, GPUWIRE_FLOAT64, GPUWIRE_SUM, nullptr),
              GPUWIRE_ERR_ARGUMENT);
  CHECK_EQUAL(gpuwire_group_destroy(&group), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
}

}  // namespace

void add_page_table_cases() {
  for (const Variant &variant : {on_ipc, on_nccl, between_hosts}) {
    add_variants("page-tables/exchange", ranks, {variant, variant.commit()}, exchange);
    add_variants("page-tables/reduce", ranks, {variant}, reduce);
  }
  add_variants("page-tables/refused when not shared", ranks, {on_ipc, on_nccl}, refuse_when_not_shared);
}

}  // namespace cases
