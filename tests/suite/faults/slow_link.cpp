#include "slow_link.hpp"

#include "../harness/util.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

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

int real_shutdown(int socket, int how) { return static_cast<int>(syscall(SYS_shutdown, socket, how)); }

bool is_control_link(int socket) {
  char thread_name[16] = {};
  prctl(PR_GET_NAME, thread_name);
  int domain = 0;
  socklen_t length = sizeof domain;
  return std::string(thread_name) == "gpuwire-control" &&
         getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &length) == 0 && domain != AF_UNIX;
}

bool hand_to_courier(int socket, std::string_view bytes, std::optional<int> shutdown_how) {
  if (!link_is_slow || !is_control_link(socket)) return false;
  const std::lock_guard<std::mutex> lock(courier().mutex);
  if (!link_is_slow) return false;
  courier().bytes += bytes.size();
  courier().parcels.push_back(
      {now() + courier().delay, fcntl(socket, F_DUPFD_CLOEXEC, 0), std::string(bytes), shutdown_how});
  return true;
}

void deliver(const Parcel &parcel) {
  for (std::string_view rest = parcel.bytes; !rest.empty();) {
    pollfd writable{parcel.socket, POLLOUT, 0};
    poll(&writable, 1, 1000);
    const ssize_t sent = sendto(parcel.socket, rest.data(), rest.size(), MSG_NOSIGNAL, nullptr, 0);
    if (sent < 0) break;
    rest.remove_prefix(sent);
  }
  if (parcel.shutdown_how) real_shutdown(parcel.socket, *parcel.shutdown_how);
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

} // namespace suite

extern "C" ssize_t send(int socket, const void *data, size_t bytes, int flags) {
  if (suite::hand_to_courier(socket, {static_cast<const char *>(data), bytes}, {})) return static_cast<ssize_t>(bytes);
  return sendto(socket, data, bytes, flags, nullptr, 0);
}

extern "C" int shutdown(int socket, int how) noexcept {
  return suite::hand_to_courier(socket, {}, how) ? 0 : suite::real_shutdown(socket, how);
}
