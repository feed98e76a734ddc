// NVSHMEM in a time loop. The fields are in its symmetric memory, so there is nothing to unpack.
#include <dlfcn.h>

#include "loop_peers.hpp"
#include "nvshmem_module.hpp"

namespace bench {
namespace {

class NvshmemSession {
 public:
  explicit NvshmemSession(const nvshmem::Module &calls) : module(calls) {}
  ~NvshmemSession() { module.finish(); }

  const nvshmem::Module &module;
  const TimeoutFlag gave_up;
};

class NvshmemLoop : public HaloOnlyLoop {
 public:
  NvshmemLoop(const Rig &rig, const Loop &loop, const NvshmemSession &session)
      : HaloOnlyLoop(rig, loop, {session.module.allocate, session.module.release}), session_(session) {}

 private:
  static void require(const char *fault) {
    if (fault) fail("nvshmem", fault);
  }

  void exchange_halos(int field) override {
    const auto put = [&](int direction) {
      const Transfer &halo = state().halos(field)[direction];
      return nvshmem::Put{halo.sent.data, halo.received.data, halo.sent.words(), halo.to_rank};
    };
    require(session_.module.exchange_halos(put(0), put(1), session_.gave_up.get(), raw(rig_.stream)));
  }

  void sum(Reduction reduction) override {
    require(session_.module.sum(reduction.mine, reduction.total, raw(rig_.stream)));
  }

  void wait() override {
    synchronize(rig_.stream);
    session_.gave_up.check("nvshmem");
  }

  const NvshmemSession &session_;
};

// Collective. Null on every rank if it fails on any, and `why` then has the reason.
std::shared_ptr<NvshmemSession> start_nvshmem(const Rig &rig, std::string &why) {
  const auto failed = [&](const char *fault) {
    why = fault ? fault : "it failed on another rank";
    return !on_all_ranks(!fault);
  };
  // Found through the program's run path. Never closed, since NVSHMEM has exit handlers.
  void *handle = dlopen("libgpuwire-bench-nvshmem.so", RTLD_NOW | RTLD_LOCAL);
  void *entry = handle ? dlsym(handle, "gpuwire_bench_nvshmem") : nullptr;
  if (failed(entry ? nullptr : dlerror())) return nullptr;
  const nvshmem::Module &module = *reinterpret_cast<decltype(&gpuwire_bench_nvshmem)>(entry)();

  nvshmem::UniqueId id{};
  if (failed(rig.rank == 0 ? module.get_unique_id(&id) : nullptr)) return nullptr;
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  const char *fault = module.start(&id, rig.rank, rig.ranks);
  const auto session = std::make_shared<NvshmemSession>(module);
  return failed(fault) ? nullptr : session;
}

}  // namespace

void add_nvshmem_loops(LoopCatalogue &catalogue, const Rig &rig, Facts &facts) {
  std::string why;
  const std::shared_ptr<NvshmemSession> session = start_nvshmem(rig, why);
  facts["nvshmem"] = session ? session->module.version : "not run: " + why;
  if (!session) return;
  catalogue.push_back({"nvshmem", [&rig, session](const Loop &loop) {
                         if (!loop.has_fields()) return std::unique_ptr<NvshmemLoop>();
                         return std::make_unique<NvshmemLoop>(rig, loop, *session);
                       }});
}

}  // namespace bench
