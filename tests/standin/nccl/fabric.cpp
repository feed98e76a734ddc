#include "fabric.hpp"

#include <signal.h>

#include <cstring>
#include <deque>
#include <map>

#include "../cuda/api.hpp"

namespace standin {
namespace {

enum Operation { sum, product, maximum, minimum };

// Arithmetic is done in Wide, so that integers wrap.
template <class T, class Wide = T>
void combine(void *total, const void *next, size_t bytes, int operation) {
  for (size_t i = 0; i < bytes / sizeof(T); ++i) {
    T &a = static_cast<T *>(total)[i];
    const T b = static_cast<const T *>(next)[i];
    if (operation == sum) a = T(Wide(a) + Wide(b));
    if (operation == product) a = T(Wide(a) * Wide(b));
    if (operation == maximum) a = std::max(a, b);
    if (operation == minimum) a = std::min(a, b);
  }
}

// Only the network transport notices that a peer has gone.
bool connection_is_closed(const Endpoint &self, int peer) {
  const Member &member = self.fabric().members[peer];
  return self.uses_network(peer) && (member.left || kill(member.pid, 0) != 0);
}

bool slot_is_ready(const Transfer &transfer) {
  const int64_t filled = transfer.fifo->written - transfer.fifo->read;
  return transfer.is_send ? filled < Fifo::slots : filled > 0;
}

// A registered end takes a message as one step, and an unregistered one slot by slot. For a ready receive.
bool ends_step_differently(const Transfer &transfer) {
  const bool sender_is_registered = transfer.fifo->sender_is_registered[transfer.fifo->read % Fifo::slots];
  return transfer.bytes > Fifo::slot_bytes && sender_is_registered != bool(transfer.registration);
}

void move_slot(Transfer &transfer, bool copy) {
  std::atomic<int64_t> &counter = transfer.is_send ? transfer.fifo->written : transfer.fifo->read;
  unsigned char *slot = transfer.fifo->data[counter % Fifo::slots];
  const size_t bytes = std::min(transfer.bytes, Fifo::slot_bytes);
  if (copy && bytes > 0) {
    std::memcpy(transfer.is_send ? slot : transfer.data, transfer.is_send ? transfer.data : slot, bytes);
  }
  if (transfer.is_send) transfer.fifo->sender_is_registered[counter % Fifo::slots] = bool(transfer.registration);
  transfer.data += bytes;
  transfer.bytes -= bytes;
  ++counter;
}

// Returns whether anything moved.
bool advance(Endpoint &self, std::deque<Transfer> &lane) {
  Transfer &transfer = lane.front();
  const bool aborted = self.aborted;
  if (aborted && self.uses_network(transfer.peer)) {
    lane.clear();
    return true;
  }
  if (!aborted && !slot_is_ready(transfer)) {
    // Look again, since the peer may have filled the slot just before it left.
    if (connection_is_closed(self, transfer.peer) && !slot_is_ready(transfer)) self.lost_a_peer = true;
    return false;
  }
  if (!aborted && !transfer.is_send && ends_step_differently(transfer)) {
    if (!transfer.registration) return false;
    transfer.bytes = Fifo::slot_bytes;
  }
  // An aborted kernel skips its copies and still signals its peer, which then sees success and stale bytes.
  move_slot(transfer, !aborted);
  if (transfer.bytes == 0) lane.pop_front();
  return true;
}

}  // namespace

Type find_type(int type) {
  static const std::map<int, Type> &types = *new std::map<int, Type>{
      {0, {1, combine<int8_t>}},   {1, {1, combine<uint8_t>}},           {2, {4, combine<int32_t, uint32_t>}},
      {3, {4, combine<uint32_t>}}, {4, {8, combine<int64_t, uint64_t>}}, {5, {8, combine<uint64_t>}},
      {7, {4, combine<float>}},    {8, {8, combine<double>}}};
  return types.count(type) ? types.at(type) : Type{0, nullptr};
}

void run_transfers(Endpoint &self, const std::vector<Transfer> &transfers) {
  std::map<std::pair<int, bool>, std::deque<Transfer>> lanes;
  RegisteredPages pages;
  for (Transfer transfer : transfers) {
    transfer.data = pages.behind(transfer.registration, transfer.data, transfer.bytes);
    lanes[{transfer.peer, transfer.is_send}].push_back(transfer);
  }

  auto &from_self = lanes[{self.rank, true}];
  auto &to_self = lanes[{self.rank, false}];
  for (size_t i = 0; i < from_self.size() && !self.aborted; ++i) {
    // The send's size counts, whatever the receive's.
    if (from_self[i].bytes > 0) std::memmove(to_self[i].data, from_self[i].data, from_self[i].bytes);
  }
  lanes.erase({self.rank, true});
  lanes.erase({self.rank, false});

  Backoff backoff;
  while (!lanes.empty() && !work_is_cancelled()) {
    bool moved = false;
    for (auto lane = lanes.begin(); lane != lanes.end();) {
      moved |= advance(self, lane->second);
      lane = lane->second.empty() ? lanes.erase(lane) : std::next(lane);
    }
    if (moved) {
      backoff = Backoff();
    } else {
      backoff.pause();
    }
  }
}

// Piece by piece, each rank gets every rank's input and combines them in rank order. An NVLink switch keeps to
// no order, so there each call begins at another rank.
void run_reduction(Endpoint &self, const Reduction &reduction) {
  auto &fifos = self.fabric().collectives;
  const int first = self.has_nvls ? static_cast<int>(self.reductions++ % static_cast<unsigned>(self.size)) : 0;
  RegisteredPages pages;
  const unsigned char *in = pages.behind(reduction.in_registration, reduction.in, reduction.bytes);
  unsigned char *out = pages.behind(reduction.out_registration, reduction.out, reduction.bytes);
  for (size_t done = 0; done < reduction.bytes; done += Fifo::slot_bytes) {
    const size_t bytes = std::min(reduction.bytes - done, Fifo::slot_bytes);
    std::vector<unsigned char> inputs(bytes * static_cast<size_t>(self.size));
    const auto input_of = [&](int rank) { return &inputs[bytes * static_cast<size_t>(rank)]; };
    std::memcpy(input_of(self.rank), in + done, bytes);
    std::vector<Transfer> transfers;
    for (int peer = 0; peer < self.size; ++peer) {
      if (peer == self.rank) continue;
      transfers.push_back({&fifos[self.rank][peer], peer, true, input_of(self.rank), bytes});
      transfers.push_back({&fifos[peer][self.rank], peer, false, input_of(peer), bytes});
    }
    run_transfers(self, transfers);
    if (self.aborted) continue;
    for (int step = 1; step < self.size; ++step) {
      reduction.combine(input_of(first), input_of((first + step) % self.size), bytes, reduction.operation);
    }
    std::memcpy(out + done, input_of(first), bytes);
  }
}

}  // namespace standin
