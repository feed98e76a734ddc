// An Error thrown in a static destructor has its text, though that runs after the thread-local destructors.
#include <gpuwire.hpp>

#include "expect.h"

namespace {

void expect_text_of_refusal(gpuwire::Communicator& comm) {
  std::string what = "nothing was thrown";
  try {
    comm.set_timeout(gpuwire::Seconds(-1));
  } catch (const gpuwire::Error& error) {
    what = error.what();
  }
  EXPECT(what.find("timeout") != std::string::npos);
}

struct Solver {
  gpuwire::Communicator comm;
  ~Solver() { expect_text_of_refusal(comm); }
} solver;

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  solver.comm = gpuwire::Communicator(MPI_COMM_SELF);
  // A first error brings the thread's storage for the text into being, and so queues its destructor.
  expect_text_of_refusal(solver.comm);
  MPI_Finalize();
}
