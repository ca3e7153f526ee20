#include "formats/astra.h"

#include <yaml-cpp/yaml.h>

#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "formats/text_file.h"

namespace switchyard {
namespace {

/// One value for each dimension.
YAML::Node dimensions(const YAML::Node& root, const char* key, const std::string& origin) {
  const YAML::Node list = root.IsMap() ? root[key] : YAML::Node();
  if (!list || !list.IsSequence() || list.size() == 0 || list.size() > kMaxTiers) {
    refuse("{}: needs \"{}\", as a list with a value for each of 1 to {} dimensions", origin, key,
           kMaxTiers);
  }
  if (list.size() != root["topology"].size()) {
    refuse("{}:{}: {} has {}, but topology has {}", origin, list.Mark().line + 1, key,
           counted(std::int64_t(list.size()), "value"), root["topology"].size());
  }
  return list;
}

std::vector<Tier> tiers_of(const YAML::Node& root, const std::string& origin) {
  const YAML::Node shapes = dimensions(root, "topology", origin);
  std::vector<Tier> tiers(shapes.size());
  std::int64_t inside = 1;
  for (std::size_t i = 0; i < tiers.size(); ++i) {
    const auto number = [&](const char* key, double least, double most) {
      const YAML::Node value = dimensions(root, key, origin)[i];
      if (const auto x = value.as<double>(NAN); x >= least && x <= most) return x;
      refuse("{}:{}: {} must be a number from {} to {}", origin, value.Mark().line + 1, key, least,
             most);
    };
    Tier& tier = tiers[i];
    tier.name = fmt::format("dimension-{}", i + 1);
    tier.shape = std::array{Shape::switched, Shape::torus, Shape::full_mesh}[find_name(
        shapes[i].as<std::string>(""), std::vector<std::string>{"Switch", "Ring", "FullyConnected"},
        fmt::format("{}:{}", origin, shapes[i].Mark().line + 1), "topology")];
    const double size = number("npus_count", 1, std::floor(double(kMaxDevices) / double(inside)));
    if (size != std::floor(size)) refuse("{}: npus_count must hold whole numbers", origin);
    tier.extents = {static_cast<std::int32_t>(size)};
    // Each device has links of its own in every dimension. ASTRA-sim's GB is 2³⁰ bytes, and its
    // latency is a hop's, of which a switch has two.
    tier.links = static_cast<std::int32_t>(std::exchange(inside, inside * tier.extents[0]));
    tier.bandwidth = {number("bandwidth", 1e-6, 1e9) * 0x1p30};
    tier.latency =
        Seconds(number("latency", 0, 1e9) * (tier.shape == Shape::switched ? 2 : 1) / 1e9);
    if (i > 0 && tier.shape == Shape::switched) tier.rails = Rails::inner;
  }
  // Before crossing a switch, a message has changed rails inside, which is all its way there.
  for (std::size_t i = tiers.size() - 1; i > 0 && tiers[i].shape == Shape::switched; --i)
    tiers[i - 1].is_private = true;
  return tiers;
}

}  // namespace

std::vector<Tier> read_astra(const std::filesystem::path& file) {
  try {
    return tiers_of(YAML::Load(read_text(file, kYamlLimit)), file.string());
  } catch (const YAML::Exception& error) {
    refuse("{}:{}: is not YAML: {}", file.string(), error.mark.line + 1, error.msg);
  }
}

}  // namespace switchyard
