// The upload of an uncommitted group's table of copies, which its 16th post makes.
#include <atomic>

#include "callers_graph.hpp"
#include "job.hpp"

namespace cases {
namespace {

// Too many messages for a kernel's parameters.
struct ManyMessages {
  static constexpr int count = 20, bytes = 64;

  explicit ManyMessages(const Job &job) {
    const auto at = [](const DeviceBuffer &buffer, int tag) { return static_cast<char *>(buffer.data()) + tag * bytes; };
    const int rank = job.rank.number, ranks = job.rank.size;
    CHECK_EQUAL(gpuwire_group_create(job.comm, &group), GPUWIRE_OK);
    for (int tag = 0; tag < count; ++tag) {
      CHECK_EQUAL(gpuwire_group_send(group, at(out, tag), bytes, (rank + 1) % ranks, tag), GPUWIRE_OK);
      CHECK_EQUAL(gpuwire_group_recv(group, at(in, tag), bytes, (rank + ranks - 1) % ranks, tag), GPUWIRE_OK);
    }
  }

  void exchange(int times) const {
    for (int time = 0; time < times; ++time) {
      CHECK_EQUAL(gpuwire_post(group, nullptr), GPUWIRE_OK);
      CHECK_EQUAL(gpuwire_wait(group), GPUWIRE_OK);
    }
  }

  DeviceBuffer out{count * bytes, 1}, in{count * bytes, 0};
  gpuwire_group *group = nullptr;
};

void upload_fails(Job &job) {
  const ManyMessages messages(job);
  if (job.is_guilty()) script("cuMemcpyHtoDAsync_v2");
  messages.exchange(15);
  job.rank.barrier();
  if (job.is_guilty()) CHECK_EQUAL(gpuwire_post(messages.group, nullptr), GPUWIRE_ERR_CUDA);
  job.check_failure(GPUWIRE_ERR_CUDA, {"cuMemcpyHtoDAsync"});
}

// The upload lies behind the 15th start, which waits for the application's own work.
void capture_waits_only_if_it_must(Job &job) {
  static std::atomic<bool> may_end{false};
  const ManyMessages messages(job);
  messages.exchange(14);
  CUstream held = nullptr;
  CHECK_EQUAL(cuStreamCreate(&held, 1), CUDA_SUCCESS);
  const DeviceBuffer values(8, 1);
  const auto sum = [&](CUstream stream) {
    CHECK_EQUAL(gpuwire_allreduce(job.comm, values.data(), values.data(), 1, GPUWIRE_UINT64, GPUWIRE_MAX, stream), GPUWIRE_OK);
  };
  const CallersGraph before(sum);
  CHECK_EQUAL(standin::launch(held, [] { suite::eventually(2 * long_timeout_s, [] { return may_end.load(); }); }), CUDA_SUCCESS);
  for (int start = 0; start < 2; ++start) CHECK_EQUAL(gpuwire_start(messages.group, held), GPUWIRE_OK);
  job.shorten_timeout();
  const CallersGraph during(sum);
  // On a rank that combines, a long reduction takes memory from the pool of tables, where an upload could still land.
  const DeviceBuffer many(16 << 10, 1);
  const CallersGraph refused([&](CUstream stream) {
    if (job.rank.number != 0) return sum(stream);
    CHECK_EQUAL(gpuwire_allreduce(job.comm, many.data(), many.data(), many.size() / 8, GPUWIRE_UINT64, GPUWIRE_MAX, stream),
                GPUWIRE_ERR_BUSY);
  });
  CHECK_EQUAL(gpuwire_set_timeout(job.comm, long_timeout_s), GPUWIRE_OK);
  job.rank.barrier();
  may_end = true;
  CHECK_EQUAL(gpuwire_wait(messages.group), GPUWIRE_OK);
  CHECK_EQUAL(messages.in.count(1), messages.in.size());
}

}  // namespace

void add_upload_cases() {
  const Variant nccl{"NCCL", GPUWIRE_TRANSPORT_NCCL, false, false};
  add_job("uploads/the 16th post's fails", {nccl}, upload_fails);
  const Variant ipc{"IPC under MPS", GPUWIRE_TRANSPORT_IPC, false, false, {{"STANDIN_MPS", "1"}}};
  add_job("uploads/a capture waits only if it could be overwritten", {ipc}, capture_waits_only_if_it_must);
}

}  // namespace cases
