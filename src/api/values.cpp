#include "switchyard/values.h"

#include "analysis/figures.h"
#include "core/error.h"
#include "core/ledger.h"
#include "formats/json_output.h"
#include "network/prediction.h"
#include "run/simulate.h"

namespace switchyard {

struct api::Experiment::Source {
  UnresolvedConfig unresolved;
};

namespace {

api::Settings settings_by_key(const Settings& settings) {
  api::Settings all;
  for (const Setting& setting : settings_in({&settings})) {
    const auto value = setting.get(settings);
    if (value) all[setting.key] = all[preferred_name(setting.key)] = value->bare();
  }
  return all;
}

api::ModelledTime modelled_time(const Estimate& time) {
  return {time.value, time.low(), time.high()};
}

void add_numbers(const Json& value, const std::string& name, std::map<std::string, double>& out) {
  if (value.is_number()) out[name] = value.get<double>();
  if (value.is_boolean()) out[name] = value.get<bool>() ? 1 : 0;
  if (!value.is_structured()) return;
  for (const auto& [key, item] : value.items())
    add_numbers(item, name.empty() ? key : fmt::format("{}.{}", name, key), out);
}

}  // namespace

api::Experiment api::load_experiment(const std::string& name, const Settings& changes) {
  UnresolvedConfig unresolved = UnresolvedConfig::load(name);
  for (const auto& [key, value] : changes)
    unresolved.set(fmt::format("{}={}", key, value), "load_experiment");
  const switchyard::Experiment resolved = resolve(unresolved);
  return {settings_by_key(resolved.settings), resolved.notes,
          std::make_shared<const Experiment::Source>(Experiment::Source{std::move(unresolved)})};
}

api::Simulation api::simulate(const Experiment& experiment) {
  if (!experiment.source) refuse("simulate needs an experiment from load_experiment");
  const LedgerScope guarded;
  UnresolvedConfig unresolved = experiment.source->unresolved;
  if (const switchyard::Settings given = unresolved.settings(); given.has_model()) {
    refuse(
        "{} has mode = \"{}\", which runs a model; to simulate its routing, name a checkpoint in "
        "routing.checkpoint of a plan",
        unresolved.origin(), value_of(given, "mode"));
  } else if (given.mode != Mode::plan) {
    unresolved.set("mode=plan");
    unresolved.unset("record.tensors");
  }
  Transport alone;
  const switchyard::Simulation found =
      switchyard::simulate(resolve(unresolved), Job(alone, 0, {}, {}));
  Simulation out{found.drop_rate,
                 found.step_seconds,
                 {},
                 modelled_time(found.full.step()),
                 found.full.tokens_per_second(),
                 found.full.bytes(),
                 found.notes};
  for (std::size_t i = 0; i < kPartNames.size(); ++i)
    out.modelled_part_seconds[std::string(kPartNames[i])] = found.part_seconds[i];
  return out;
}

api::Result api::read_result(const std::string& path) {
  const Summary summary = summarize(path);
  Json figures = Json::parse(to_json({&summary, 1})).at(0);
  figures.erase("settings");
  Result result{path, settings_by_key(summary.settings), {}, summary.notes};
  add_numbers(figures, "", result.figures);
  return result;
}

api::Array api::read_dataset(const Result& result, const std::string& name) {
  const switchyard::Result file(result.path);
  if (!file.has(name)) refuse("{}: has no dataset \"{}\"", result.path, name);
  return {file.shape(name), file.read_at<double>(name)};
}

api::ModelledTime api::predict_exchange(const std::string& topology,
                                        const std::vector<std::vector<std::int64_t>>& bytes,
                                        const std::string& library) {
  const Topology machine = load_topology(topology);
  if (bytes.empty() || std::ssize(bytes) > machine.devices()) {
    refuse("predict_exchange: the matrix has {}, but {} has from 1 to {}",
           counted(std::ssize(bytes), "row"), machine.name, counted(machine.devices(), "device"));
  }
  const auto devices = static_cast<std::int32_t>(bytes.size());
  std::vector<Flow> flows;
  double total = 0;
  for (std::int32_t from = 0; from < devices; ++from) {
    if (bytes[from].size() != bytes.size() || std::ranges::min(bytes[from]) < 0)
      refuse("predict_exchange: row {} must have {} bytes from 0, one for each row", from,
             counted(devices, "count") + " of");
    for (std::int32_t to = 0; to < devices; ++to) {
      const std::int64_t amount = bytes[from][to];
      total += static_cast<double>(amount);
      if (amount > 0) flows.push_back({DeviceId{from}, DeviceId{to}, amount, amount});
    }
  }
  if (total > 1e18)
    refuse("predict_exchange: the matrix has {:.3g} bytes, above the limit of 1e18", total);
  const Network network(machine, {devices});
  const auto named = library.empty() ? std::nullopt : std::optional(load_library(library));
  const Predictor predictor(network, Libraries::on(machine, named).exchange, {});
  return modelled_time(predictor.flows(flows, 1, devices).seconds);
}

}  // namespace switchyard
