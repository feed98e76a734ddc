#include "verdict.hpp"

namespace check {
namespace {

constexpr std::size_t fallbacks_named_up_to = 8;

const char* remedy_for(gpuwire::Status status) {
  switch (status) {
    case gpuwire::Status::argument:
      return "correct the setting named above, on every rank";
    case gpuwire::Status::unsupported:
      return "give every rank the same driver, NCCL (2.22 or later; see GPUWIRE_NCCL_LIBRARY) and gpuwire, or "
             "leave GPUWIRE_TRANSPORT unset, so that MPI can carry the data";
    case gpuwire::Status::callback:
      return "MPI itself could not reach every rank: try a plain MPI program on the same hosts";
    case gpuwire::Status::cuda:
      return "run nvidia-smi on the host named above, and leave it out of the job if that fails too";
    case gpuwire::Status::nccl:
      return "run again with NCCL_DEBUG=WARN; between hosts, name a working interface in NCCL_SOCKET_IFNAME";
    case gpuwire::Status::system:
      return "see ulimit -a on the host named above; between hosts, name an open interface in GPUWIRE_SOCKET_IFNAME";
    default:
      return "look at the rank named above and at its host; NCCL_DEBUG=WARN and GPUWIRE_LOG=info say more";
  }
}

/// Says which links within a host do without `direct`, if any do.
std::string fallback_text(const std::vector<Link>& links) {
  std::size_t by_choice = 0, fallen_back = 0;
  std::string named;
  for (const Link& link : links) {
    if (!link.lacks_direct()) continue;
    if (link.direct_is_off) {
      ++by_choice;
    } else if (++fallen_back <= fallbacks_named_up_to) {
      named += (named.empty() ? "" : ", ") + link.ends();
    }
  }
  const std::string of_all =
      " of " + std::to_string(count_directions(links, &Link::same_host)) + " links within a host";
  std::string text;
  if (by_choice > 0) text += "Note: GPUWIRE_DIRECT=off keeps " + std::to_string(by_choice) + of_all + " on NCCL.\n";
  if (fallen_back == 0) return text;
  return text + "Warning: " + std::to_string(fallen_back) + of_all + " fell back to NCCL for small messages: " + named +
         (fallen_back > fallbacks_named_up_to ? " and more" : "") + ".\n" +
         "Remedy: GPUWIRE_LOG=info says why. Let every rank see all the GPUs of its host, and look for peer access "
         "in nvidia-smi topo -p2p w, and for PCI ACS or an IOMMU between the GPUs.\n";
}

}  // namespace

Verdict judge(const std::vector<Link>& links, bool strict) {
  const std::size_t slow = count_directions(links, &Link::slow), wrong = count_directions(links, &Link::is_wrong);
  const std::string total = std::to_string(count_directions(links));
  std::string text = fallback_text(links);
  if (const std::optional<int> rank = common_suspect(links)) {
    text += "The worst links all end at rank " + std::to_string(*rank) + ": start with its host and GPU.\n";
  }
  if (wrong > 0) {
    text += "FAILED: " + std::to_string(wrong) + " of " + total + " links delivered wrong bytes.\n" +
            "Remedy: do not run the job on these hosts. Look for ECC and Xid errors (nvidia-smi -q, dmesg), and for "
            "PCI ACS or an IOMMU between the GPUs.\n";
    return {false, text};
  }
  if (slow > 0) {
    text += (strict ? "FAILED: " : "Warning: ") + std::to_string(slow) + " of " + total + " links are slow.\n" +
            "Remedy: look for other work on those hosts, ranks that share a core, and a slower path in "
            "nvidia-smi topo -m.\n";
    if (strict) return {false, text};
  }
  return {true, text + "OK: every byte arrived on " + total + " of " + total + " links\n"};
}

Verdict judge(const gpuwire::Error& error) {
  return {false, "FAILED: " + std::string(error.what()) + "\nRemedy: " + remedy_for(error.status()) + ".\n"};
}

}  // namespace check
