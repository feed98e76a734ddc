// Hand-written kernels with flagged stores. Each 8-byte store carries 4 bytes of data and the step's number, and the
// receiver polls those very words. So nothing depends on the order of two stores, and there is no fence or signal.
#pragma once

#include <cuda_runtime_api.h>

#include "loops/state.hpp"

namespace bench::flagged {

constexpr int most_ranks = 16;
constexpr int row_pieces = 2 * field_edge;  // of 4 bytes

// Starts as zeros. Steps count from 1 and alternate between the halves. A rank writes to a half again only after it
// has received the step in between from the owner, which sent that after it had finished with the half.
struct Inbox {
  Word rows[2][2][row_pieces];   // by half and direction
  Word terms[2][most_ranks][2];  // by half and rank
  // Only the owner uses these.
  uint32_t exchanges[2], reductions;
};

// Every rank's inbox, as mapped by this one.
struct Inboxes {
  Inbox *of[most_ranks];
  int rank, ranks;
  int *gave_up;
};

// Each is one launch: send, receive and unpack; or send to all, receive from all and add.
void exchange_halos(const Inboxes &inboxes, const std::vector<Transfer> &halos, cudaStream_t stream);
void sum(const Inboxes &inboxes, Reduction reduction, cudaStream_t stream);

}  // namespace bench::flagged
