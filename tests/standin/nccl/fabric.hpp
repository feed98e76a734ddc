// The memory that the ranks of one communicator share, and the kernels that move data through it.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "../support.hpp"
#include "registration.hpp"

namespace standin {

constexpr int max_ranks = 32;

// One direction between two ranks. It knows nothing of message sizes: each end counts slots by its own size, so
// sizes that differ truncate, spill into the next message or hang, with no error.
struct Fifo {
  static constexpr int slots = 8;
  static constexpr size_t slot_bytes = 64 << 10;

  std::atomic<bool> sender_connected;
  std::atomic<bool> receiver_connected;
  std::atomic<int64_t> written;
  std::atomic<int64_t> read;
  bool sender_is_registered[slots];
  alignas(64) unsigned char data[slots][slot_bytes];
};

struct Member {
  std::atomic<bool> arrived;  // publishes the fields below
  std::atomic<bool> left;
  pid_t pid;
  int size;
  int version;
  int bus;
  size_t host;
  bool has_gpudirect;
  std::atomic<bool> has_split;  // publishes the colour
  int color;
};

// Zero-filled and sparse.
struct Fabric {
  uint64_t token;
  Member members[max_ranks];
  Fifo messages[max_ranks][max_ranks];  // [sender][receiver]
  Fifo collectives[max_ranks][max_ranks];
};

// One rank's end. Every kernel, queued or captured in a graph, holds a reference to it.
struct Endpoint {
  Segment segment;
  int rank = 0;
  int size = 0;
  bool prefers_network = false;  // on its own host too
  bool has_nvls = false;
  unsigned reductions = 0;
  std::atomic<int> outstanding_replays{0};
  std::atomic<bool> aborted{false};
  std::atomic<bool> lost_a_peer{false};
  std::mutex one_kernel_at_a_time;

  Fabric &fabric() const { return *static_cast<Fabric *>(segment.address.get()); }

  bool uses_network(int peer) const {
    return prefers_network || fabric().members[peer].host != fabric().members[rank].host;
  }
};

struct Transfer {
  Fifo *fifo;
  int peer;
  bool is_send;
  unsigned char *data;
  size_t bytes;
  Registration registration{};
};

using Combine = void (*)(void *total, const void *next, size_t bytes, int operation);

struct Reduction {
  const unsigned char *in;
  unsigned char *out;
  size_t bytes;
  Combine combine;
  int operation;
  Registration in_registration{};
  Registration out_registration{};
};

// For an ncclDataType_t. The size is 0 for a type that is not modelled.
struct Type {
  size_t bytes;
  Combine combine;
};
Type find_type(int type);

// Transfers through one FIFO in one direction go one after another, and all others side by side.
void run_transfers(Endpoint &self, const std::vector<Transfer> &transfers);

void run_reduction(Endpoint &self, const Reduction &reduction);

}  // namespace standin
