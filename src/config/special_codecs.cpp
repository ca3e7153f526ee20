#include "config/special_codecs.h"

#include <algorithm>
#include <cmath>

#include "config/architectures.h"
#include "config/codecs.h"
#include "routers/registry.h"
#include "topology/topology.h"

namespace switchyard::codecs {
namespace {

std::string router_name(const Node& node) {
  std::string name = folded(node.text());
  if (is_plain_name(name)) return name;
  refuse(
      "{} is {}, but it takes the name of a router, such as \"top-p\", and never a file; a router "
      "of your own runs in the script or program that adds it",
      node.subject(), node.toml());
}

constexpr double kMaxFactor = 65536;

template <class Field>
Setting::Codec factor(Field field) {
  const auto parse = [](const Node& node) -> std::optional<double> {
    if (node.is<std::string>() && folded(node.text()) == "dropless") return std::nullopt;
    const auto* real = std::get_if<double>(&node.value);
    const auto* whole = std::get_if<std::int64_t>(&node.value);
    if (real != nullptr ? !std::isfinite(*real) || *real <= 0 : whole == nullptr || *whole <= 0) {
      refuse("{} must be a number above 0, or \"dropless\" for no limit, not {}", node.subject(),
             node.toml());
    }
    return node.number(0, kMaxFactor);
  };
  return codec("above 0, to 65536; or dropless", field, parse, [](std::optional<double> value) {
    return value ? Setting::Value(*value) : Setting::Value(std::string("dropless"));
  });
}

using Indices = std::vector<std::int64_t>;

/// Sorted, each once, and each below `end`.
Indices read_indices(const Node& node, std::int64_t end) {
  Indices indices;
  for (const Node& index : node.is<std::int64_t>() ? std::vector{node} : node.list()) {
    indices.push_back(index.integer(0, end - 1));
  }
  std::ranges::sort(indices);
  indices.erase(std::unique(indices.begin(), indices.end()), indices.end());
  return indices;
}

Indices read_steps(const Node& node) { return read_indices(node, kMaxSteps); }

Setting::Value listed(const Indices& indices) {
  Node::List list;
  for (const std::int64_t index : indices) list.items.push_back({index});
  return list;
}

std::optional<Indices> read_steps_or_all(const Node& node) {
  if (node.is<std::string>() && folded(node.text()) == "all") return std::nullopt;
  return read_steps(node);
}

Straggler read_straggler(const Node& table) {
  table.allow_only(std::vector<std::string>{"device", "slowdown", "tier", "steps"});
  Straggler straggler{
      static_cast<std::int32_t>(table.require("device", "device = 3").integer(0, kMaxDevices - 1)),
      table.require("slowdown", "slowdown = 2.0").number(1, 1e6)};
  if (const Node* tier = table.find("tier")) straggler.tier = tier->text();
  if (const Node* steps = table.find("steps")) straggler.steps = read_steps_or_all(*steps);
  return straggler;
}

}  // namespace

Setting::Codec routing_rule() {
  const std::vector<std::string> names(kBuiltInRules.begin(), kBuiltInRules.end());
  return codec(joined(names, ", ") + "; or a router of your own", FIELD(routing.gate.rule),
               router_name, [](const std::string& name) { return name; });
}

Setting::Codec custom_losses() {
  const auto parse = [](const Node& node) {
    std::vector<std::string> names;
    for (const Node& one : node.is<Node::List>() ? node.list() : std::vector{node}) {
      if (folded(one.text()) != "none") names.push_back(router_name(one));
    }
    return names;
  };
  const auto print = [](const std::vector<std::string>& names) {
    if (names.size() < 2) return Setting::Value(names.empty() ? "none" : names.front());
    Node::List list;
    for (const std::string& name : names) list.items.push_back({name});
    return Setting::Value(list);
  };
  return codec("none, a name, or a list of names", FIELD(routing.gate.losses), parse, print);
}

Setting::Codec capacity_factor() { return factor(FIELD(capacity.factor)); }

Setting::Codec eval_factor() { return factor(FIELD(eval_factor)); }

Setting::Codec matrix_steps() {
  return codec("a list of steps", FIELD(record.matrix_steps), read_steps, listed);
}

Setting::Codec delay() {
  const auto parse = [](const Node& node) {
    const Seconds time = parse_time(node.bare(), node.subject());
    if (time.count() > 10) refuse("{} must be at most 10 s, not {}", node.subject(), node.bare());
    return time;
  };
  return codec("a time, such as \"20 ms\", to 10 s", FIELD(execute.delay), parse,
               [](Seconds time) { return fmt::format("{} s", time.count()); });
}

Setting::Codec random_delay_steps() {
  return codec("a list of steps; or all", FIELD(cost.random_delay.steps), read_steps_or_all,
               [](const std::optional<Indices>& steps) {
                 return steps ? listed(*steps) : Setting::Value(std::string("all"));
               });
}

/// A number alone is refused: "3" could mean block 3, or the first three.
Setting::Codec dense_blocks() {
  const auto parse = [](const Node& node) {
    if (!node.is<Node::List>()) {
      refuse("{} must list the blocks, such as [0, 1, 2] for the first three, not {}",
             node.subject(), node.toml());
    }
    return read_indices(node, kMaxBlocks);
  };
  return codec("a list of blocks", FIELD(model.dense_blocks), parse, [](const Indices& blocks) {
    return blocks.empty() ? std::nullopt : std::optional(listed(blocks));
  });
}

Setting::Codec workload() {
  Setting::Codec made = choice(FIELD(workload), {"training", "prefill", "decode"});
  made.write = [write = made.write](const Settings& settings) {
    return settings.has_workload() ? write(settings) : std::nullopt;
  };
  return made;
}

Setting::Codec recompute() {
  const std::vector<std::string> names(kModuleNames.begin(), kModuleNames.end());
  const auto parse = [=](const Node& node) {
    Recompute again;
    if (node.is<Node::List>()) {
      for (const Node& part : node.list()) again.modules.set(part.choice(names));
      return again;
    }
    // Megatron's default for it.
    if (node.is<std::string>() && folded(node.text()) == "selective") {
      again.modules.set(static_cast<int>(Module::core_attn));
      return again;
    }
    if (node.is<std::string>() && node.text().find_first_of(",+ ") != std::string::npos)
      refuse("{} takes several parts as a list, such as [\"layernorm\", \"moe_act\"]",
             node.subject());
    std::vector<std::string> words = names;
    words.insert(words.end(), {"none", "full"});
    const std::size_t found = node.choice(words);
    again.full = words[found] == "full";
    if (found < names.size()) again.modules.set(found);
    return again;
  };
  const auto print = [](const Recompute& again) -> Setting::Value {
    if (again.modules.none()) return std::string(again.full ? "full" : "none");
    Node::List list;
    for (const std::string& name : again.names()) list.items.push_back({name});
    return list;
  };
  return codec("none, full, selective (which is core_attn), or a list of " + joined(names, ", "),
               FIELD(whole.layout.recompute), parse, print);
}

Setting::Codec schedule() {
  const std::vector<std::string> names = {"gpipe", "1f1b", "zero-bubble", "dualpipe"};
  const auto parse = [=](const Node& node) {
    if (node.is<std::string>() && folded(node.text()).starts_with("interleaved"))
      refuse("{} is \"1f1b\" for an interleaved pipeline; set parallel.virtual_stages",
             node.subject());
    return PipelineSchedule(node.choice(names));
  };
  return codec(joined(names, ", "), FIELD(whole.layout.schedule), parse,
               [=](PipelineSchedule value) { return names[static_cast<int>(value)]; });
}

Setting::Codec chunk_blocks() {
  const auto parse = [](const Node& node) {
    Indices sizes;
    for (const Node& size : node.list()) sizes.push_back(size.integer(0, 1 << 17));
    return sizes;
  };
  return codec("a list of numbers of blocks", FIELD(whole.layout.chunk_blocks), parse,
               [](const Indices& sizes) {
                 return sizes.empty() ? std::nullopt : std::optional(listed(sizes));
               });
}

Setting::Codec short_time(double Overheads::* field) {
  const auto parse = [](const Node& node) {
    const Seconds time = parse_time(node.bare(), node.subject());
    if (time.count() > 1) refuse("{} must be at most 1 s, not {}", node.subject(), node.bare());
    return time.count();
  };
  return codec(
      "a time, such as \"20 us\", to 1 s",
      [field](auto& settings) -> auto& { return settings.software.overheads.*field; }, parse,
      [](double time) {
        const std::string quoted = toml_value(Seconds(time));
        return quoted.substr(1, quoted.size() - 2);
      });
}

Setting::Codec of_job(Setting::Codec codec, std::int32_t Settings::JobSizes::* size) {
  codec.write = [size, write = codec.write](const Settings& settings) {
    return settings.job ? std::optional<Setting::Value>(std::int64_t{*settings.job.*size})
                        : write(settings);
  };
  return codec;
}

Setting::Codec stragglers() {
  const auto parse = [](const Node& node) {
    std::vector<Straggler> all;
    for (const Node& table : node.is<Node::Table>() ? std::vector{node} : node.list()) {
      all.push_back(read_straggler(table));
    }
    return all;
  };
  const auto print = [](const std::vector<Straggler>& all) {
    Node::List list;
    for (const Straggler& one : all) {
      Node::Table table{
          {{std::int64_t{one.device}, "stragglers.device"}, {one.slowdown, "stragglers.slowdown"}}};
      if (!one.tier.empty()) table.entries.push_back({one.tier, "stragglers.tier"});
      if (one.steps) table.entries.push_back({listed(*one.steps), "stragglers.steps"});
      list.items.push_back({table, "stragglers"});
    }
    return list;
  };
  return codec("tables with device, slowdown (from 1), and optionally tier and steps",
               FIELD(stragglers), parse, print);
}

}  // namespace switchyard::codecs
