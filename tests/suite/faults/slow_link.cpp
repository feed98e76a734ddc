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

struct Parcel {
  double due;
  int socket; // a duplicate, so that the end of the stream also comes after the bytes
  std::string bytes;
  std::optional<int> shutdown_how;
};

struct Courier {
  std::mutex mutex;
  std::deque<Parcel> parcels;
  double delay = 0;
  size_t bytes = 0;
  bool closing = false;
  std::thread thread;
};

std::atomic<bool> link_is_slow;

// Never destroyed: other threads may send while the process exits.
Courier &courier() {
  static Courier &only = *new Courier;
  return only;
}

void deliver(const Parcel &parcel) {
  for (std::string_view rest = parcel.bytes; !rest.empty();) {
    pollfd writable{parcel.socket, POLLOUT, 0};
    poll(&writable, 1, 1000);
    const ssize_t sent = sendto(parcel.socket, rest.data(), rest.size(), MSG_NOSIGNAL, nullptr, 0);
    if (sent < 0) break;
    rest.remove_prefix(sent);
  }
  if (parcel.shutdown_how) syscall(SYS_shutdown, parcel.socket, *parcel.shutdown_how);
  close(parcel.socket);
}

void deliver_until_closed() {
  for (;; sleep_for(0.002)) {
    const std::lock_guard<std::mutex> lock(courier().mutex);
    std::deque<Parcel> &parcels = courier().parcels;
    for (; !parcels.empty() && (courier().closing || parcels.front().due <= now()); parcels.pop_front()) {
      deliver(parcels.front());
    }
    if (courier().closing) {
      link_is_slow = false;
      return;
    }
  }
}

} // namespace

SlowLink::SlowLink(double delay_s) {
  courier().delay = delay_s;
  courier().bytes = 0;
  courier().closing = false;
  link_is_slow = true;
  courier().thread = std::thread(deliver_until_closed);
}

SlowLink::~SlowLink() {
  {
    const std::lock_guard<std::mutex> lock(courier().mutex);
    courier().closing = true;
  }
  courier().thread.join();
}

size_t SlowLink::delayed_bytes() const {
  const std::lock_guard<std::mutex> lock(courier().mutex);
  return courier().bytes;
}

bool SlowLink::delay(int socket, std::string_view bytes, std::optional<int> shutdown_how) {
  if (!link_is_slow) return false;
  const std::lock_guard<std::mutex> lock(courier().mutex);
  if (!link_is_slow) return false;
  courier().bytes += bytes.size();
  courier().parcels.push_back(
      {now() + courier().delay, fcntl(socket, F_DUPFD_CLOEXEC, 0), std::string(bytes), shutdown_how});
  return true;
}

} // namespace suite
