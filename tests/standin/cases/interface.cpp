// Which network interface the control channel listens on. The machine's own are hidden, so all stays on loopback.
#include <arpa/inet.h>
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <set>

#include "variant.hpp"

namespace cases {
namespace {

// With nothing set, the first would be chosen.
char names[][IFNAMSIZ] = {"ib0", "eth1", "eth2"};
const char *const addresses[] = {"127.0.0.2", "127.0.0.3", "127.0.0.4"};
constexpr size_t interface_count = std::size(names);
constexpr int most_descriptors = 256;

ifaddrs *pretended = nullptr;

void pretend_interfaces() {
  static sockaddr_in sockets[interface_count];
  static ifaddrs list[interface_count];
  for (size_t i = 0; i < interface_count; ++i) {
    sockets[i].sin_family = AF_INET;
    CHECK_EQUAL(inet_pton(AF_INET, addresses[i], &sockets[i].sin_addr), 1);
    list[i].ifa_next = i + 1 < interface_count ? &list[i + 1] : nullptr;
    list[i].ifa_name = names[i];
    list[i].ifa_flags = IFF_UP | IFF_RUNNING;
    list[i].ifa_addr = reinterpret_cast<sockaddr *>(&sockets[i]);
  }
  pretended = list;
}

std::set<std::string> listening_addresses() {
  std::set<std::string> found;
  for (int descriptor = 0; descriptor < most_descriptors; ++descriptor) {
    int listens = 0;
    sockaddr_in address{};
    socklen_t flag_size = sizeof listens, address_size = sizeof address;
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &flag_size) != 0 || !listens) continue;
    CHECK_EQUAL(getsockname(descriptor, reinterpret_cast<sockaddr *>(&address), &address_size), 0);
    if (address.sin_family == AF_INET) found.insert(inet_ntoa(address.sin_addr));
  }
  return found;
}

// The file names eth1, and the variable, if there is one, eth2.
void add(const std::string &name, const char *variable, const char *expected) {
  add_case("start/" + name, 2, [=](Rank &rank) {
    pretend_interfaces();
    unsetenv("GPUWIRE_SOCKET_IFNAME");
    const ConfigurationFile file("#NCCL_SOCKET_IFNAME=ib0\n\nNCCL_SOCKET_IFNAME==eth1\nNCCL_SOCKET_IFNAME=ib0\n");
    if (variable) set(variable, "eth2");
    gpuwire_comm *comm = between_hosts.create(rank);
    const std::set<std::string> listening = listening_addresses();
    CHECK_EQUAL(listening.size(), 1);
    check_mentions(*listening.begin(), {expected});
    CHECK_EQUAL(gpuwire_barrier(comm), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
  });
}

}  // namespace

void add_interface_cases() {
  add("NCCL's file picks the interface", nullptr, addresses[1]);
  add("NCCL's variable overrides its file", "NCCL_SOCKET_IFNAME", addresses[2]);
  add("gpuwire's variable overrides NCCL's file", "GPUWIRE_SOCKET_IFNAME", addresses[2]);
}

}  // namespace cases

// These two take the place of the C library's, for libgpuwire too.
extern "C" int getifaddrs(ifaddrs **list) noexcept {
  static const auto next = reinterpret_cast<decltype(&getifaddrs)>(dlsym(RTLD_NEXT, "getifaddrs"));
  if (!cases::pretended) return next(list);
  *list = cases::pretended;
  return 0;
}

extern "C" void freeifaddrs(ifaddrs *list) noexcept {
  static const auto next = reinterpret_cast<decltype(&freeifaddrs)>(dlsym(RTLD_NEXT, "freeifaddrs"));
  if (list != cases::pretended) next(list);
}
