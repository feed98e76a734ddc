// Address ranges for allocations. The real driver soon hands a freed address out again, and so does this, every time.
#include <sys/mman.h>

#include "memory.hpp"

namespace standin {
namespace {

constexpr size_t most_vacancies = 8;

struct Vacancy {
  Kind kind;
  void *address;
  size_t bytes;
};

// With a lock of their own, since pool memory is let go on a stream's thread.
struct Vacancies {
  std::mutex lock;
  std::deque<Vacancy> newest_first;
};

Vacancy take_vacancy(Kind kind, size_t bytes) {
  auto &[lock, ranges] = immortal<Vacancies>();
  const std::lock_guard guard(lock);
  const auto fits = [&](const Vacancy &range) { return range.kind == kind && range.bytes >= bytes; };
  const auto found = std::find_if(ranges.begin(), ranges.end(), fits);
  if (found == ranges.end()) return {kind, map_anonymous(nullptr, bytes, PROT_NONE), bytes};
  const Vacancy range = *found;
  ranges.erase(found);
  return range;
}

void vacate(const Vacancy &range) {
  // Drops the pages, and keeps the address from anyone else.
  map_anonymous(range.address, range.bytes, PROT_NONE);
  auto &[lock, ranges] = immortal<Vacancies>();
  const std::lock_guard guard(lock);
  ranges.push_front(range);
  if (ranges.size() <= most_vacancies) return;
  munmap(ranges.back().address, ranges.back().bytes);
  ranges.pop_back();
}

}  // namespace

void *map_anonymous(void *at, size_t bytes, int access) {
  void *data = mmap(at, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
  require(data != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return data;
}

std::shared_ptr<void> reserve_addresses(Kind kind, size_t bytes) {
  const Vacancy range = take_vacancy(kind, bytes);
  return {range.address, [range](void *) { vacate(range); }};
}

}  // namespace standin
