#include "run/run.h"

#include <cstdio>

#include "config/job_sizes.h"
#include "config/version.h"
#include "core/error.h"
#include "core/ledger.h"
#include "experiment/result_schema.h"
#include "record/job_recorder.h"
#include "run/format_1.h"
#include "run/memory.h"
#include "run/modes.h"
#include "run/part_seconds.h"
#include "run/placer.h"
#include "run/trained_model.h"
#include "sources/routing_fit.h"
#include "sources/trace_source.h"
#include "store/checkpoint.h"
#include "topology/file.h"

namespace switchyard {
namespace {

void embed_inputs(const Experiment& experiment, File& file) {
  for (const auto& [key, input] : experiment.inputs) {
    if (const std::string dataset = "inputs/" + kInputNames.at(key); file.has(dataset)) {
      file.write<char>(dataset, {}, input.contents(kEmbedLimit));
    }
  }
}

/// Collective. Every rank must have the contents that the root has hashed.
void agree_on_inputs(const Experiment& experiment, Transport& transport) {
  for (const auto& [key, input] : experiment.inputs) {
    std::ranges::for_each(input.files(), pin_input);
    if (transport.is_root()) std::ignore = input.hash();
  }
  if (transport.ranks() == 1) return;
  std::vector<Sighting> sightings = input_sightings();
  broadcast_all(transport, sightings);
  std::ranges::for_each(sightings, match_sighting);
}

/// Collective.
void check_gpu(const Experiment& experiment, const Job& job) {
  const GpuFacts& gpu = job.gpu().facts();
  const Transport& transport = job.transport;
  const Footprint need =
      estimate_memory(experiment, transport.rank(), transport.ranks(), job.threads().count());
  if (need.on_gpu() <= gpu.free_memory) return;
  refuse("{}: this run needs about {} on the GPU of rank {}, which has {} free. {}",
         experiment.origin, format_bytes(need.on_gpu()), index(transport.rank()),
         format_bytes(gpu.free_memory),
         to_shrink({need.weights, need.activations}, experiment.settings));
}

/// For a run that ends early. Its own error is the one to report, which may be a full disk.
void seal_if_possible(ResultWriter& writer) {
  try {
    writer.seal();
  } catch (const Error& error) {
    fmt::print(stderr, "warning: the result gets no checksum: {}\n", error.what());
  }
}

}  // namespace

Execution::Execution(const Experiment& experiment, const Job& job)
    : cpu(job.cpu_backend(experiment.settings.execute.cpu_kernels,
                          experiment.settings.execute.precision)),
      context{
          experiment.settings.uses_gpus() ? job.gpu().backend() : *cpu,
          job.transport,
          job.threads(),
          Hosting(experiment.settings.devices, job.transport.ranks()),
          index(job.transport.rank()) == experiment.settings.execute.delay_rank
              ? Handicap{experiment.settings.execute.delay, experiment.settings.execute.slowdown}
              : Handicap{},
          experiment.settings.uses_gpus() ? job.gpu() : job.transport,
          {experiment.settings.execute.chunks, experiment.settings.execute.barrier}} {}

void Runner::check_ranks(const Experiment& experiment) const {
  const Settings& s = experiment.settings;
  const std::int32_t ranks = job_.transport.ranks();
  if (ranks > s.devices) {
    refuse("{}, but {} were started and each needs one; start at most {}",
           experiment.cite("devices"), counted(ranks, "rank"), s.devices);
  }
  if (s.mode != Mode::plan && s.execute.has_straggler() && s.execute.delay_rank >= ranks) {
    refuse("{}, but this run has only {}; start more with mpirun, or name one from 0 to {}",
           experiment.cite("execute.delay_rank"), counted(ranks, "rank"), ranks - 1);
  }
}

std::vector<std::string> Runner::check_inputs(const Experiment& experiment) {
  const Settings& s = experiment.settings;
  for (const auto& [key, expected] : experiment.expected) {
    const Input& input = experiment.inputs.at(key);
    if (input.hash() != expected) {
      refuse(
          "{} has changed since {} was made: its hash is {}, not {}. Restore it, or accept it "
          "with --set {}=PATH",
          input.name(), experiment.origin, input.hash(), expected, key);
    }
  }
  std::vector<std::string> notes = experiment.notes;
  if (s.execute.cpu_kernels == Kernels::native && job_.native_set.empty())
    notes.emplace_back(kNoNativeKernels);
  std::ranges::move(training_record(experiment).notes, std::back_inserter(notes));
  if (s.routing.source == SourceName::trace) {
    std::ranges::move(check_trace(experiment), std::back_inserter(notes));
  }
  if (s.routing.source == SourceName::fitted) {
    std::ranges::move(check_fit(experiment, *routing_fit(experiment, job_.threads())),
                      std::back_inserter(notes));
  }
  if (const auto corpus = experiment.inputs.find("batch.corpus");
      corpus != experiment.inputs.end() && !experiment.has_pairs) {
    const std::int64_t length = TextStream(Corpus(corpus->second), s.seed).length();
    const std::int32_t sequence = s.batch.sequence_length;
    const double stretch =
        s.corrupts_spans() ? 1.0 * s.batch.spans.filling(sequence).tokens / sequence : 1;
    const double passes = static_cast<double>(s.steps * s.devices) * s.batches_a_step() *
                          tokens_read(s) * stretch / static_cast<double>(length);
    if (passes > 1) {
      notes.push_back(fmt::format("the corpus's {} are used {:.3g} times over",
                                  counted(length, "token"), passes));
    }
  }
  return notes;
}

std::vector<std::string> Runner::check(const Experiment& experiment) {
  check_ranks(experiment);
  if (experiment.settings.uses_gpus()) check_gpu(experiment, job_);
  if (const std::string shortage = memory_need(experiment, job_).shortage; !shortage.empty()) {
    refuse("{}: {}", experiment.origin, shortage);
  }
  agree_on_inputs(experiment, job_.transport);
  return job_.transport.is_root() ? check_inputs(experiment) : std::vector<std::string>();
}

std::optional<std::string> Runner::difference(const Experiment& experiment, const File& earlier) {
  if (auto reason = differing_setting(settings_of(earlier), experiment.settings)) return reason;
  if (to_toml(parse_topology(earlier.required("topology"), earlier.name())) !=
      to_toml(experiment.machine)) {
    return "it ran on another topology, or an earlier version of this one, which the result holds "
           "and resumes with when it is named as the experiment";
  }
  for (const auto& [key, name] : kInputNames) {
    const auto input = experiment.inputs.find(key);
    if (earlier.text(name + "_xxh128").value_or("") !=
        (input == experiment.inputs.end() ? "" : input->second.hash())) {
      return fmt::format("its {} had other contents", key);
    }
  }
  return std::nullopt;
}

void Runner::check_resumable(const Experiment& experiment, const File& earlier) {
  const Settings theirs = settings_of(earlier);
  Experiment shorter = experiment;
  shorter.settings = resumable_as(experiment.settings, theirs);
  const auto reason = difference(shorter, earlier);
  if (!reason) return;
  std::int64_t& decay_steps = shorter.settings.train.optimizer.schedule.decay_steps;
  decay_steps = theirs.train.optimizer.schedule.decay_steps;
  if (!difference(shorter, earlier)) {
    refuse("{} cannot be resumed, because {}; keep its schedule with --set train.decay_steps={}",
           earlier.name(), *reason, decay_steps);
  }
  refuse(
      "{} cannot be resumed, because {}; name another output with -o, or replace it with --force",
      earlier.name(), *reason);
}

std::optional<Result> Runner::open_to_resume(const Experiment& experiment,
                                             const std::filesystem::path& output) {
  if (!std::filesystem::exists(output)) return std::nullopt;
  Result earlier(output);
  check_resumable(experiment, earlier);
  return earlier;
}

std::int64_t Runner::checkpoint_step(const Experiment& experiment,
                                     const std::filesystem::path& path, const Result* earlier,
                                     bool replace) {
  const bool there = std::filesystem::exists(path);
  check_output(path, replace || earlier != nullptr, checkpoint_bytes(experiment),
               "train a smaller model, or use Adafactor");
  if (earlier == nullptr) return 0;
  if (!there) {
    const bool never_had_one =
        !earlier->validated() && earlier->integer("first_step") == 0 &&
        earlier->steps_done() <= settings_of(*earlier).train.checkpoint_every;
    if (never_had_one) return 0;
    refuse(
        "{} cannot be resumed without its checkpoint, {}; put that back, or start again with "
        "--force",
        earlier->name(), path.string());
  }
  const Checkpoint checkpoint(unpinned(path));
  check_resumable(experiment, checkpoint);
  if (checkpoint.step() > earlier->steps_done()) {
    refuse(
        "{} has step {}, but {} records only {}; name another output with -o, or start again with "
        "--force",
        path.string(), checkpoint.step(), earlier->name(), counted(earlier->steps_done(), "step"));
  }
  return checkpoint.step();
}

Attributes Runner::provenance(const Experiment& experiment, const std::vector<std::string>& notes) {
  std::vector<std::string> hosts;
  hosts.reserve(job_.processes.size());
  for (const Process& process : job_.processes) hosts.push_back(process.host);
  std::vector<std::string> given;
  given.reserve(experiment.given.size());
  for (const std::string& key : experiment.given) given.push_back(experiment.name_of(key));
  const Settings::Execute& execute = experiment.settings.execute;
  Attributes attributes = {
      {"experiment", to_toml(experiment.settings)},
      {"given_settings", joined(given, " ")},
      {"derived_settings", joined(experiment.derived, " ")},
      {"topology", to_toml(experiment.machine)},
      {"notes", joined(notes, "\n")},
      {"version", kBuild.version},
      {"commit", kBuild.commit},
      {"compiler", kBuild.compiler},
      {"instruction_set",
       job_.cpu_backend(execute.cpu_kernels, execute.precision)->instruction_set()},
      {"mpi_library", job_.transport.library()},
      {"ranks", std::int64_t{job_.transport.ranks()}},
      {"threads", std::int64_t{job_.threads().count()}},
      {"hosts", joined(hosts, ",")},
      {"oversubscribed", std::int64_t{job_.oversubscribed()}},
      {"command", job_.command}};
  if (experiment.settings.uses_gpus()) {
    attributes["instruction_set"] = job_.gpu().backend().instruction_set();
    attributes["gpu"] = job_.gpu().facts().name;
    attributes["gpu_libraries"] = job_.gpu().facts().libraries;
  }
  if (experiment.vocabulary > 0) attributes["vocabulary"] = std::int64_t{experiment.vocabulary};
  for (const auto& [key, input] : experiment.inputs) {
    attributes[kInputNames.at(key) + "_xxh128"] = input.hash();
  }
  attributes.merge(training_record(experiment).attributes);
  return attributes;
}

void Runner::run(const Experiment& experiment, const std::filesystem::path& output,
                 Existing existing, const Progress& progress) {
  const Settings& s = experiment.settings;
  Transport& transport = job_.transport;
  published_ = false;
  std::vector<std::string> notes = check(experiment);

  std::optional<Result> earlier;
  Schema schema;
  Checkpointing start{checkpoint_beside(output), 0, {}};
  bool finished = false;
  if (transport.is_root()) {
    if (existing == Existing::resume) earlier = open_to_resume(experiment, output);
    const bool timed = earlier && earlier->has("measured/rank");
    schema = result_schema(
        experiment,
        std::max<std::int64_t>(transport.ranks(), timed ? earlier->shape("measured/rank")[0] : 0));
    check_output(output, existing != Existing::refuse, schema.bytes(), kToShrinkFile);
    finished = earlier && earlier->finished(s.steps);
    start.first_step = earlier ? earlier->steps_done() : 0;
    // Only a checkpoint holds a router's state, so without one the steps are run again.
    if (s.mode != Mode::train && experiment.adapts()) start.first_step = 0;
    if (s.mode == Mode::train && !finished) {
      start.first_step = checkpoint_step(experiment, start.path, earlier ? &*earlier : nullptr,
                                         existing == Existing::replace);
    }
  }
  if (broadcast(transport, finished ? 1 : 0) == 1) return;
  const std::int64_t first_step = start.first_step = broadcast(transport, start.first_step);
  const bool migrates = earlier && !earlier->stores_full_model() && first_step > 0;
  if (migrates) {
    notes.push_back(
        fmt::format("this run continues a result of format 1, so the full model's figures of its "
                    "first {} were estimated afresh",
                    counted(first_step, "step")));
  }
  if (transport.is_root()) {
    if (earlier && first_step > 0 && !earlier->has(kJobPartSeconds)) {
      notes.push_back(fmt::format(
          "the full model's figures of the first {} come from an earlier release's formula; repeat "
          "the run to simulate them",
          counted(first_step, "step")));
    }
    start.attributes = provenance(experiment, notes);
    start.attributes["first_step"] = first_step;
  }

  progress(first_step, s.steps);
  const Execution execution(experiment, job_);
  const ExecutionContext& exec = execution.context;
  Placer placer(experiment, exec, first_step, earlier ? &*earlier : nullptr);
  auto stepper = make_stepper(experiment, exec, placer.placements(), start);
  // Nothing is replaced until every rank is ready.
  transport.barrier();

  std::optional<ResultWriter> writer;
  if (transport.is_root()) {
    writer.emplace(output, std::move(schema), start.attributes);
    if (earlier) writer->adopt(*earlier, first_step);
    if (earlier && first_step > 0 && earlier->has("modelled/part_seconds")) {
      const std::vector<double> parts = read_part_seconds(*earlier);
      writer->file().write<double>("modelled/part_seconds", {},
                                   std::span(parts).first(first_step * kPartNames.size()), 0);
    }
    if (earlier && migrates) {
      const std::vector<FullModelStep> steps = estimate_full_model(*earlier);
      for (std::int64_t step = 0; step < first_step; ++step)
        write_full_step(writer->file(), step, steps.at(step));
    }
    if (first_step == 0) placer.write_first(writer->file());
    embed_inputs(experiment, writer->file());
    writer->publish(existing == Existing::replace || earlier.has_value());
    if (s.mode == Mode::train && existing == Existing::replace) std::filesystem::remove(start.path);
    earlier.reset();
    published_ = true;
  }
  try {
    const auto full_model =
        writer ? std::make_unique<FullModel>(experiment.job_spec(), experiment.machine) : nullptr;
    Recorder recorder(experiment, exec, writer ? &writer->file() : nullptr);
    // What is known beforehand is planned before the steps have taken their memory.
    add_even_routing(full_model.get(), recorder.samples(), experiment, exec);
    for (std::int64_t step = first_step; step < s.steps; ++step) {
      placer.run_step(step, *stepper, recorder);
      add_even_routing(full_model.get(), recorder.samples(), experiment, exec);
      if (writer) record_job_step(*full_model, recorder.samples(), step, writer->file());
      if (writer) writer->commit(step + 1);
      progress(step + 1, s.steps);
    }
    stepper->finish(recorder);
  } catch (const Error& error) {
    if (writer && error.cause() == Cause::divergence) writer->mark_diverged(error.what());
    if (writer) seal_if_possible(*writer);
    throw;
  }
  stepper.reset();
  try {
    if (writer) writer->compress(job_.threads().count());
  } catch (const Error& error) {
    fmt::print(stderr, "warning: the result is whole, but stays uncompressed: {}\n", error.what());
    if (writer) writer->seal();
  }
}

}  // namespace switchyard
