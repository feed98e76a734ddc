// A communicator of the stand-in NCCL, without gpuwire.
#pragma once

#include <cstring>

#include "../nccl/api.hpp"
#include "harness.hpp"

namespace cases {

constexpr size_t small_bytes = 1024;
constexpr size_t large_bytes = 4 << 20;
constexpr int nccl_uint64 = 5;
constexpr int nccl_float64 = 8;

inline void let_things_settle() { suite::sleep_for(0.1); }

inline CUdeviceptr reserve_virtual_memory(size_t bytes) {
  CUdeviceptr address = 0;
  CHECK_EQUAL(cuMemAddressReserve(&address, bytes, 0, 0, 0), CUDA_SUCCESS);
  return address;
}

inline void map_virtual_memory(CUdeviceptr address, size_t bytes) {
  const char properties[64] = {};
  void *pages = nullptr;
  CHECK_EQUAL(cuMemCreate(&pages, bytes, properties, 0), CUDA_SUCCESS);
  CHECK_EQUAL(cuMemMap(address, bytes, 0, pages, 0), CUDA_SUCCESS);
  CHECK_EQUAL(cuMemRelease(pages), CUDA_SUCCESS);
}

// Rank 0 sends to rank 1 over a non-blocking communicator.
struct Link {
  explicit Link(Rank &this_rank, int device = 0) : rank(this_rank) {
    set("STANDIN_UUID", std::to_string(rank.number));
    make_context_current(device);
    CHECK_EQUAL(cuStreamCreate(&stream, 1), CUDA_SUCCESS);
    ncclUniqueId id{};
    if (sends()) CHECK_EQUAL(ncclGetUniqueId(&id), ncclSuccess);
    uint64_t words[sizeof id / 8];
    std::memcpy(words, &id, sizeof id);
    CHECK(rank.sum(words, sizeof id / 8, long_timeout_s));
    std::memcpy(&id, words, sizeof id);
    const ncclConfig_t config{sizeof config, standin::config_magic, 22203, 0};
    CHECK_EQUAL(ncclCommInitRankConfig(&comm, rank.size, id, rank.number, &config), ncclInProgress);
    CHECK(soon([&] { return state() == ncclSuccess; }));
  }

  bool sends() const { return rank.number == 0; }
  bool is_idle() const { return cuStreamQuery(stream) == CUDA_SUCCESS; }

  ncclResult_t state() const {
    ncclResult_t result = ncclInternalError;
    CHECK_EQUAL(ncclCommGetAsyncError(comm, &result), ncclSuccess);
    return result;
  }

  ncclResult_t begin(const DeviceBuffer &buffer) const {
    return sends() ? ncclSend(buffer.data(), buffer.size(), 0, 1, comm, stream)
                   : ncclRecv(buffer.data(), buffer.size(), 0, 0, comm, stream);
  }

  // In place, of 8-byte elements.
  ncclResult_t begin_sum(const DeviceBuffer &buffer, int type) const {
    return ncclAllReduce(buffer.data(), buffer.data(), buffer.size() / 8, type, 0, comm, stream);
  }

  // Returns when the call is on the stream.
  void submit(const std::function<ncclResult_t()> &call) const {
    CHECK_EQUAL(call(), ncclInProgress);
    CHECK(soon([&] { return state() == ncclSuccess; }));
  }

  DeviceBuffer post(size_t bytes) const {
    const DeviceBuffer buffer(bytes, sends() ? payload : 0);
    submit([&] { return begin(buffer); });
    return buffer;
  }

  DeviceBuffer transfer(size_t bytes) const {
    const DeviceBuffer buffer = post(bytes);
    CHECK(soon([&] { return is_idle(); }));
    return buffer;
  }

  Rank &rank;
  standin::Comm *comm = nullptr;
  CUstream stream = nullptr;
};

}  // namespace cases
