// The stand-in driver itself, without gpuwire.
#include <atomic>
#include <set>

#include "link.hpp"

namespace cases {
namespace {

constexpr size_t bytes = 2 << 20;

uint64_t buffer_id(CUdeviceptr address) {
  const int attribute = 7;
  uint64_t id = 1;
  void *result = &id;
  CHECK_EQUAL(cuPointerGetAttributes(1, &attribute, &result, address), CUDA_SUCCESS);
  return id;
}

struct Allocator {
  const char *name;
  CUresult (*allocate)(CUdeviceptr *address);
  CUresult (*free)(CUdeviceptr address);
};

void *as_pointer(CUdeviceptr address) { return reinterpret_cast<void *>(address); }

CUresult allocate_pinned(CUdeviceptr *address) {
  void *data = nullptr;
  const CUresult result = cuMemHostAlloc(&data, bytes, 0);
  *address = reinterpret_cast<CUdeviceptr>(data);
  return result;
}

CUresult register_array(CUdeviceptr *address) {
  static unsigned char array[bytes];
  *address = reinterpret_cast<CUdeviceptr>(array);
  return cuMemHostRegister_v2(array, bytes, 0);
}

CUresult free_to_pool(CUdeviceptr address) {
  CHECK_EQUAL(cuMemFreeAsync(address, nullptr), CUDA_SUCCESS);
  return cuStreamSynchronize(nullptr);
}

CUresult map_in_place(CUdeviceptr *address) {
  static const CUdeviceptr reserved = reserve_virtual_memory(bytes);
  map_virtual_memory(*address = reserved, bytes);
  return CUDA_SUCCESS;
}

const Allocator allocators[] = {
    {"plain", [](CUdeviceptr *out) { return cuMemAlloc_v2(out, bytes); }, cuMemFree_v2},
    {"managed", [](CUdeviceptr *out) { return cuMemAllocManaged(out, bytes, 1); }, cuMemFree_v2},
    {"pool", [](CUdeviceptr *out) { return cuMemAllocAsync(out, bytes, nullptr); }, free_to_pool},
    {"VMM", map_in_place, [](CUdeviceptr address) { return cuMemUnmap(address, bytes); }},
    {"pinned", allocate_pinned, [](CUdeviceptr address) { return cuMemFreeHost(as_pointer(address)); }},
    {"registered", register_array, [](CUdeviceptr address) { return cuMemHostUnregister(as_pointer(address)); }},
};

void an_address_is_reused_and_an_id_is_not(const Allocator &allocator) {
  make_context_current();
  std::set<CUdeviceptr> addresses;
  std::set<uint64_t> ids{0};
  for (int round = 0; round < 3; ++round) {
    CUdeviceptr address = 0;
    CHECK_EQUAL(allocator.allocate(&address), CUDA_SUCCESS);
    addresses.insert(address);
    CHECK(ids.insert(buffer_id(address)).second);
    CHECK_EQUAL(buffer_id(address + bytes - 1), buffer_id(address));
    CHECK_EQUAL(allocator.free(address), CUDA_SUCCESS);
    CHECK_EQUAL(buffer_id(address), 0);
  }
  CHECK_EQUAL(addresses.size(), 1);
}

void shared_page_tables_reach_the_stack(Rank &) {
  make_context_current();
  const char on_stack[64] = {};
  for (const int shared : {0, 1}) {
    set("STANDIN_HOST_PAGE_TABLES", std::to_string(shared));
    int reported = -1;
    CHECK_EQUAL(cuDeviceGetAttribute(&reported, standin::attribute_host_page_tables, 0), CUDA_SUCCESS);
    CHECK_EQUAL(reported, shared);
    CHECK_EQUAL(standin::gpu_can_address(on_stack, sizeof on_stack), shared);
    CHECK_EQUAL(buffer_id(reinterpret_cast<CUdeviceptr>(on_stack)), 0);
    CHECK(!standin::gpu_can_address(nullptr, 1));
  }
}

void a_call_blocks_while_scripted(Rank &) {
  make_context_current();
  script("cuMemAlloc_v2-blocks");
  std::atomic<bool> allocated{false};
  std::thread caller([&] {
    make_context_current();
    CUdeviceptr address = 0;
    allocated = cuMemAlloc_v2(&address, bytes) == CUDA_SUCCESS;
  });
  let_things_settle();
  CHECK(!allocated);
  CHECK_EQUAL(cuStreamQuery(nullptr), CUDA_SUCCESS);
  script("");
  caller.join();
  CHECK(allocated);
}

void exit_while_a_thread_calls(Rank &) {
  make_context_current();
  script("exit-is-slow");
  std::thread([] {
    for (CUcontext context;; suite::sleep_for(0.01)) cuCtxGetCurrent(&context);
  }).detach();
  std::exit(0);
}

}  // namespace

void add_driver_model_cases() {
  for (const Allocator &allocator : allocators) {
    add_case(std::string("model/an address is reused and an id is not, ") + allocator.name, 1,
             [&allocator](Rank &) { an_address_is_reused_and_an_id_is_not(allocator); });
  }
  add_case("model/shared page tables reach the stack", 1, shared_page_tables_reach_the_stack);
  add_case("model/a call blocks while scripted", 1, a_call_blocks_while_scripted);
  add_misuse_case("model/a call during exit is fatal", "exit handlers", exit_while_a_thread_calls);
}

}  // namespace cases
