#include "registration.hpp"

#include "fabric.hpp"
#include "settings.hpp"

namespace standin {
namespace {

// Smaller P2P messages travel with their flags, through NCCL's own buffers.
constexpr size_t most_inline_bytes = 16 << 10;
constexpr unsigned char freed_byte = 0xDD;

bool network_registers(const Endpoint &self, int peer, Kind kind) {
  const Member *members = self.fabric().members;
  if (version() < 22400 || !members[self.rank].has_gpudirect || !members[peer].has_gpudirect) return false;
  if (kind == Kind::pinned || kind == Kind::registered) return version() < 23000;
  return kind != Kind::managed;
}

bool p2p_registers(Kind kind, size_t bytes) {
  if (bytes <= most_inline_bytes) return false;
  return kind == Kind::virtual_mapping || (kind == Kind::plain && nccl_number("NCCL_LEGACY_CUDA_REGISTER", 0) != 0);
}

}  // namespace

Registration RegistrationCache::find_or_add(const Endpoint &self, int peer, const void *data, size_t bytes) {
  const AllocationFacts now = allocation_of(data);
  if (peer == self.rank || bytes == 0 || now.id == 0 || nccl_number("NCCL_GRAPH_REGISTER", 1) == 0) return nullptr;
  if (!(self.uses_network(peer) ? network_registers(self, peer, now.kind) : p2p_registers(now.kind, bytes))) {
    return nullptr;
  }
  for (const Registration &entry : entries_) {
    if (entry->start <= now.start && now.start + now.bytes <= entry->start + entry->bytes) return entry;
  }
  if (scripted("registration-fails")) return nullptr;
  return entries_.emplace_back(std::make_shared<AllocationFacts>(now));
}

void RegistrationCache::end_of_group() {
  const unsigned period = version() < 22700 ? 1 : 11;
  if (++groups_ % period != 0) return;
  const auto is_unused = [](const Registration &entry) { return entry.use_count() == 1; };
  entries_.erase(std::remove_if(entries_.begin(), entries_.end(), is_unused), entries_.end());
}

unsigned char *RegisteredPages::behind(const Registration &registration, const unsigned char *data, size_t bytes) {
  if (!registration || allocation_of(data).id == registration->id) return const_cast<unsigned char *>(data);
  return freed_pages_.emplace_back(bytes, freed_byte).data();
}

}  // namespace standin
