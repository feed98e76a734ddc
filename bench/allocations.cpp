// The program defines malloc and its kin, which then serve every library in it, and passes each call on to glibc.
#include "allocations.hpp"

#include <link.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZER_OWNS_MALLOC
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZER_OWNS_MALLOC
#endif

#if defined(__GLIBC__) && !defined(SANITIZER_OWNS_MALLOC)

namespace {

std::atomic<bool> counting{false};
std::atomic<uint64_t> by_gpuwire{0}, by_process{0};
uintptr_t code_start = 0, code_size = 0;

void note(const void *caller) {
  if (!counting.load(std::memory_order_acquire)) return;
  ++by_process;
  if (reinterpret_cast<uintptr_t>(caller) - code_start < code_size) ++by_gpuwire;
}

int find_gpuwire_code(dl_phdr_info *object, size_t, void *) {
  if (!std::strstr(object->dlpi_name, "libgpuwire.so")) return 0;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const auto &segment = object->dlpi_phdr[i];
    if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
    code_start = object->dlpi_addr + segment.p_vaddr;
    code_size = segment.p_memsz;
  }
  return 1;
}

}  // namespace

extern "C" {

void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

void *malloc(size_t bytes) noexcept {
  note(__builtin_return_address(0));
  return __libc_malloc(bytes);
}

void *calloc(size_t count, size_t bytes) noexcept {
  note(__builtin_return_address(0));
  return __libc_calloc(count, bytes);
}

void *realloc(void *data, size_t bytes) noexcept {
  note(__builtin_return_address(0));
  return __libc_realloc(data, bytes);
}

int posix_memalign(void **out, size_t alignment, size_t bytes) noexcept {
  note(__builtin_return_address(0));
  if (alignment < sizeof(void *) || (alignment & (alignment - 1)) != 0) return EINVAL;
  void *data = __libc_memalign(alignment, bytes);
  if (!data) return ENOMEM;
  *out = data;
  return 0;
}

}  // extern "C"

std::optional<bench::Allocations> bench::count_allocations(const std::function<void()> &action) {
  if (code_size == 0 && dl_iterate_phdr(find_gpuwire_code, nullptr) == 0) return {};
  by_gpuwire = by_process = 0;
  counting = true;
  action();
  counting = false;
  return Allocations{by_gpuwire, by_process};
}

#else

std::optional<bench::Allocations> bench::count_allocations(const std::function<void()> &) { return {}; }

#endif
