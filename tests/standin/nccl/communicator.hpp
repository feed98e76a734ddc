// A communicator's state, and what every call on it goes through.
#pragma once

#include "api.hpp"
#include "fabric.hpp"
#include "settings.hpp"

namespace standin {

struct Comm {
  std::shared_ptr<Endpoint> endpoint = std::make_shared<Endpoint>();
  CUcontext context = nullptr;
  int device = 0;
  bool blocking = true;
  bool mixes_graphs = true;
  RegistrationCache registrations;
  bool finalized = false;
  bool destroyed = false;
  ncclResult_t error = ncclSuccess;
  std::function<ncclResult_t()> in_progress;
  std::atomic<std::thread::id> occupant{std::thread::id()};
  std::atomic<bool> occupant_is_blocked{false};
  std::atomic<bool> occupant_is_connecting{false};
  std::atomic<bool> occupant_is_slow{false};
  std::atomic<bool> interrupted{false};

  bool shares_with_children = false;
  // Set in a parent, which has handed its endpoint to this child, and can only be ended.
  Comm *child = nullptr;
  std::weak_ptr<Endpoint> shared_endpoint;
  void *leak_marker = nullptr;  // an event, so that live_objects counts a parent
};

// Holds a communicator for one call. Communicators are never freed, so that a stale one is always caught.
class Inside {
 public:
  explicit Inside(Comm &comm) : comm_(comm) {
    forbid_during_teardown("an NCCL call");
    if (comm.occupant.exchange(std::this_thread::get_id()) != std::thread::id()) {
      misuse("two threads are inside one NCCL communicator");
    }
    if (comm.destroyed) misuse("a destroyed NCCL communicator");
  }
  Inside(const Inside &) = delete;
  ~Inside() {
    comm_.occupant = std::thread::id();
    comm_.occupant_is_connecting = false;
    comm_.occupant_is_blocked = false;
    comm_.occupant_is_slow = false;
  }

 private:
  Comm &comm_;
};

// Sets the text of ncclGetLastError, and returns the error.
ncclResult_t fail(ncclResult_t error, const char *text);

ncclResult_t poll(Comm &comm);
ncclResult_t ensure_ready(Comm &comm);
void block_if_scripted(Comm &comm, const char *fault);

// The task is called until it returns something other than ncclInProgress: here if the call blocks, else by poll.
ncclResult_t begin(Comm &comm, std::function<ncclResult_t()> task, bool always_blocks = false);

}  // namespace standin
