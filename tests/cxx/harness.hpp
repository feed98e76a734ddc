// Expectations, and ranks that are threads of this process.
#pragma once

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <gpuwire.hpp>
#include <mutex>
#include <thread>
#include <vector>

#define EXPECT(...) ((__VA_ARGS__) ? void() : harness::fail(__FILE__, __LINE__, #__VA_ARGS__))

/// The Error that the statement must throw.
#define THROWN(...) harness::thrown([&] { __VA_ARGS__; }, __FILE__, __LINE__)

namespace harness {

[[noreturn]] inline void fail(const char* file, int line, const char* expected) {
  std::fprintf(stderr, "%s:%d: expected %s\n", file, line, expected);
  std::_Exit(1);
}

inline gpuwire::Error thrown(const std::function<void()>& statement, const char* file, int line) {
  try {
    statement();
  } catch (const gpuwire::Error& error) {
    return error;
  }
  fail(file, line, "a gpuwire::Error");
}

inline bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

/// The callback for a job of one rank, whose words are already the sum.
inline void alone(std::uint64_t*, std::size_t, gpuwire::Seconds) {}

/// The callback for `size` threads.
class Sum {
 public:
  explicit Sum(std::size_t size) : size_(size) {}

  void operator()(std::uint64_t* words, std::size_t count, gpuwire::Seconds) {
    std::unique_lock<std::mutex> lock(mutex_);
    arrived_.push_back(words);
    if (arrived_.size() < size_) {
      finished_.wait(lock, [this, round = round_] { return round_ != round; });
      return;
    }
    for (std::size_t at = 0; at < count; ++at) {
      std::uint64_t total = 0;
      for (const std::uint64_t* each : arrived_) total += each[at];
      for (std::uint64_t* each : arrived_) each[at] = total;
    }
    arrived_.clear();
    ++round_;
    finished_.notify_all();
  }

 private:
  std::size_t size_;
  std::mutex mutex_;
  std::condition_variable finished_;
  std::vector<std::uint64_t*> arrived_;
  int round_ = 0;
};

inline void on_threads(int size, const std::function<void(int rank, Sum&)>& body) {
  Sum sum(static_cast<std::size_t>(size));
  std::vector<std::thread> threads;
  for (int rank = 0; rank < size; ++rank) threads.emplace_back(body, rank, std::ref(sum));
  for (std::thread& thread : threads) thread.join();
}

inline void on_ranks(int size, const std::function<void(gpuwire::Communicator&)>& body) {
  on_threads(size, [&](int rank, Sum& sum) {
    gpuwire::Communicator comm(rank, size, sum, {std::chrono::seconds(30), gpuwire::Transport::host});
    body(comm);
  });
}

}  // namespace harness
