// The config, the environment, and the verdict of a create that one rank spoils.
#include "../harness/process.hpp"
#include "../harness/transfer.hpp"
#include "../parts.hpp"

#include <cmath>

namespace suite {
namespace {

void expect_blame(int culprit, const std::string &words, const std::vector<std::string> &mentions) {
  EXPECT_EQUAL(gpuwire_last_culprit(), culprit);
  expect_mention(words, text("rank ", culprit));
  for (const std::string &mention : mentions) expect_mention(words, mention);
}

void bad_configs(Rank &rank) {
  const std::pair<const char *, void (*)(gpuwire_config &)> spoilers[] = {
      {"timeout", [](gpuwire_config &config) { config.timeout_s = -1; }},
      {"timeout", [](gpuwire_config &config) { config.timeout_s = std::nan(""); }},
      {"transport", [](gpuwire_config &config) { config.transport = 99; }},
      {"on_failure", [](gpuwire_config &config) { config.on_failure = 2; }},
      {"device", [](gpuwire_config &config) { config.device_plus_one = -1; }},
      {"null_peer", [](gpuwire_config &config) { config.null_peer = 1; }},
      {"world_rank", [](gpuwire_config &config) { config.world_rank_plus_one = -1; }},
      {"struct_size", [](gpuwire_config &config) { config.struct_size = sizeof config - 1; }},
      {"struct_size", [](gpuwire_config &config) { config.struct_size = 0; }},
  };
  int culprit = 0;
  for (const auto &[field, spoil] : spoilers) {
    const During during("a bad ", field);
    culprit = (culprit + 1) % rank.size;
    Creation creation = rank.creation();
    if (rank.index == culprit) spoil(creation.config);
    expect_blame(culprit, rank.expect_refusal(creation, GPUWIRE_ERR_ARGUMENT), {field});
  }
}

void misspelt_variables(Rank &rank) {
  const struct {
    const char *name, *value;
    std::vector<std::string> mentions;
  } mistakes[] = {
      {"GPUWIRE_TRANSPORT", "ncl%s", {"ncl%s", "auto", "nccl", "ipc", "host"}},
      {"GPUWIRE_ON_FAILURE", "quit", {"return", "exit"}},
      {"GPUWIRE_LOG", "loud", {"off", "error", "warn", "info", "debug", "trace"}},
      {"GPUWIRE_TIMEOUT_S", "soon", {"soon"}},
      {"GPUWIRE_TIMEOUT_S", "5ms", {"5ms"}},
      {"GPUWIRE_TIMEOUT_S", "-3", {"-3"}},
      {"GPUWIRE_TIMEOUT_S", "nan", {"nan"}},
  };
  const int culprit = rank.size - 1;
  for (const auto &[name, value, mentions] : mistakes) {
    const During during(name, "=", value);
    std::optional<ScopedVariable> variable;
    if (rank.index == culprit) variable.emplace(name, value);
    Creation creation = rank.creation();
    creation.null_config = true;
    const std::string words = rank.expect_refusal(creation, GPUWIRE_ERR_ARGUMENT);
    expect_mention(words, name);
    expect_blame(culprit, words, mentions);
  }
}

void wrong_callback_or_ranks(Rank &rank) {
  Creation idle_callback = rank.creation();
  idle_callback.intercept = [](int, const std::function<int32_t()> &) { return 0; };
  rank.attempt(idle_callback);
  EXPECT(idle_callback.status != GPUWIRE_OK, "a callback that sums nothing went unnoticed");
  expect_mention(gpuwire_last_error(), "callback");

  for (const int wrong_number : {0, rank.size, -1}) {
    const During during("rank 1 calling itself ", wrong_number);
    Creation creation = rank.creation();
    if (rank.index == 1) creation.claimed_rank = wrong_number;
    expect_mention(rank.expect_refusal(creation, GPUWIRE_ERR_ARGUMENT), "rank");
  }
}

void impossible_transports(Rank &rank) {
  if (!rank.setup.nccl()) {
    const ScopedVariable host("GPUWIRE_HOST_ID", text("elsewhere-", rank.index).c_str());
    Creation creation = rank.creation();
    if (rank.setup.mpi()) creation.config.transport = rank.setup.gpu() ? GPUWIRE_TRANSPORT_IPC : GPUWIRE_TRANSPORT_HOST;
    expect_mention(rank.expect_refusal(creation, GPUWIRE_ERR_UNSUPPORTED), "host");
  }
  if (rank.setup.mpi()) {
    Creation creation = rank.creation();
    if (rank.index == 1) creation.config.mpi = nullptr;
    expect_mention(rank.expect_refusal(creation, GPUWIRE_ERR_UNSUPPORTED), "from an MPI communicator");
  }
  if (rank.setup.nccl()) {
    std::optional<ScopedVariable> missing;
    if (rank.index == 1) missing.emplace("GPUWIRE_NCCL_LIBRARY", "/nonexistent/libnccl.so.2");
    expect_blame(1, rank.expect_refusal(rank.creation(), GPUWIRE_ERR_UNSUPPORTED), {"/nonexistent/libnccl.so.2"});
  }
  if (rank.setup.transport == GPUWIRE_TRANSPORT_IPC) {
    Creation shared_gpu = rank.creation();
    shared_gpu.config.transport = GPUWIRE_TRANSPORT_NCCL;
    expect_mention(rank.expect_refusal(shared_gpu, GPUWIRE_ERR_UNSUPPORTED), "NCCL");
  }
}

void automatic_transport(Rank &rank) {
  const ScopedVariable unset("GPUWIRE_TRANSPORT", nullptr);
  Creation creation = rank.creation();
  creation.null_config = true;
  const Comm comm = rank.create(creation);
  Transfer(rank, comm, 100).run();
}

void lenient_spelling_and_null_peer(Rank &rank) {
  std::string transport = text("  ", gpuwire_transport_name(rank.setup.transport), " ");
  transport[2] = static_cast<char>(std::toupper(transport[2]));
  const ScopedVariable shouted("GPUWIRE_TRANSPORT", transport.c_str());
  const ScopedVariable padded("GPUWIRE_ON_FAILURE", "RETURN\t"), huge("GPUWIRE_TIMEOUT_S", " 1E300 ");
  Creation creation = rank.creation();
  creation.config.timeout_s = 0;
  creation.config.null_peer = -2;
  const Comm comm = rank.create(creation);

  const Transfer ring(rank, comm, 100);
  const Buffer wall(rank.device, 100);
  ring.group.receive(wall, -2);
  ring.group.send(wall, GPUWIRE_NO_PEER);
  EXPECT_REFUSED(gpuwire_group_send(ring.group, wall.data(), 1, -1, 0), "-1");
  ring.run();
  wall.expect(Buffer::untouched);
}

// None of these may overflow into a deadline that has already passed.
void huge_timeouts(Rank &rank) {
  const Transfer ring(rank, rank.comm(), 100);
  int round = 0;
  for (const double seconds : {0.0, 1e10, 1e19, 1e300, HUGE_VAL, rank.creation().config.timeout_s}) {
    EXPECT_OK(gpuwire_set_timeout(rank.comm(), seconds));
    if (rank.index == 0) sleep_for(0.01);
    EXPECT_OK(ring.post(round));
    if (seconds > 0) EXPECT_OK(gpuwire_drain(rank.comm(), seconds));
    EXPECT_OK(ring.finish(round++));
  }
}

void queries(Rank &rank) {
  const gpuwire_comm *comm = rank.comm();
  EXPECT_EQUAL(gpuwire_rank(comm), rank.index);
  EXPECT_EQUAL(gpuwire_size(comm), rank.size);
  EXPECT_EQUAL(gpuwire_device(comm), rank.device.ordinal);
  EXPECT_EQUAL(gpuwire_culprit(comm), -1);
  EXPECT_EQUAL(std::string(gpuwire_status_name(GPUWIRE_ERR_PEER)), "GPUWIRE_ERR_PEER");
  EXPECT(gpuwire_status_name(-7), "an unknown status has no name");
  EXPECT_EQUAL(gpuwire_version(), text(GPUWIRE_VERSION_MAJOR, ".", GPUWIRE_VERSION_MINOR, ".", GPUWIRE_VERSION_PATCH));
  for (const auto write : {gpuwire_describe, gpuwire_report}) {
    std::string letters(8, '#');
    EXPECT(write(comm, nullptr, 0) > 4 && write(comm, letters.data(), 4) > 4, "the length is not the whole text's");
    EXPECT(letters.find('\0') == 3 && letters.substr(4) == "####", "the text is not cut as snprintf would");
  }
  char line[1000];
  gpuwire_describe(comm, line, sizeof line);
  expect_mention(line, text(rank.pid_of(rank.index)));
  expect_mention(line, gpuwire_transport_name(rank.setup.transport));
}

} // namespace

void plan_settings(Plan &plan) {
  const Setup &setup = plan.options.setup;
  plan.add("settings/bad-config", bad_configs);
  plan.add("settings/misspelt-variables", misspelt_variables);
  plan.add("settings/wrong-callback-or-ranks", wrong_callback_or_ranks);
  plan.add("settings/impossible-transport", impossible_transports);
  if ((!setup.nccl() && !setup.mpi()) || setup.own_gpus) plan.add("settings/automatic-transport", automatic_transport);
  plan.add("settings/lenient-spelling-and-null-peer", lenient_spelling_and_null_peer);
  plan.add("settings/huge-timeouts", huge_timeouts);
  plan.add("settings/queries", queries);
}

} // namespace suite
