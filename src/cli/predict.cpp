#include "cli/options.h"
#include "core/error.h"
#include "core/numbers.h"
#include "experiment/experiment.h"
#include "formats/json_output.h"
#include "formats/matrix_file.h"
#include "render/phrases.h"

namespace switchyard::cli {
namespace {

Usage predict_usage() {
  return {
      "predict",
      "--topology T (--matrix FILE | --bytes-per-device SIZE) [--devices N] [OPTIONS]",
      "Predicts the time of one all-to-all, link by link, and says how far the figure rests on\n"
      "measurements. algbw and busbw are those of nccl-tests.",
      {{"topology", "T", "a shipped name, or a path"},
       {"matrix", "FILE", "a square text table of bytes, a row for each source"},
       {"bytes-per-device", "SIZE", "an even exchange: 1/N of it goes to each of the N devices"},
       {"devices", "N", "the first N (default: the matrix's, or all)"},
       {"per-node", "N", "use only the first N devices of each node"},
       {"solver", "NAME", "how links are shared: bottleneck (default) or fluid"},
       {"tolerance", "SHARE", "the error that the fluid model may make (default 0.01)"},
       {"seed", "N", "of multipath hashing (default 0)"},
       {"json", "", "print an object"}},
      "  switchyard predict --topology dgx-h100 --devices 64 --bytes-per-device 256MB\n"
      "  switchyard predict --topology tpu-v4-pod --matrix dispatch.txt --solver fluid --json"};
}

/// A prediction, and what is said with it.
struct Forecast {
  const Network& network;
  std::string model;
  Prediction time;
  Basis basis;

  [[nodiscard]] double algbw() const { return ratio(time.size, time.seconds); }
  [[nodiscard]] double busbw() const {
    return algbw() * (network.devices() - 1) / network.devices();
  }
  [[nodiscard]] std::string tier_name(std::size_t distance) const {
    return distance_names(network.topology())[distance];
  }
  [[nodiscard]] std::string link() const { return describe(network.topology(), time.busiest.name); }
};

std::string as_json(const Forecast& f) {
  Json tiers;
  for (std::size_t i = 0; i < f.time.tier_bytes.size(); ++i)
    tiers[f.tier_name(i)] = f.time.tier_bytes[i];
  const LinkName link = f.time.busiest.name;
  const auto end = [](std::int32_t device) { return device == kSwitch ? Json() : Json(device); };
  return dump({{"seconds", f.time.seconds},
               {"size_bytes", f.time.size},
               {"algbw_bytes_per_second", f.algbw()},
               {"busbw_bytes_per_second", f.busbw()},
               {"latency_seconds", f.time.latency},
               {"tier_bytes", tiers},
               {"bottleneck",
                {{"link", f.link()},
                 {"tier", link.tier < 0 ? Json() : Json(f.tier_name(link.tier + 1))},
                 {"from", end(link.from)},
                 {"to", end(link.to)},
                 {"bytes", f.time.busiest_bytes},
                 {"seconds", f.time.busiest.seconds}}},
               {"topology", f.network.topology().name},
               {"devices", f.network.devices()},
               {"slice", f.network.slice()},
               {"model", f.model},
               {"basis", f.basis.kind},
               {"basis_reason", f.basis.reason}},
              2) +
         '\n';
}

std::string as_text(const Forecast& f) {
  const std::vector<Row> figures = {
      {"time", seconds(f.time.seconds), "by the " + f.model + " model"},
      {"algbw", rate(f.algbw()),
       bytes(f.time.size) + ", the most that a device sends or receives, over the time"},
      {"busbw", rate(f.busbw()), "algbw × (n − 1)/n"},
      {"bottleneck", seconds(f.time.busiest.seconds),
       f.time.seconds == 0 ? "no byte leaves its device"
                           : fmt::format("{} carries {}", f.link(), bytes(f.time.busiest_bytes))},
      {"latency", seconds(f.time.latency), "of the longest way"}};
  std::vector<Row> tiers(f.time.tier_bytes.size());
  for (std::size_t i = 0; i < tiers.size(); ++i)
    tiers[i] = {f.tier_name(i), bytes(f.time.tier_bytes[i])};
  return fmt::format(
      "Predicted all-to-all among {} of {}{}\n{}\nBytes by the outermost tier crossed\n{}"
      "\nBasis: {}; {}.\n",
      counted(f.network.devices(), "device"), printable(f.network.topology().name),
      f.network.slice().empty() ? "" : ", " + f.network.slice(), columns(figures, "lrl"),
      columns(tiers, "lr"), f.basis.kind, printable(f.basis.reason));
}

}  // namespace

int predict(Arguments arguments) {
  const Options options(predict_usage(), arguments);
  if (options.helped()) return 0;
  std::ignore = options.operands(0, 0);
  options.exclude("matrix", "bytes-per-device");
  if (!options.has("matrix") && !options.has("bytes-per-device")) {
    refuse("switchyard predict: say what is sent, with --matrix FILE or --bytes-per-device SIZE");
  }
  const Topology topology = load_topology(options.required("topology", "dgx-h100"));
  const std::vector<std::string> models = {"bottleneck", "fluid"};
  const std::size_t model = options.value("solver", "bottleneck").choice(models);
  const Solver solver{NetworkModel(model), options.value("tolerance", "0.01").number(0.0001, 0.1)};

  const auto count = [&](const char* name, std::int32_t most) {
    return options.has(name) ? static_cast<std::int32_t>(options.value(name, "").integer(1, most))
                             : 0;
  };
  Allocation allocation{
      count("devices", topology.devices()), count("per-node", topology.node_size()),
      static_cast<std::uint64_t>(options.value("seed", "0").integer(0, INT64_MAX))};
  ByteMatrix matrix;
  if (options.has("matrix")) {
    matrix = read_matrix(options.text("matrix"), allocation.devices);
    allocation.devices = matrix.devices;
    if (matrix.devices > topology.devices()) {
      refuse("{}: has {}, but the topology {} has only {}", options.text("matrix"),
             counted(matrix.devices, "row"), topology.name, counted(topology.devices(), "device"));
    }
  } else if (allocation.devices == 0) {
    allocation.devices = allocation.per_node == 0
                             ? topology.devices()
                             : topology.devices() / topology.node_size() * allocation.per_node;
  }

  const Network network(topology, allocation);
  const Prediction time = options.has("matrix")
                              ? switchyard::predict(network, matrix.flows, solver)
                              : predict_even(network, options.size("bytes-per-device", ""), solver);
  const Forecast forecast{network, models[model], time,
                          basis_of(topology, network.devices(), time.size, time.tier_bytes)};
  fmt::print("{}", options.has("json") ? as_json(forecast) : as_text(forecast));
  return 0;
}

}  // namespace switchyard::cli
