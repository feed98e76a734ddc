// Modules and launches. PTX is never run: it only says which of the CPU kernels a module has.
#include "driver.hpp"
#include "kernels.hpp"

namespace standin {
namespace {

struct Function {
  static constexpr const char *kind = "function";
  void *module;
  Kernel kernel;
};

}  // namespace
}  // namespace standin

using namespace standin;

extern "C" {

CUresult cuModuleLoadData(void **module, const char *image) {
  return call(__func__, [&] {
    require(image != nullptr);
    require(std::string(image).find(".target") != std::string::npos, CUDA_ERROR_INVALID_IMAGE);
    handles<Module>().add(module, std::make_shared<Module>(Module{&current_context(), image}));
  });
}

CUresult cuModuleGetFunction(void **function, void *module, const char *c_name) {
  return call(__func__, [&] {
    const std::string name = c_name;
    const std::string &ptx = handles<Module>().get(module)->text;
    require(ptx.find(".entry " + name) != std::string::npos, CUDA_ERROR_NOT_FOUND);
    const Kernel kernel = name.rfind("gpuwire_", 0) == 0 ? find_library_kernel(name, ptx) : find_suite_kernel(name);
    if (!kernel) misuse("the kernel " + name + " has no CPU version");
    handles<Function>().add(function, std::make_shared<Function>(Function{module, kernel}));
  });
}

CUresult cuModuleUnload(void *module) {
  return call(__func__, [&] {
    current_context();
    synchronize(*handles<Module>().take(module)->context);
    auto &functions = handles<Function>().live;
    for (auto entry = functions.begin(); entry != functions.end();) {
      entry = entry->second->module == module ? functions.erase(entry) : std::next(entry);
    }
  });
}

CUresult cuLaunchKernel(void *handle, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned, CUstream stream_handle, void **arguments,
                        void **extra) {
  return call(__func__, [&] {
    const Context &context = current_context();
    const auto function = handles<Function>().get(handle);
    const auto stream = find_stream(stream_handle);
    require(stream->context == &context && handles<Module>().get(function->module)->context == &context,
            CUDA_ERROR_INVALID_HANDLE);
    require(grid_x > 0 && grid_x <= INT32_MAX && block_x > 0 && block_x <= 1024 && arguments && !extra);
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1) misuse("only 1-D launches are modelled");
    submit(stream, [work = function->kernel(arguments, grid_x)] {
      if (!kernel_faults()) work();
    });
  });
}

// The config is as CUlaunchConfig. Its attributes change only how soon a kernel starts.
CUresult cuLaunchKernelEx(const void *config, void *handle, void **arguments, void **extra) {
  struct Config {
    unsigned grid[3], block[3], shared_bytes;
    CUstream stream;
  };
  const auto &[grid, block, shared_bytes, stream] = *static_cast<const Config *>(config);
  return cuLaunchKernel(handle, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes, stream, arguments,
                        extra);
}

}  // extern "C"
