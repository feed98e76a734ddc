// gpuwire-check: run under mpirun before a big job, it says whether every rank can reach the others, and how fast.
#include <gpuwire_mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <gpuwire.hpp>
#include <string>
#include <vector>

#include "environment.hpp"
#include "facts.hpp"
#include "report.hpp"
#include "survey.hpp"
#include "tables.hpp"
#include "verdict.hpp"

namespace check {
namespace {

constexpr int exit_ok = 0, exit_failed = 1, exit_usage = 2;
constexpr double default_timeout_s = 60;
constexpr std::size_t links_listed_up_to = 64;

/// What a rank has found for itself, before it meets the others.
struct Local {
  std::unique_ptr<Memory> memory;
  std::optional<Probe> probe;
  std::string why_no_gpu;
  std::string problem;

  Local(const Job& job, const Options& options) {
    try {
      try {
        if (setting("GPUWIRE_TRANSPORT") == "host") throw NoGpu("GPUWIRE_TRANSPORT is host");
        memory = open_gpu(job.local_rank);
      } catch (const NoGpu& reason) {
        why_no_gpu = reason.what();
        memory = open_host();
      }
      probe.emplace(*memory, options.bytes);
    } catch (const std::bad_alloc&) {
      problem = "out of host memory: lower --bytes";
    } catch (const std::runtime_error& error) {
      problem = error.what();
    }
  }

  std::string gpu() const {
    if (!why_no_gpu.empty()) return "no GPU (" + why_no_gpu + ")";
    return memory ? memory->describe() : "a GPU that cannot be opened";
  }
};

/// Collective: a failure that lists the ranks that cannot take part, if there are any.
std::optional<Verdict> find_unready(const Job& job, const Options& options, const Local& local) {
  const bool lacks_gpu = !local.why_no_gpu.empty();
  const bool others_have_gpus = job.count(!lacks_gpu) > 0;
  std::string problem = local.problem;
  if (lacks_gpu && (options.require_gpu || others_have_gpus)) {
    problem = local.why_no_gpu + "; run it on a host with a GPU and NVIDIA's driver";
  }
  const int unready = job.count(!problem.empty());
  if (unready == 0) return std::nullopt;
  const std::string problems = job.gather(problem.empty() ? "" : "  " + job.name() + ": " + problem + "\n");
  return Verdict{false, problems + "FAILED: " + std::to_string(unready) + " of " + std::to_string(job.size) +
                            " ranks are not ready\n"};
}

/// Ends the job when some rank may never reach MPI_Finalize.
[[noreturn]] void abandon(const Job& job) {
  // The launcher kills every rank when one leaves: give rank 0 time to speak.
  if (job.rank != 0) sleep(3);
  std::_Exit(exit_failed);
}

/// The steps of the check, and what each tells the terminal and the report.
class Check {
 public:
  Check(const Job& job, const Options& options) : job_(job), options_(options) {}

  /// Collective. Gives the exit status.
  int run() {
    if (job_.rank == 0 && options_.report) report_.open(*options_.report);
    if (job_.count(!is_report_sound()) > 0) return exit_usage;
    job_.say(std::string("gpuwire ") + gpuwire::version() + ", " + std::to_string(job_.size) + " ranks\n");
    report_.add("run", run_facts(job_, options_));
    report_.add("variables", variable_facts(job_));

    Local local(job_, options_);
    report_.add("machines", machine_facts(job_, local.gpu()));
    if (const std::optional<Verdict> unready = find_unready(job_, options_, local)) {
      conclude(*unready);
      return exit_failed;
    }
    if (!local.why_no_gpu.empty()) job_.say("No GPU is checked (" + local.why_no_gpu + ")\n");

    Survey survey(job_, options_, *local.probe);
    try {
      check_own_routes(survey, local.why_no_gpu.empty());
      if (job_.count(survey.lacks_nccl_latency()) > 0) check_nccl_alone(survey);
      return job_.count(job_.rank == 0 && !show_results()) > 0 ? exit_failed : exit_ok;
    } catch (const gpuwire::Error& error) {
      report_unfinished(survey);
      conclude(judge(error));
      comm_.abort(error.what());
    } catch (const std::exception& error) {
      comm_.abort(error.what());
      const std::string text = "FAILED: " + job_.name() + ": " + error.what() + "\n";
      std::fputs(text.c_str(), stderr);
      report_unfinished(survey);
      report_.add("verdict", text);
    }
    abandon(job_);
  }

 private:
  void connect(gpuwire::Transport transport) {
    gpuwire::Config config;
    const double unless_given = setting("GPUWIRE_TIMEOUT_S").empty() ? default_timeout_s : 0;
    config.timeout = gpuwire::Seconds(options_.timeout_s.value_or(unless_given));
    config.transport = transport;
    comm_ = gpuwire::Communicator(MPI_COMM_WORLD, config);
  }

  void gather_links(const Survey& survey) {
    links_ = job_.gather(survey.links());
    sort_links(links_);
  }

  /// On a communicator such as the job will have.
  void check_own_routes(Survey& survey, bool has_gpu) {
    connect(gpuwire::Transport::automatic);
    const std::string ranks = job_.gather("  " + comm_.describe() + "\n");
    job_.say("Ranks:\n" + ranks);
    report_.add("ranks", ranks);
    if (comm_.transport() == gpuwire::Transport::mpi && has_gpu) {
      job_.say("Note: device memory that goes through MPI is staged on the host. NCCL, which avoids that, needs a GPU "
               "for each rank.\n");
    }

    survey.plan(comm_);
    gather_links(survey);
    const std::string routes = route_table(links_);
    if (lists_every_link()) job_.say("Routes:\n" + routes);
    report_.add("routes", routes);

    survey.measure(comm_);
    comm_.destroy();
    gather_links(survey);
  }

  /// Where `direct` works, no small message takes NCCL, so only another communicator can time one.
  void check_nccl_alone(Survey& survey) {
    job_.say("Timing small messages by NCCL, on a second communicator with GPUWIRE_DIRECT=off\n");
    turn_direct_off();
    connect(gpuwire::Transport::nccl);
    survey.measure_nccl_latency(comm_);
    comm_.destroy();
    gather_links(survey);
  }

  bool lists_every_link() const { return options_.verbose || count_directions(links_) <= links_listed_up_to; }

  std::string links_text(bool every_link) const {
    return "Links (latency of " + std::to_string(latency_bytes) + " bytes, bandwidth of " +
           std::to_string(options_.bytes) + ", both ways at once):\n" + link_table(links_, options_.bytes, every_link);
  }

  /// On rank 0. Returns whether all is well.
  bool show_results() {
    mark_slow(links_);
    job_.say(links_text(lists_every_link()));
    report_.add("links", links_text(true));
    return conclude(judge(links_, options_.strict));
  }

  /// Nothing can be gathered after a failure, so only rank 0's own figures are the latest.
  void report_unfinished(const Survey& survey) {
    if (links_.empty()) return;
    const auto is_own = [&](const Link& link) { return link.to == job_.rank; };
    links_.erase(std::remove_if(links_.begin(), links_.end(), is_own), links_.end());
    links_.insert(links_.end(), survey.links().begin(), survey.links().end());
    sort_links(links_);
    report_.add("links", links_text(true));
  }

  /// Returns whether the check has passed, and any report is whole.
  bool conclude(const Verdict& verdict) {
    report_.add("verdict", verdict.text);
    job_.say(verdict.text);
    return is_report_sound() && verdict.passed;
  }

  /// Says so if it is not.
  bool is_report_sound() const {
    if (!report_.problem().empty()) std::fprintf(stderr, "gpuwire-check: %s\n", report_.problem().c_str());
    return report_.problem().empty();
  }

  const Job& job_;
  const Options& options_;
  Report report_;
  gpuwire::Communicator comm_;
  std::vector<Link> links_;  ///< On rank 0, those of all ranks, as last gathered.
};

}  // namespace
}  // namespace check

int main(int argc, char** argv) {
  check::Options options;
  try {
    options = check::parse_options(argc, argv);
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "gpuwire-check: %s (see --help)\n", error.what());
    return check::exit_usage;
  }
  // Without MPI, which a login node may refuse to start.
  if (options.help || options.version) {
    std::printf("gpuwire-check %s\n%s", gpuwire::version(), options.help ? check::usage : "");
    return check::exit_ok;
  }

  check::reserve_direct_setting();
  MPI_Init(&argc, &argv);
  const int verdict = check::Check(check::Job(), options).run();
  MPI_Finalize();
  return verdict;
}
