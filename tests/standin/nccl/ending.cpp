// Finalize, destroy and abort.
#include "communicator.hpp"

namespace standin {
namespace {

bool kernels_and_graphs_are_gone(const Comm &comm) { return comm.endpoint.use_count() == 1; }

void check_connect_can_be_aborted(const Comm &comm) {
  if (comm.occupant_is_blocked && comm.occupant_is_connecting && version() < 22300) {
    misuse("NCCL 2.22 crashes when a collective cannot connect");
  }
}

// Nothing else can end a blocked call. Abort does not wait for it to return, only for the graphs.
void interrupt_blocked_call(Comm &comm) {
  if (!comm.occupant_is_blocked) return;
  check_connect_can_be_aborted(comm);
  if (comm.occupant_is_connecting && kernels_and_graphs_are_gone(comm)) {
    misuse("abort frees an NCCL communicator that another thread is connecting");
  }
  comm.endpoint->aborted = true;
  comm.interrupted = true;
  for (Backoff backoff; comm.occupant_is_blocked;) backoff.pause();
}

// A slow call goes on whatever the flag says, and only a graph keeps the abort from freeing what it uses.
void outlast_slow_call(Comm &comm) {
  if (!comm.occupant_is_slow || scripted("abort-does-nothing")) return;
  comm.endpoint->aborted = true;
  for (Backoff backoff; comm.occupant_is_slow; backoff.pause()) {
    if (kernels_and_graphs_are_gone(comm) && comm.occupant_is_slow) {
      misuse("abort frees an NCCL communicator under a call that is merely slow");
    }
  }
}

// A parent that shares its resources with a child shares its flag too.
void raise_abort_flag(Comm &comm) {
  comm.endpoint->aborted = true;
  if (const auto shared = comm.shared_endpoint.lock()) {
    check_connect_can_be_aborted(*comm.child);
    shared->aborted = true;
    comm.child->interrupted = true;
  }
}

// NCCL sets the thread's device back to what the runtime said it was, which for a thread with no context is 0.
void restore_device() {
  CUcontext context = nullptr;
  if (cuCtxGetCurrent(&context) != CUDA_SUCCESS || context) return;
  if (cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS) cuCtxSetCurrent(context);
}

void reclaim(Comm &comm) {
  comm.in_progress = nullptr;
  for (Backoff backoff; !kernels_and_graphs_are_gone(comm);) backoff.pause();
  if (comm.child) {
    cuEventDestroy_v2(comm.leak_marker);
  } else {
    comm.endpoint->fabric().members[comm.endpoint->rank].left = true;
  }
  wait_until_idle(comm.context);
  comm.endpoint = nullptr;
  comm.destroyed = true;
  restore_device();
  cuDevicePrimaryCtxRelease_v2(comm.device);
}

}  // namespace
}  // namespace standin

using namespace standin;

extern "C" {

ncclResult_t ncclCommFinalize(Comm *comm) {
  if (!comm) return ncclSuccess;
  const Inside inside(*comm);
  if (comm->child) return ncclSuccess;
  if (const ncclResult_t error = ensure_ready(*comm)) return error;
  block_if_scripted(*comm, "finalize-blocks");
  comm->finalized = true;
  return begin(*comm, [comm] {
    return kernels_and_graphs_are_gone(*comm) && !scripted("finalize-stalls") ? ncclSuccess : ncclInProgress;
  });
}

ncclResult_t ncclCommDestroy(Comm *comm) {
  if (!comm) return ncclSuccess;
  const Inside inside(*comm);
  if (comm->in_progress || comm->error != ncclSuccess) return ensure_ready(*comm);
  if (scripted("destroy-blocks")) never_return();
  static std::atomic<bool> lingering;
  if (!comm->child && scripted("destroy-is-slow")) {
    // Like a static that NCCL first constructs late, and whose destructor therefore runs early.
    lingering = true;
    std::atexit([] { if (lingering) std::abort(); });
    std::this_thread::sleep_for(std::chrono::seconds(5));
  }
  reclaim(*comm);
  lingering = false;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(Comm *comm) {
  if (!comm) return ncclSuccess;
  outlast_slow_call(*comm);
  interrupt_blocked_call(*comm);
  const Inside inside(*comm);
  if (scripted("abort-does-nothing")) never_return();
  raise_abort_flag(*comm);
  if (scripted("abort-blocks")) never_return();
  if (!comm->child && scripted("abort-is-slow")) std::this_thread::sleep_for(std::chrono::milliseconds(1500));
  reclaim(*comm);
  return ncclSuccess;
}

}  // extern "C"
