#include "memory.hpp"

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>

namespace check {
namespace {

class HostMemory final : public Memory {
 public:
  std::byte* allocate(std::size_t bytes) override {
    void* memory = std::malloc(bytes);
    if (!memory) throw std::runtime_error("cannot allocate " + std::to_string(bytes) + " bytes: lower --bytes");
    return static_cast<std::byte*>(memory);
  }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }
  void* stream() const override { return nullptr; }
  std::string describe() const override { return "host memory"; }
};

// The few values of cuda.h that are needed here.
constexpr int cuda_out_of_memory = 2;
constexpr int cuda_stub_library = 34;
constexpr int cuda_device_unavailable = 46;
constexpr int cuda_no_device = 100;
constexpr int cuda_system_not_ready = 802;
constexpr int cuda_driver_mismatch = 803;
constexpr unsigned cuda_stream_non_blocking = 1;

const char* cuda_remedy(int code) {
  switch (code) {
    case cuda_out_of_memory:
      return "lower --bytes, or see with nvidia-smi what holds the GPU's memory";
    case cuda_device_unavailable:
      return "the GPU is in exclusive mode and taken: give each rank its own, or start MPS";
    case cuda_system_not_ready:
      return "start nvidia-fabricmanager on this host";
    case cuda_driver_mismatch:
      return "libcuda.so.1 and the kernel module differ: reboot, or correct LD_LIBRARY_PATH";
    default:
      return "run nvidia-smi on this host, and leave the host out of the job if that fails too";
  }
}

class GpuMemory final : public Memory {
 public:
  explicit GpuMemory(int local_rank) : driver_(dlopen("libcuda.so.1", RTLD_NOW)) {
    if (!driver_) throw NoGpu(std::string("no CUDA driver: ") + dlerror());
    const int started = attempt("cuInit", 0u);
    if (started == cuda_stub_library) throw NoGpu("libcuda.so.1 is the toolkit's stub: correct LD_LIBRARY_PATH");
    int count = 0;
    if (started != cuda_no_device) {
      require("cuInit", started);
      call("cuDeviceGetCount", &count);
    }
    if (count == 0) throw NoGpu("the CUDA driver sees no GPU: ask the scheduler for one, or see CUDA_VISIBLE_DEVICES");

    int device = 0;
    void* context = nullptr;
    call("cuDeviceGet", &device, local_rank % count);
    call("cuDevicePrimaryCtxRetain", &context, device);
    call("cuCtxSetCurrent", context);
    call("cuStreamCreate", &stream_, cuda_stream_non_blocking);

    char model[256] = "";
    int version = 0;
    call("cuDeviceGetName", &model[0], int{sizeof model}, device);
    call("cuDriverGetVersion", &version);
    description_ = "GPU " + std::to_string(local_rank % count) + " of " + std::to_string(count) + " visible (" + model +
                   "), driver for CUDA " + std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
  }

  std::byte* allocate(std::size_t bytes) override {
    std::uint64_t address = 0;
    call("cuMemAlloc_v2", &address, bytes);
    return reinterpret_cast<std::byte*>(address);
  }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    call("cuMemcpyAsync", reinterpret_cast<std::uint64_t>(to), reinterpret_cast<std::uint64_t>(from), bytes, stream_);
    call("cuStreamSynchronize", stream_);
  }
  void* stream() const override { return stream_; }
  std::string describe() const override { return description_; }

 private:
  /// The arguments must have exactly the types of the driver function's parameters.
  template <class... Arguments>
  int attempt(const char* name, Arguments... arguments) const {
    void* function = dlsym(driver_, name);
    if (!function) throw std::runtime_error(std::string("the CUDA driver lacks ") + name + ": upgrade it");
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    require(name, attempt(name, arguments...));
  }

  void require(const char* name, int code) const {
    if (code == 0) return;
    const char* words = nullptr;
    attempt("cuGetErrorName", code, &words);
    throw std::runtime_error(std::string(name) + " failed with " + (words ? words : "an unknown error") + " (" +
                             std::to_string(code) + "): " + cuda_remedy(code));
  }

  void* driver_;
  void* stream_ = nullptr;
  std::string description_;
};

}  // namespace

std::unique_ptr<Memory> open_host() { return std::make_unique<HostMemory>(); }
std::unique_ptr<Memory> open_gpu(int local_rank) { return std::make_unique<GpuMemory>(local_rank); }

}  // namespace check
