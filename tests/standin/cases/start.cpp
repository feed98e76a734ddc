// The start agreement, on machines that one real GPU cannot play.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "ring.hpp"

namespace cases {
namespace {

constexpr int ranks = 3;

// Changes one rank's machine or config. Each starts with a GPU of its own, named in its config, on one host.
using Setup = std::function<void(int rank, gpuwire_config &config)>;

struct Refusal {
  gpuwire_status status;
  int culprit;
  std::vector<std::string> phrases;
  int rank_that_never_returns = -1;
};

gpuwire_config prepare(const Rank &rank, const Setup &setup) {
  set("STANDIN_UUID", std::to_string(rank.number));
  gpuwire_config config = config_for(GPUWIRE_TRANSPORT_AUTO, long_timeout_s);
  config.device_plus_one = 1;
  setup(rank.number, config);
  return config;
}

void refused(const std::string &name, const Refusal &expected, const Setup &setup) {
  add_case("start/" + name, ranks, [=](Rank &rank) {
    const gpuwire_config config = prepare(rank, setup);
    const Holdings before = Holdings::now();
    const Stopwatch watch;
    gpuwire_comm *comm = nullptr;
    CHECK_EQUAL(rank.create(config, &comm), expected.status);
    // Only a stall may use up a timeout: one for the stall, and one for the teardown.
    CHECK(watch.seconds() < (expected.status == GPUWIRE_ERR_TIMEOUT ? 2 * config.timeout_s : 0) + grace_s);
    CHECK(comm == nullptr);
    CHECK_EQUAL(gpuwire_last_culprit(), expected.culprit);
    check_mentions(gpuwire_last_error(), expected.phrases);
    if (expected.culprit >= 0) check_mentions(gpuwire_last_error(), {"rank " + std::to_string(expected.culprit)});
    CHECK(rank.is_same_everywhere(gpuwire_last_error()));
    CHECK(rank.is_same_everywhere(std::to_string(rank.callbacks)));
    before.check_restored(rank.number == expected.rank_that_never_returns);
  });
}

void accepted(const std::string &name, int32_t transport, const Setup &setup) {
  add_case("start/" + name, ranks, [=](Rank &rank) {
    const gpuwire_config config = prepare(rank, setup);
    gpuwire_comm *comm = nullptr;
    CHECK_EQUAL(rank.create(config, &comm), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_transport(comm), transport);
    if (transport != GPUWIRE_TRANSPORT_HOST) {
      make_context_current();
      Ring(rank, comm).exchange_and_verify();
    }
    CHECK_EQUAL(gpuwire_barrier(comm), GPUWIRE_OK);
    CHECK_EQUAL(gpuwire_destroy(&comm), GPUWIRE_OK);
  });
}

Setup with(const char *variable, const std::string &value) {
  return [=](int, gpuwire_config &) { set(variable, value); };
}

Setup numbered(const char *variable) {
  return [=](int rank, gpuwire_config &) { set(variable, "host" + std::to_string(rank)); };
}

Setup without(const char *library) {
  return [=](int, gpuwire_config &) { hide_library(library); };
}

Setup asking(int32_t transport) {
  return [=](int, gpuwire_config &config) { config.transport = transport; };
}

Setup on_rank(int chosen, const Setup &setup) {
  return [=](int rank, gpuwire_config &config) {
    if (rank == chosen) setup(rank, config);
  };
}

Setup operator+(const Setup &first, const Setup &second) {
  return [=](int rank, gpuwire_config &config) {
    first(rank, config);
    second(rank, config);
  };
}

// The program itself is linked with the first.
void name_a_second_nccl(int, gpuwire_config &) {
  Dl_info first{};
  CHECK(dladdr(dlsym(RTLD_DEFAULT, "ncclGetVersion"), &first) != 0);
  const int copy = memfd_create("libnccl", 0);
  CHECK(sendfile(copy, open(first.dli_fname, O_RDONLY), nullptr, 1 << 30) > 0);
  set("GPUWIRE_NCCL_LIBRARY", "/proc/self/fd/" + std::to_string(copy));
}

Setup fault_on_rank(int rank, const std::string &fault) { return on_rank(rank, with("STANDIN_FAULTS", fault)); }

const Setup as_is = [](int, gpuwire_config &) {};
const Setup no_device_named = [](int, gpuwire_config &config) { config.device_plus_one = 0; };
const Setup current_context = no_device_named + [](int, gpuwire_config &) { make_context_current(); };
const Setup impatient = [](int, gpuwire_config &config) { config.timeout_s = 2 * short_timeout_s; };
const Setup one_gpu = with("STANDIN_UUID", "0");
const Setup mig_slices = with("STANDIN_BUS", "0");
const Setup nccl = asking(GPUWIRE_TRANSPORT_NCCL);
const Setup multi_rank = with("NCCL_MULTI_RANK_GPU_ENABLE", "1");
const Setup blocking = with("NCCL_COMM_BLOCKING", "1");

void add_software_cases() {
  constexpr gpuwire_status unsupported = GPUWIRE_ERR_UNSUPPORTED;
  refused("no driver", {unsupported, 1, {"libcuda"}}, on_rank(1, without("libcuda")));
  refused("no GPU", {unsupported, 2, {"CUDA_ERROR_NO_DEVICE"}}, on_rank(2, with("STANDIN_DEVICES", "0")));
  refused("no libnccl", {unsupported, 1, {"libnccl", "GPUWIRE_NCCL_LIBRARY"}}, on_rank(1, without("libnccl")));
  refused("a second libnccl", {unsupported, 1, {"libnccl.so", "/proc/self/fd/"}}, on_rank(1, name_a_second_nccl));
  refused("NCCL 2.21", {unsupported, 2, {"2.21.5", "2.22"}}, on_rank(2, with("STANDIN_NCCL_VERSION", "22105")));
  refused("NCCL versions differ", {unsupported, 1, {"2.28.9", "2.32.3"}},
          on_rank(1, with("STANDIN_NCCL_VERSION", "22809")));
  accepted("NCCL 2.22", GPUWIRE_TRANSPORT_NCCL, with("STANDIN_NCCL_VERSION", "22203"));
  accepted("blocking NCCL", GPUWIRE_TRANSPORT_NCCL, blocking);
  accepted("IPC needs no libnccl", GPUWIRE_TRANSPORT_IPC, one_gpu + without("libnccl"));
  accepted("HOST needs no driver", GPUWIRE_TRANSPORT_HOST, no_device_named + without("libcuda"));
}

void add_layout_cases() {
  constexpr gpuwire_status unsupported = GPUWIRE_ERR_UNSUPPORTED;
  accepted("AUTO with no context", GPUWIRE_TRANSPORT_HOST, no_device_named);
  accepted("AUTO with a GPU each", GPUWIRE_TRANSPORT_NCCL, as_is);
  accepted("AUTO with a current context each", GPUWIRE_TRANSPORT_NCCL, current_context);
  accepted("AUTO with a host each", GPUWIRE_TRANSPORT_NCCL, numbered("GPUWIRE_HOST_ID") + numbered("NCCL_HOSTID"));
  accepted("AUTO with one GPU", GPUWIRE_TRANSPORT_IPC, one_gpu);
  refused("AUTO with a GPU on some ranks", {unsupported, 1, {"GPU"}}, on_rank(1, no_device_named));
  refused("AUTO with a shared GPU and two hosts", {unsupported, 1, {"rank 0", "GPU"}},
          on_rank(1, one_gpu) + on_rank(2, numbered("GPUWIRE_HOST_ID")));

  refused("NCCL with two ranks on a GPU", {unsupported, 2, {"rank 0", "GPU"}}, nccl + on_rank(2, one_gpu));
  refused("NCCL 2.28 cannot be told to share", {unsupported, 1, {"rank 0", "GPU"}},
          nccl + one_gpu + multi_rank + with("STANDIN_NCCL_VERSION", "22809"));
  accepted("NCCL told to share a GPU", GPUWIRE_TRANSPORT_NCCL, nccl + one_gpu + multi_rank);
  accepted("NCCL on one GPU with distinct host ids", GPUWIRE_TRANSPORT_NCCL, nccl + one_gpu + numbered("NCCL_HOSTID"));
  refused("MIG slices on one bus id", {unsupported, 1, {"rank 0", "MIG"}},
          mig_slices + with("STANDIN_NCCL_VERSION", "22809"));
}

void add_step_cases() {
  refused("no unique id", {GPUWIRE_ERR_NCCL, 0, {"no socket interface"}}, with("STANDIN_FAULTS", "no-unique-id"));
  for (const auto &[name, mode] : {std::pair{"", as_is}, std::pair{", blocking", blocking}}) {
    const std::string suffix = name;
    refused("init fails" + suffix, {GPUWIRE_ERR_NCCL, 1, {"scripted failure of init"}},
            mode + fault_on_rank(1, "init-fails"));
    refused("init stalls" + suffix, {GPUWIRE_ERR_TIMEOUT, 1, {"NCCL"}},
            mode + impatient + fault_on_rank(1, "init-stalls"));
  }
  // Here no rank's init finishes, so none can be singled out.
  refused("init never returns", {GPUWIRE_ERR_TIMEOUT, -1, {"NCCL", "rank 2"}, 2},
          impatient + fault_on_rank(2, "init-blocks"));
  refused("IPC handle cannot be opened", {GPUWIRE_ERR_UNSUPPORTED, 1, {"cuIpcOpenMemHandle"}},
          one_gpu + fault_on_rank(1, "cuIpcOpenMemHandle_v2"));
  refused("IPC to a GPU out of sight", {GPUWIRE_ERR_UNSUPPORTED, 2, {"CUDA_VISIBLE_DEVICES"}},
          one_gpu + with("STANDIN_DEVICES", "2") + on_rank(2, with("STANDIN_UUID", "1")));
  for (const std::string function :
       {"cuDeviceGetUuid_v2", "cuDevicePrimaryCtxRetain", "cuStreamCreateWithPriority", "cuMemHostRegister_v2",
        "cuModuleLoadData", "cuModuleGetFunction", "cuMemAlloc_v2", "cuMemHostAlloc", "cuEventCreate",
        "cuLaunchKernel"}) {
    const Refusal refusal{GPUWIRE_ERR_CUDA, 1, {function, "CUDA_ERROR_UNKNOWN"}};
    refused(function + " fails, NCCL", refusal, fault_on_rank(1, function));
    refused(function + " fails, IPC", refusal, one_gpu + fault_on_rank(1, function));
  }
  refused("no thread can start", {GPUWIRE_ERR_SYSTEM, 1, {"thread"}},
          current_context + on_rank(1, [](int, gpuwire_config &) { forbid_new_threads(); }));
  refused("no IPC handle", {GPUWIRE_ERR_CUDA, 1, {"cuIpcGetMemHandle"}},
          one_gpu + fault_on_rank(1, "cuIpcGetMemHandle"));
}

}  // namespace

void add_start_cases() {
  add_software_cases();
  add_layout_cases();
  add_step_cases();
}

}  // namespace cases
