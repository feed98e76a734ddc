#include "slow_link.hpp"

#include "../harness/util.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <mutex>

namespace suite {
namespace {

struct Packet {
  double due;
  int socket; // a duplicate, so that the end of the stream also comes after the bytes
  std::string bytes;
  std::optional<int> shutdown_how;
};

struct DelayQueue {
  std::mutex mutex;
  std::deque<Packet> packets;
  double delay = 0;
  size_t bytes = 0;
  bool closing = false;
  std::thread thread;
};

std::atomic<bool> link_is_slow;

// Never destroyed: other threads may send while the process exits.
DelayQueue &delay_queue() {
  static DelayQueue &only = *new DelayQueue;
  return only;
}

void deliver(const Packet &packet) {
  for (std::string_view rest = packet.bytes; !rest.empty();) {
    pollfd writable{packet.socket, POLLOUT, 0};
    poll(&writable, 1, 1000);
    const ssize_t sent = sendto(packet.socket, rest.data(), rest.size(), MSG_NOSIGNAL, nullptr, 0);
    if (sent < 0) break;
    rest.remove_prefix(sent);
  }
  if (packet.shutdown_how) syscall(SYS_shutdown, packet.socket, *packet.shutdown_how);
  close(packet.socket);
}

void deliver_until_closed() {
  for (;; sleep_for(0.002)) {
    const std::lock_guard<std::mutex> lock(delay_queue().mutex);
    std::deque<Packet> &packets = delay_queue().packets;
    for (; !packets.empty() && (delay_queue().closing || packets.front().due <= now()); packets.pop_front()) {
      deliver(packets.front());
    }
    if (delay_queue().closing) {
      link_is_slow = false;
      return;
    }
  }
}

} // namespace

SlowLink::SlowLink(double delay_s) {
  delay_queue().delay = delay_s;
  delay_queue().bytes = 0;
  delay_queue().closing = false;
  link_is_slow = true;
  delay_queue().thread = std::thread(deliver_until_closed);
}

SlowLink::~SlowLink() {
  {
    const std::lock_guard<std::mutex> lock(delay_queue().mutex);
    delay_queue().closing = true;
  }
  delay_queue().thread.join();
}

size_t SlowLink::delayed_bytes() const {
  const std::lock_guard<std::mutex> lock(delay_queue().mutex);
  return delay_queue().bytes;
}

bool SlowLink::delay(int socket, std::string_view bytes, std::optional<int> shutdown_how) {
  if (!link_is_slow) return false;
  const std::lock_guard<std::mutex> lock(delay_queue().mutex);
  if (!link_is_slow) return false;
  delay_queue().bytes += bytes.size();
  delay_queue().packets.push_back(
      {now() + delay_queue().delay, fcntl(socket, F_DUPFD_CLOEXEC, 0), std::string(bytes), shutdown_how});
  return true;
}

} // namespace suite
