#include "released/family.h"

namespace switchyard {

void refuse_if_set(const ConfigReader& config, const char* key, double neutral) {
  const nlohmann::json* const value = config.find({key});
  if (value == nullptr || value->empty() || *value == false || *value == neutral) return;
  refuse("{}: its \"{}\" is {}, which is not computed here", config.origin(), key,
         printable(abridged(value->dump(), 60)));
}

double positive_number(const ConfigReader& config, ConfigReader::Keys keys, double fallback) {
  for (const char* key : keys) {
    const std::optional<double> value = config.number({key});
    if (!value) continue;
    if (*value < 1e-20 || *value > 1e20)
      refuse("{}: \"{}\" must be a number from 1e-20 to 1e20", config.origin(), key);
    return *value;
  }
  return fallback;
}

void read_attention_bias(ConfigReader& config, const char* key, const char* which) {
  if (config.flag({key}, false)) config.set("model.attention_bias", which);
}

}  // namespace switchyard
