#include "network/library.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "core/error.h"
#include "topology/file.h"

namespace switchyard {
namespace {

using Kind = Constant::Kind;

constexpr std::array kReachNames = {"node", "network"};

std::vector<Constant> constants_of(Library& library) {
  return {{"latencies", Kind::factor, &library.latencies},
          {"row_overhead", Kind::bytes, &library.row_overhead},
          {"row_bandwidth", Kind::rate, &library.row_bandwidth}};
}

std::vector<Constant> constants_of(ReachCosts& costs) {
  return {{"floor", Kind::time, &costs.floor},
          {"efficiency", Kind::share, &costs.efficiency},
          {"ramp", Kind::factor, &costs.ramp},
          {"message_cost", Kind::time, &costs.message_cost},
          {"lone_penalty", Kind::factor, &costs.lone_penalty},
          {"sm_bandwidth", Kind::rate, &costs.sm_bandwidth},
          {"expert_bandwidth", Kind::rate, &costs.expert_bandwidth}};
}

std::vector<Constant> constants_of(RingCosts& costs) {
  return {{"floor", Kind::time, &costs.floor},
          {"latencies", Kind::factor, &costs.latencies},
          {"node_efficiency", Kind::share, &costs.node_efficiency},
          {"all_reduce_efficiency", Kind::share, &costs.all_reduce_efficiency},
          {"network_efficiency", Kind::share, &costs.network_efficiency},
          {"tree_efficiency", Kind::share, &costs.tree_efficiency},
          {"lone_penalty", Kind::factor, &costs.lone_penalty},
          {"ramp", Kind::factor, &costs.ramp},
          {"node_step", Kind::factor, &costs.node_step},
          {"network_step", Kind::time, &costs.network_step}};
}

/// By their keys in `[calibration]`.
std::vector<std::pair<std::string, Evidence*>> evidence_in(Library::Calibration& fit) {
  return {{"node", &fit.exchanges.front()},
          {"network", &fit.exchanges.back()},
          {"node_collectives", &fit.collectives.front()},
          {"network_collectives", &fit.collectives.back()}};
}

Evidence read_evidence(const Node& table) {
  const char* example = R"({spread = 0.1, ranks = 8, least = "1 kB", most = "1 GB"})";
  table.allow_only(std::vector<std::string>{"spread", "large_spread", "ranks", "least", "most",
                                            "machines", "nodes", "sends"});
  const double spread = table.require("spread", example).number(0, 100);
  const Node* large = table.find("large_spread");
  Evidence evidence{
      spread, large != nullptr ? large->number(0, 100) : spread,
      static_cast<std::int32_t>(table.require("ranks", example).integer(1, kMaxDevices)),
      quantity(table.require("least", example), parse_bytes),
      quantity(table.require("most", example), parse_bytes)};
  if (const Node* machines = table.find("machines")) {
    for (const Node& name : machines->list()) evidence.machines.push_back(name.text());
  }
  if (const Node* nodes = table.find("nodes"))
    evidence.nodes = static_cast<std::int32_t>(nodes->integer(1, kMaxDevices));
  if (const Node* sends = table.find("sends")) evidence.sends = sends->flag();
  return evidence;
}

void read_library_fit(const Node& table, Library& library) {
  Library::Calibration& fit = library.calibration;
  std::vector<std::string> keys = {"source", "undetermined"};
  for (const auto& [key, evidence] : evidence_in(fit)) keys.push_back(key);
  table.allow_only(keys);
  for (const auto& [key, evidence] : evidence_in(fit)) {
    if (const Node* node = table.find(key)) *evidence = read_evidence(*node);
  }
  if (const Node* source = table.find("source")) fit.source = source->text();
  if (const Node* undetermined = table.find("undetermined")) {
    std::vector<std::string> known;
    for (const Constant& constant : library.constants()) known.push_back(constant.key);
    for (const Node& key : undetermined->list()) {
      const std::string& name = known[key.choice(known)];
      if (std::ranges::count(fit.undetermined, name) == 0) fit.undetermined.push_back(name);
    }
  }
}

std::string library_fit_text(Library::Calibration& fit) {
  std::string text;
  for (const auto& [key, evidence] : evidence_in(fit)) {
    if (evidence->ranks == 0) continue;
    text += fmt::format(
        "\n[calibration.{}]\nspread = {}\nlarge_spread = {}\nmachines = {}\nranks = {}\nleast = "
        "{}\nmost = {}\n",
        key, evidence->spread, evidence->large_spread, toml_value(evidence->machines),
        evidence->ranks, toml_value(evidence->least), toml_value(evidence->most));
    if (evidence->nodes > 0) text += fmt::format("nodes = {}\n", evidence->nodes);
    if (evidence->sends) text += "sends = true\n";
  }
  if (text.empty()) return text;
  return fmt::format("\n[calibration]\nsource = {}\nundetermined = {}\n{}", toml_value(fit.source),
                     toml_value(fit.undetermined), text);
}

}  // namespace

std::vector<Constant> Library::constants() {
  std::vector<Constant> all = constants_of(*this);
  const auto add = [&](const std::string& table, const std::vector<Constant>& more) {
    for (const Constant& one : more) all.push_back({table + '.' + one.key, one.kind, one.value});
  };
  for (std::size_t i = 0; i < costs.size(); ++i) add(kReachNames[i], constants_of(costs[i]));
  if (collectives) add("collectives", constants_of(*collectives));
  return all;
}

Library parse_library(std::string_view text, const std::string& origin) {
  const Node root = parse_toml(text, origin);
  if (root.find("tier") != nullptr)
    refuse("{} is a topology, not a library; `switchyard list nccl` prints one", origin);
  Library library;
  read_constants(root, constants_of(library),
                 {"name", "dispatch_format", "algorithm", "overlap", "fused", "sms", "node",
                  "network", "collectives", "calibration"});
  const Node* name = root.find("name");
  library.name = name != nullptr ? name->text() : std::filesystem::path(origin).stem().string();
  if (const Node* format = root.find("dispatch_format")) {
    library.format = DispatchFormat(format->choice(dispatch_format_names()));
  }
  if (const Node* algorithm = root.find("algorithm")) {
    library.algorithm =
        Algorithm(algorithm->choice(std::vector<std::string>{"direct", "hierarchical"}));
  }
  if (const Node* overlap = root.find("overlap")) library.overlap = overlap->flag();
  if (const Node* fused = root.find("fused")) library.fused = fused->flag();
  if (const Node* sms = root.find("sms"))
    library.sms = static_cast<std::int32_t>(sms->integer(0, kMaxMultiprocessors));
  for (std::size_t i = 0; i < library.costs.size(); ++i) {
    const Node* table = root.find(kReachNames[i]);
    if (table == nullptr) continue;
    read_constants(*table, constants_of(library.costs[i]));
    if (library.costs[i].sm_bandwidth > 0 && library.sms == 0)
      refuse("{} needs a number of them; add sms = 20", table->find("sm_bandwidth")->subject());
  }
  if (const Node* table = root.find("collectives"))
    read_constants(*table, constants_of(library.collectives.emplace()));
  if (const Node* table = root.find("calibration")) read_library_fit(*table, library);
  return library;
}

std::string to_toml(Library library) {
  std::string text = fmt::format("name = {}\n", toml_value(library.name));
  if (library.format) {
    text += fmt::format("dispatch_format = \"{}\"\n",
                        dispatch_format_names()[static_cast<int>(*library.format)]);
  }
  if (library.algorithm) {
    text += fmt::format("algorithm = \"{}\"\n",
                        library.algorithm == Algorithm::direct ? "direct" : "hierarchical");
  }
  text += fmt::format("overlap = {}\nfused = {}\nsms = {}\n{}{}", library.overlap, library.fused,
                      library.sms, library.latencies == 0 ? "latencies = 0\n" : "",
                      to_toml(constants_of(library)));
  for (std::size_t i = 0; i < library.costs.size(); ++i)
    text += fmt::format("\n[{}]\n{}", kReachNames[i], to_toml(constants_of(library.costs[i])));
  if (library.collectives) {
    text += fmt::format("\n[collectives]\n{}{}",
                        library.collectives->latencies == 0 ? "latencies = 0\n" : "",
                        to_toml(constants_of(*library.collectives)));
  }
  return text + library_fit_text(library.calibration);
}

const Library& shipped_library(std::string_view name, std::string_view where) {
  static const std::vector<Library> all = [] {
    std::vector<Library> read;
    for (const ShippedFile& file : shipped_libraries())
      read.push_back(parse_library(file.text, std::string(file.name)));
    return read;
  }();
  return all[find_name(name, names_of(shipped_libraries()), where, "library")];
}

}  // namespace switchyard
