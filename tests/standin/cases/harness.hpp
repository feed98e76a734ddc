// Runs each case as a few forked ranks on the stand-ins, and takes things away from a rank on request.
#pragma once

#include <gpuwire.h>

#include <functional>
#include <string>
#include <vector>

#include "../../suite/harness/util.hpp"
#include "../cuda/api.hpp"

#define CHECK(condition) ::cases::check((condition), #condition, __FILE__, __LINE__)
#define CHECK_EQUAL(actual, expected) ::cases::check_equal((actual), (expected), #actual, __FILE__, __LINE__)

namespace cases {

void check(bool condition, const std::string &what, const char *file, int line);
void check_equal(long actual, long expected, const char *what, const char *file, int line);
void check_mentions(const std::string &text, const std::vector<std::string> &phrases);

// The library's bound is a timeout plus 1 s. The rest is for a busy machine.
constexpr double short_timeout_s = 1;
constexpr double long_timeout_s = 300;
constexpr double grace_s = 3;

class Stopwatch {
 public:
  double seconds() const { return suite::now() - start_; }

 private:
  double start_ = suite::now();
};

inline bool soon(const std::function<bool()> &condition) { return suite::eventually(grace_s, condition); }

struct Board;

class Rank {
 public:
  Rank(Board &board, int rank, int ranks) : number(rank), size(ranks), board_(board) {}

  gpuwire_status create(const gpuwire_config &config, gpuwire_comm **comm);
  bool sum(uint64_t *words, size_t count, double timeout_s);
  void barrier();
  bool is_same_everywhere(const std::string &text);

  const int number;
  const int size;
  int callbacks = 0;

 private:
  Board &board_;
  uint64_t rounds_ = 0;
};

void add_case(const std::string &name, int ranks, std::function<void(Rank &)> body);
// On one rank, which a stand-in must end with a complaint that contains the phrase.
void add_misuse_case(const std::string &name, const std::string &phrase, const std::function<void(Rank &)> &body);

void add_model_cases();
void add_driver_model_cases();
void add_cluster_model_cases();
void add_abort_model_cases();
void add_start_cases();
void add_interface_cases();
void add_failure_cases();
void add_abort_cases();
void add_cluster_cases();
void add_direct_cases();
void add_callers_graph_cases();
void add_blocking_cases();
void add_page_table_cases();
void add_upload_cases();

void set(const char *variable, const std::string &value);
void script(const std::string &faults);
void hide_library(const char *name);
void forbid_new_threads();
void make_context_current(int device = 0);
bool has_context_on(int device);

gpuwire_config config_for(int32_t transport, double timeout_s);

// What a process holds, to be compared before and after a communicator's life.
struct Holdings {
  size_t threads;  // but for the stand-in's streams
  size_t descriptors;
  size_t event_descriptors;
  size_t gpu_objects;

  static Holdings now();
  // A call that never returns keeps the two threads that call NCCL and CUDA, the eventfd on which they report, and
  // what the GPU may still be using; but no socket.
  void check_restored(bool a_call_never_returned = false) const;
};

// Names a file with this content in NCCL_CONF_FILE.
class ConfigurationFile {
 public:
  explicit ConfigurationFile(const std::string &content);
  ConfigurationFile(const ConfigurationFile &) = delete;
  ~ConfigurationFile();

 private:
  int descriptor_;
};

class DeviceBuffer {
 public:
  DeviceBuffer(size_t bytes, unsigned char value);
  void *data() const { return reinterpret_cast<void *>(address_); }
  size_t size() const { return bytes_; }
  size_t count(unsigned char value) const;
  void fill(unsigned char value);
  void write(const void *content);
  void read(void *content) const;
  void free();
  // Frees it, and gets another allocation at the same address.
  void reallocate();

 private:
  CUdeviceptr address_ = 0;
  size_t bytes_;
};

constexpr unsigned char payload = 7;

// Only its second half is payload, so that the stale slots of a FIFO cannot pass for it.
DeviceBuffer ends_in_payload(size_t bytes);

}  // namespace cases
