// Pairs that cannot use the direct route under NCCL fall back on NCCL, and only they do.
#include "variant.hpp"

namespace cases {
namespace {

constexpr int ranks = 3, odd_rank = 1;

// Every rank sends every other a small message, and all then sum their numbers.
void exchange_and_sum(const Rank &rank, gpuwire_comm *comm) {
  constexpr size_t bytes = 1000;
  const DeviceBuffer out(bytes, static_cast<unsigned char>(rank.number + 1));
  std::vector<DeviceBuffer> in;
  gpuwire_group *group = nullptr;
  CHECK_EQUAL(gpuwire_group_create(comm, &group), GPUWIRE_OK);
  for (int peer = 0; peer < ranks; ++peer) {
    CHECK_EQUAL(gpuwire_group_send(group, out.data(), bytes, peer, 0), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_group_recv(group, in.emplace_back(bytes, 0).data(), bytes, peer, 0), GPUWIRE_OK);
  }
  CHECK_EQUAL(gpuwire_post(group, nullptr), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_wait(group), GPUWIRE_OK);
  for (int peer = 0; peer < ranks; ++peer) CHECK_EQUAL(in[peer].count(static_cast<unsigned char>(peer + 1)), bytes);
  CHECK_EQUAL(gpuwire_group_destroy(&group), GPUWIRE_OK);

  double value = rank.number;
  DeviceBuffer sum(sizeof value, 0);
  sum.write(&value);
  CHECK_EQUAL(gpuwire_allreduce(comm, sum.data(), sum.data(), 1, GPUWIRE_FLOAT64, GPUWIRE_SUM, nullptr), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_wait_stream(comm, nullptr), GPUWIRE_OK);
  sum.read(&value);
  CHECK(value == 3);
}

void add_fallback(const std::string &name, const char *variable, const char *value) {
  add_case("direct/" + name, ranks, [=](Rank &rank) {
    on_nccl.prepare(rank);
    if (rank.number == odd_rank) set(variable, value);
    Holdings before = Holdings::now();
    before.gpu_objects += ranks + 2;  // the buffers
    gpuwire_comm *comm = nullptr;
    CHECK_EQUAL(rank.create(config_for(GPUWIRE_TRANSPORT_NCCL, long_timeout_s), &comm), GPUWIRE_OK);
    script("");
    for (int peer = 0; peer < ranks; ++peer) {
      const bool falls_back = rank.number == odd_rank || peer == odd_rank;
      CHECK(std::string(gpuwire_route(comm, peer, 8)) == (peer == rank.number ? "copy" : falls_back ? "nccl" : "direct"));
    }
    exchange_and_sum(rank, comm);
    CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
    before.check_restored();
  });
}

// They are too large for one launch.
void broadcast_and_gather(const Rank &rank, gpuwire_comm *comm) {
  constexpr size_t bytes = 100'000;
  const DeviceBuffer own(bytes, static_cast<unsigned char>(rank.number + 1)), all(ranks * bytes, 0);
  CHECK_EQUAL(gpuwire_allgather(comm, own.data(), all.data(), bytes, nullptr), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_broadcast(comm, own.data(), bytes, odd_rank, nullptr), GPUWIRE_OK);
  CHECK_EQUAL(gpuwire_wait_stream(comm, nullptr), GPUWIRE_OK);
  for (int peer = 0; peer < ranks; ++peer) CHECK_EQUAL(all.count(static_cast<unsigned char>(peer + 1)), bytes);
  CHECK_EQUAL(own.count(odd_rank + 1), bytes);
}

// NCCL would wait for the peer to connect, and these calls would enable peer access for the whole context.
void small_messages_leave_nccl_and_peer_access_alone(Rank &rank, const Variant &variant) {
  script("cuCtxEnablePeerAccess,cuIpcOpenMemHandle_v2,connect-fails");
  gpuwire_comm *comm = variant.create(rank);
  exchange_and_sum(rank, comm);
  broadcast_and_gather(rank, comm);
  CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
}

}  // namespace

void add_direct_cases() {
  add_fallback("off on one rank", "GPUWIRE_DIRECT", "off");
  add_fallback("one rank's stores are lost", "STANDIN_FAULTS", "peer-stores-are-lost");
  for (const char *function : {"cuMemCreate", "cuMemExportToShareableHandle", "cuMemImportFromShareableHandle", "cuMemSetAccess"}) {
    add_fallback(function + std::string(" fails"), "STANDIN_FAULTS", function);
  }
  add_variants("direct/NCCL stays unconnected", ranks, {on_nccl}, small_messages_leave_nccl_and_peer_access_alone);
}

}  // namespace cases
