/* The transpose of a 3-D FFT, from pencils along x to pencils along y: an uneven all-to-all, as one group. */
#include "example.h"

/* Primes, so that the ranks' shares differ. With more than NY ranks in a row, some are empty. */
enum { NX = 13, NY = 3, NZ = 7 };

typedef struct {
  int64_t first, count;
} range;

static range share(int64_t length, int part, int parts) {
  const int64_t first = length * part / parts;
  return (range){first, length * (part + 1) / parts - first};
}

/* From in[nz][y.count][NX] to out[nz][x.count][NY], among the ranks of a row of the process grid. */
static gpuwire_group *commit_transpose(gpuwire_comm *row, const double *in, double *out, int64_t nz) {
  const int rank = gpuwire_rank(row), size = gpuwire_size(row);
  const range x = share(NX, rank, size), y = share(NY, rank, size);
  const int64_t e = sizeof *in;
  /* Both ends list x, y and z in that order, so the receive's strides do the reordering. */
  const int64_t in_strides[] = {e, NX * e, y.count * NX * e}, out_strides[] = {NY * e, e, x.count * NY * e};
  gpuwire_group *group;
  check(gpuwire_group_create(row, &group));
  for (int peer = 0; peer < size; ++peer) {
    const range peer_x = share(NX, peer, size), peer_y = share(NY, peer, size);
    const int64_t sent[] = {peer_x.count, y.count, nz}, received[] = {x.count, peer_y.count, nz};
    check(gpuwire_group_send_strided(group, in + peer_x.first, e, 3, sent, in_strides, peer, 0));
    check(gpuwire_group_recv_strided(group, out + peer_y.first, e, 3, received, out_strides, peer, 0));
  }
  check(gpuwire_group_commit(group));
  return group;
}

static double value_at(int64_t x, int64_t y, int64_t z) { return (double)(1 + x + NX * (y + NY * z)); }

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank, size, grid[2] = {0, 0};
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Dims_create(size, 2, grid);
  MPI_Comm mpi_row;
  MPI_Comm_split(MPI_COMM_WORLD, rank / grid[0], rank, &mpi_row);
  gpuwire_comm *world, *row;
  check(gpuwire_create_mpi(MPI_COMM_WORLD, NULL, &world));
  check(gpuwire_create_mpi(mpi_row, NULL, &row));

  const range x = share(NX, rank % grid[0], grid[0]), y = share(NY, rank % grid[0], grid[0]);
  const range z = share(NZ, rank / grid[0], grid[1]);
  static double in[NX * NY * NZ], out[NX * NY * NZ];
  for (int64_t i = 0; i < z.count * y.count * NX; ++i) {
    in[i] = value_at(i % NX, y.first + i / NX % y.count, z.first + i / NX / y.count);
  }

  gpuwire_group *transpose = commit_transpose(row, in, out, z.count);
  check(gpuwire_post(transpose, NULL));
  check(gpuwire_wait(transpose));

  int32_t in_place = 0;
  for (int64_t i = 0; i < z.count * x.count * NY; ++i) {
    in_place += out[i] == value_at(x.first + i / NY % x.count, i % NY, z.first + i / NY / x.count);
  }
  check(gpuwire_allreduce_host(world, &in_place, &in_place, 1, GPUWIRE_INT32, GPUWIRE_SUM));
  if (rank == 0) printf("%d of %d values in place on %d x %d ranks\n", in_place, NX * NY * NZ, grid[0], grid[1]);

  check(gpuwire_group_destroy(&transpose));
  check(gpuwire_destroy(&row));
  check(gpuwire_destroy(&world));
  MPI_Comm_free(&mpi_row);
  return finish(in_place == NX * NY * NZ);
}
