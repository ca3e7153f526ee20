#include <fmt/format.h>

#include "core/toml.h"
#include "topology/file.h"
#include "topology/names.h"

namespace switchyard {
namespace {

std::string in_quotes(const std::string& text) { return Node{text}.toml(); }

/// In the first of the units that reads back to the same value, which the last always does.
template <class Parse>
std::string exactly(double value, std::initializer_list<std::pair<const char*, double>> units,
                    Parse parse) {
  std::string text;
  for (const auto& [unit, size] : units) {
    text = size == 1 ? fmt::format("{} {}", value, unit)
                     : fmt::format("{:.6g} {}", value / size, unit);
    if (size > 1 && value < size) continue;
    if (parse(text) == value) break;
  }
  return in_quotes(text);
}

std::string written(Bytes size) {
  return exactly(size.value, {{"GB", 1e9}, {"GiB", 0x1p30}, {"MiB", 0x1p20}, {"B", 1}},
                 [](const std::string& text) { return parse_bytes(text, "").value; });
}
std::string written(BytesPerSecond rate) {
  return exactly(rate.value, {{"GB/s", 1e9}, {"MB/s", 1e6}, {"B/s", 1}},
                 [](const std::string& text) { return parse_bandwidth(text, "").value; });
}
std::string written(FlopsPerSecond rate) {
  return exactly(rate.value, {{"TFLOP/s", 1e12}, {"FLOP/s", 1}},
                 [](const std::string& text) { return parse_compute(text, "").value; });
}
std::string written(Seconds time) {
  return exactly(time.count(), {{"us", 1e-6}, {"s", 1}},
                 [](const std::string& text) { return parse_time(text, "").count(); });
}

std::string written(const Calibration& fit) {
  const auto list = [](Names names) {
    for (std::string& name : names) name = in_quotes(name);
    return joined(names, ", ");
  };
  std::string text = fmt::format(
      "\n[calibration]\nsource = {}\nmedian_error = {}\ntiers = [{}]\nundetermined = [{}]\nruns = "
      "[\n",
      in_quotes(fit.source), fit.median_error, list(fit.tiers), list(fit.undetermined));
  for (const Calibration::Run& run : fit.runs) {
    text += fmt::format("    {{ranks = {}, least = {}, most = {}}},\n", run.ranks,
                        written(run.least), written(run.most));
  }
  return text + "]\n";
}

}  // namespace

std::string to_toml(const Topology& topology) {
  std::string text = fmt::format(
      "name = {}\n\n[device]\ncompute = {}\ncompute_fp32 = {}\ncompute_fp8 = {}\nmemory = {}\n"
      "memory_bandwidth = {}\n",
      in_quotes(topology.name), written(topology.compute), written(topology.compute_fp32),
      written(topology.compute_fp8), written(topology.memory), written(topology.memory_bandwidth));
  for (const Tier& tier : topology.tiers) {
    const std::string sides = fmt::format("{}", fmt::join(tier.extents, ", "));
    text += fmt::format("\n[[tier]]\nname = {}\nshape = \"{}\"\nsize = {}\n", in_quotes(tier.name),
                        shape_names()[static_cast<int>(tier.shape)],
                        tier.shape == Shape::torus ? "[" + sides + "]" : sides);
    if (tier.cube > 0) text += fmt::format("cube = {}\n", tier.cube);
    if (tier.shape == Shape::graph) {
      Names edges;
      for (const auto& [a, b] : tier.edges) edges.push_back(fmt::format("[{}, {}]", a, b));
      text += fmt::format("edges = [{}]\n", joined(edges, ", "));
    }
    text += fmt::format(
        "links = {}\nbandwidth = {}\nlatency = {}\nprivate = {}\nefficiency = {}\n"
        "message_cost = {}\nramp = {}\nmultipath = \"{}\"\nrails = \"{}\"\n",
        tier.links, written(tier.bandwidth), written(tier.latency), tier.is_private,
        tier.efficiency, written(tier.message_cost), written(tier.ramp),
        multipath_names()[static_cast<int>(tier.multipath)],
        rails_names()[static_cast<int>(tier.rails)]);
  }
  return topology.calibration ? text + written(*topology.calibration) : text;
}

}  // namespace switchyard
