#include "control_links.hpp"

#include "slow_link.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <map>
#include <mutex>

namespace suite {
namespace {

struct KnownLinks {
  std::mutex mutex;
  /// By descriptor. The library may have closed it since, and the inode tells.
  std::map<int, ino_t> inodes;
  std::optional<Outage::Kind> outage;
};

// Never destroyed: other threads may send while the process exits.
KnownLinks &known_links() {
  static KnownLinks &only = *new KnownLinks;
  return only;
}

/// Negative when no reset is to come.
std::atomic<int> sends_before_reset{-1};

ino_t inode_of(int socket) {
  struct stat status {};
  return fstat(socket, &status) == 0 ? status.st_ino : 0;
}

bool drop_incoming_packets(int socket) {
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog filter{1, &drop};
  return setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0;
}

/// Says whether this is a control link, and remembers it if so.
bool note_if_control_link(int socket) {
  char name[16] = {};
  prctl(PR_GET_NAME, name);
  // Release 1.0 has the second name, and a case proves itself by failing there.
  if (std::string_view(name) != "gpuwire-monitor" && std::string_view(name) != "gpuwire-control") return false;
  int domain = 0;
  socklen_t length = sizeof domain;
  if (getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &length) != 0 || domain == AF_UNIX) return false;

  const std::lock_guard<std::mutex> lock(known_links().mutex);
  known_links().inodes[socket] = inode_of(socket);
  if (known_links().outage == Outage::Kind::silent) drop_incoming_packets(socket);
  return true;
}

/// Gives `action` a duplicate of each link, which stays the same socket whatever the library closes meanwhile.
template <class Action> void for_each_link(Action action) {
  const std::lock_guard<std::mutex> lock(known_links().mutex);
  for (const auto &[descriptor, inode] : known_links().inodes) {
    // Closing a duplicate of some other file could drop the process's locks on it.
    if (inode_of(descriptor) != inode) continue;
    const int socket = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (socket < 0) continue;
    if (inode_of(socket) == inode) action(socket);
    close(socket);
  }
}

bool is_connected(int socket) {
  sockaddr_storage peer{};
  socklen_t length = sizeof peer;
  return getpeername(socket, reinterpret_cast<sockaddr *>(&peer), &length) == 0;
}

void break_link(int socket, Break how) {
  // Connecting to no address makes Linux send a reset. Where that is refused, a close has to do.
  sockaddr nowhere{};
  nowhere.sa_family = AF_UNSPEC;
  if (how == Break::reset && syscall(SYS_connect, socket, &nowhere, sizeof nowhere) == 0) return;
  syscall(SYS_shutdown, socket, SHUT_RDWR);
}

void set_outage(std::optional<Outage::Kind> kind) {
  const std::lock_guard<std::mutex> lock(known_links().mutex);
  known_links().outage = kind;
}

bool has_no_route() {
  const std::lock_guard<std::mutex> lock(known_links().mutex);
  return known_links().outage == Outage::Kind::unreachable;
}

bool is_send_to_reset() {
  int left = sends_before_reset;
  while (left >= 0 && !sends_before_reset.compare_exchange_weak(left, left - 1)) {}
  return left == 0;
}

} // namespace

int count_control_links() {
  int count = 0;
  for_each_link([&](int socket) { count += is_connected(socket); });
  return count;
}

int break_control_links(Break how) {
  int count = 0;
  for_each_link([&](int socket) {
    if (!is_connected(socket)) return;
    break_link(socket, how);
    ++count;
  });
  return count;
}

ResetInSend::ResetInSend(int sends) { sends_before_reset = sends; }

ResetInSend::~ResetInSend() { sends_before_reset = -1; }

bool ResetInSend::has_happened() const { return sends_before_reset < 0; }

OneSidedBreak::OneSidedBreak() {
  for_each_link([&](int socket) {
    // The duplicate keeps the library's close from reaching the peer, and SHUT_RD sends nothing.
    held_.push_back(fcntl(socket, F_DUPFD_CLOEXEC, 0));
    syscall(SYS_shutdown, socket, SHUT_RD);
  });
}

OneSidedBreak::~OneSidedBreak() {
  for (const int socket : held_) close(socket);
}

bool Outage::is_possible(Kind kind) {
  if (kind == Kind::unreachable) return true;
  int pair[2];
  if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) return false;
  char byte = 0;
  const bool dropped = drop_incoming_packets(pair[0]) && write(pair[1], &byte, 1) == 1 && read(pair[0], &byte, 1) < 0;
  for (const int socket : pair) close(socket);
  return dropped;
}

Outage::Outage(Kind kind) {
  set_outage(kind);
  if (kind == Kind::unreachable) break_control_links(Break::reset);
  else for_each_link(drop_incoming_packets);
}

Outage::~Outage() {
  set_outage(std::nullopt);
  const int unused = 0;
  for_each_link([&](int socket) { setsockopt(socket, SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof unused); });
}

} // namespace suite

extern "C" int connect(int socket, const sockaddr *address, socklen_t length) {
  if (suite::note_if_control_link(socket) && suite::has_no_route()) {
    errno = EHOSTUNREACH;
    return -1;
  }
  return static_cast<int>(syscall(SYS_connect, socket, address, length));
}

extern "C" int accept4(int listener, sockaddr *address, socklen_t *length, int flags) {
  const auto socket = static_cast<int>(syscall(SYS_accept4, listener, address, length, flags));
  if (socket >= 0) suite::note_if_control_link(socket);
  return socket;
}

extern "C" ssize_t send(int socket, const void *data, size_t bytes, int flags) {
  using namespace suite;
  if (!note_if_control_link(socket)) return sendto(socket, data, bytes, flags, nullptr, 0);
  if (SlowLink::delay(socket, {static_cast<const char *>(data), bytes}, {})) return static_cast<ssize_t>(bytes);
  if (!is_send_to_reset()) return sendto(socket, data, bytes, flags, nullptr, 0);
  sendto(socket, data, bytes / 2, flags, nullptr, 0);
  break_link(socket, Break::reset);
  return static_cast<ssize_t>(bytes);
}

extern "C" int shutdown(int socket, int how) noexcept {
  if (suite::note_if_control_link(socket) && suite::SlowLink::delay(socket, {}, how)) return 0;
  return static_cast<int>(syscall(SYS_shutdown, socket, how));
}
