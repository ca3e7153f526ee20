#include <algorithm>

#include "cli/options.h"
#include "core/error.h"
#include "core/numbers.h"
#include "cost/collectives.h"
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
      "Predicts the time of one all-to-all or other collective, link by link, with an 80% range, "
      "and\n"
      "says how far the figure rests on measurements. algbw and busbw are those of nccl-tests.",
      {{"topology", "T", "a shipped name, or a path"},
       {"matrix", "FILE", "a square text table of bytes, a row for each source"},
       {"bytes-per-device", "SIZE", "an even exchange: 1/N of it goes to each of the N devices"},
       {"devices", "N", "the first N (default: the matrix's, or all)"},
       {"per-node", "N", "use only the first N devices of each node"},
       {"library", "L",
        "nccl, deepep, deepep-low-latency, hybrid-ep, ideal or a path (default: the topology's)"},
       {"sms", "N", "multiprocessors that the library uses (default: its own number)"},
       {"collective", "NAME",
        "all-to-all (default), all-reduce, all-gather, reduce-scatter or send"},
       {"group-size", "N", "run it in groups of N devices, all at once (default: one group)"},
       {"stride", "N", "whose members are N apart (default 1)"},
       {"solver", "NAME", "how links are shared: bottleneck (default) or fluid"},
       {"tolerance", "SHARE", "the error that the fluid model may make (default 0.01)"},
       {"seed", "N", "of multipath hashing (default 0)"},
       {"json", "", "print an object"}},
      "  switchyard predict --topology dgx-h100 --devices 64 --bytes-per-device 256MB\n"
      "  switchyard predict --topology dgx-h100 --devices 64 --bytes-per-device 1GB \\\n"
      "      --collective all-reduce --group-size 8 --stride 8\n"
      "  switchyard predict --topology tpu-v4-pod --matrix dispatch.txt --solver fluid --json"};
}

/// A prediction, and what is said with it. Of a collective on rings, `time` has only the seconds
/// and the size.
struct Forecast {
  const Network& network;
  std::string model, library;
  Collective collective;
  std::int32_t ranks;  ///< of a group
  Prediction time;
  Basis basis;
  std::optional<RingLoad> rings = {};

  [[nodiscard]] double algbw() const { return ratio(time.size, time.seconds.value); }
  [[nodiscard]] double busbw() const {
    if (collective == Collective::send) return algbw();
    return (collective == Collective::all_reduce ? 2 : 1) * algbw() * (ranks - 1) / ranks;
  }
  [[nodiscard]] std::string name() const {
    return collective_names()[static_cast<int>(collective)];
  }
  [[nodiscard]] std::string tier_name(std::size_t distance) const {
    return distance_names(network.topology())[distance];
  }
  [[nodiscard]] std::string link() const { return describe(network.topology(), time.busiest.name); }
};

Json links_json(const Forecast& f) {
  Json tiers;
  for (std::size_t i = 0; i < f.time.tier_bytes.size(); ++i)
    tiers[f.tier_name(i)] = f.time.tier_bytes[i];
  const LinkName link = f.time.busiest.name;
  const auto end = [](std::int32_t device) { return device == kSwitch ? Json() : Json(device); };
  return {{"latency_seconds", f.time.latency},
          {"tier_bytes", tiers},
          {"bottleneck",
           {{"link", f.link()},
            {"tier", link.tier < 0 ? Json() : Json(f.tier_name(link.tier + 1))},
            {"from", end(link.from)},
            {"to", end(link.to)},
            {"bytes", f.time.busiest_bytes},
            {"seconds", f.time.busiest.seconds}}}};
}

std::string as_json(const Forecast& f) {
  Json all = {{"seconds", f.time.seconds.value},       {"low_seconds", f.time.seconds.low()},
              {"high_seconds", f.time.seconds.high()}, {"size_bytes", f.time.size},
              {"algbw_bytes_per_second", f.algbw()},   {"busbw_bytes_per_second", f.busbw()}};
  if (!f.rings) all.update(links_json(f));
  all.update({{"topology", f.network.topology().name},
              {"library", f.library},
              {"collective", f.name()},
              {"devices", f.network.devices()},
              {"slice", f.network.slice()},
              {"model", f.model},
              {"basis", f.basis.kind},
              {"basis_reason", f.basis.reason}});
  return dump(all, 2) + '\n';
}

std::string as_text(const Forecast& f) {
  const Estimate& time = f.time.seconds;
  std::vector<Row> figures = {
      {"time", seconds(time.value),
       fmt::format("by the {} model; 80% range {}", f.model, range_text(time, seconds))},
      {"algbw", rate(f.algbw()),
       fmt::format("{}, {}, over the time", bytes(f.time.size),
                   f.rings ? "a member's buffer" : "the most that a device sends or receives")},
      {"busbw", rate(f.busbw()),
       f.collective == Collective::send         ? "algbw"
       : f.collective == Collective::all_reduce ? "algbw × 2(n − 1)/n"
                                                : "algbw × (n − 1)/n"}};
  if (f.rings && f.rings->rings < f.rings->in_a_node) {
    figures.push_back(
        {"rings", with_commas(f.rings->rings),
         fmt::format("as many as the emptiest node has members; full nodes would have {}",
                     f.rings->in_a_node)});
  }
  std::string by_tier;
  if (!f.rings) {
    figures.push_back({"bottleneck", seconds(f.time.busiest.seconds),
                       time.value == 0
                           ? "no byte leaves its device"
                           : fmt::format("{} carries {}", f.link(), bytes(f.time.busiest_bytes))});
    figures.push_back({"latency", seconds(f.time.latency),
                       f.library.empty() ? "of the longest way" : "the library's start-up"});
    std::vector<Row> tiers(f.time.tier_bytes.size());
    for (std::size_t i = 0; i < tiers.size(); ++i)
      tiers[i] = {f.tier_name(i), bytes(f.time.tier_bytes[i])};
    by_tier = "\nBytes by the outermost tier crossed\n" + columns(tiers, "lr");
  }
  return fmt::format("Predicted {} among {} of {}{}{}{}\n{}{}\nBasis: {}; {}.\n", f.name(),
                     counted(f.network.devices(), "device"), printable(f.network.topology().name),
                     f.network.slice().empty() ? "" : ", " + f.network.slice(),
                     f.ranks < f.network.devices() ? fmt::format(", in groups of {}", f.ranks) : "",
                     f.library.empty() ? "" : ", with " + printable(f.library),
                     columns(figures, "lrl"), by_tier, f.basis.kind, printable(f.basis.reason));
}

std::vector<Communicator> groups_of(const Options& options, std::int32_t devices) {
  const std::int32_t stride = options.count("stride", devices, 1);
  const std::int32_t size = options.count("group-size", devices, devices / stride);
  if (devices % (std::int64_t{size} * stride) != 0) {
    refuse(
        "switchyard predict: groups of {} with a stride of {} do not fill {}; their product must "
        "divide it",
        size, stride, counted(devices, "device"));
  }
  return strided_groups(devices, size, stride, options.size("bytes-per-device", "").value);
}

/// The one that runs the collective.
std::optional<Library> library_for(const Options& options, const Topology& topology,
                                   Collective collective) {
  Libraries all = Libraries::on(topology, options.loaded("library", load_library));
  const bool limited =
      all.exchange && std::ranges::any_of(all.exchange->costs, &ReachCosts::sm_bandwidth);
  options.only_with({"sms"}, limited && collective == Collective::all_to_all,
                    "the all-to-all of a library with an sm_bandwidth, such as deepep");
  if (all.exchange)
    all.exchange->sms = options.count("sms", topology.device.multiprocessors, all.exchange->sms);
  return collective == Collective::all_to_all ? all.exchange : all.collectives;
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

  const auto collective =
      Collective(options.value("collective", "all-to-all").choice(collective_names()));
  for (const char* even_only : {"group-size", "stride"}) options.exclude("matrix", even_only);
  options.only_with({"matrix"}, collective == Collective::all_to_all, "an all-to-all");
  if (uses_rings(collective) && solver.model == NetworkModel::fluid)
    refuse("switchyard predict: --solver fluid is for an all-to-all or a send");
  const std::optional<Library> library = library_for(options, topology, collective);

  Allocation allocation{
      options.count("devices", topology.devices()), options.count("per-node", topology.node_size()),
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
  const Predictor predictor(network, library, solver);
  Forecast forecast{
      network, models[model], library ? library->name : "", collective, network.devices(), {}, {}};
  Extent extent;
  if (options.has("matrix")) {
    forecast.time = predictor.flows(matrix.flows, 1, network.devices());
    extent = forecast.time.pattern.extent();
  } else if (const auto groups = groups_of(options, network.devices()); uses_rings(collective)) {
    forecast.ranks = static_cast<std::int32_t>(groups.front().members.size());
    forecast.time.seconds = Collectives(network, library).among(groups, collective);
    forecast.time.size = groups.front().bytes;
    extent = extent_of(forecast.rings.emplace(network, groups));
  } else {
    forecast.ranks = static_cast<std::int32_t>(groups.front().members.size());
    forecast.time = predictor.among(groups, collective);
    extent = forecast.time.pattern.extent();
  }
  forecast.basis = basis_of(topology, library, extent);
  fmt::print("{}", options.has("json") ? as_json(forecast) : as_text(forecast));
  return 0;
}

}  // namespace switchyard::cli
