#include "released/rope_keys.h"

#include <cmath>

#include "core/functions.h"
#include "released/family.h"

namespace switchyard {

double yarn_gain(double factor, double mscale) {
  return factor > 1 ? 1 + 0.1 * mscale * logarithm(factor) : 1;
}

RopeKeys::RopeKeys(const ConfigReader& config) : config_(config) {
  const nlohmann::json* const older = config.find({"rope_scaling"});
  object_ = older != nullptr && !older->empty() ? "rope_scaling" : "rope_parameters";
  if (const auto* own = config.find({object_.c_str()}); own != nullptr && !own->is_object())
    refuse("{}: \"{}\" must be an object", config.origin(), object_);
}

std::string RopeKeys::type() const {
  const std::string named = config_.text({inner("rope_type").c_str(), inner("type").c_str()});
  return named.empty() ? "default" : named;
}

double RopeKeys::number(const char* key, double fallback) const {
  if (fallback == 0 && config_.number({inner(key).c_str()}) == 0) return 0;
  return positive_number(config_, {inner(key).c_str(), key}, fallback);
}

double RopeKeys::original_length() const {
  const char* const key = "original_max_position_embeddings";
  return positive_number(config_, {key, inner(key).c_str(), "max_position_embeddings"}, 2048);
}

double RopeKeys::factor() const {
  if (const double given = number("factor", 0); given > 0) return given;
  if (type() != "yarn") refuse(R"({}: its "{}" has no "factor")", config_.origin(), object_);
  return config_.size({"max_position_embeddings"}) / original_length();
}

void RopeKeys::read_yarn(ConfigReader& config) const {
  if (!config.flag({inner("truncate").c_str()}, true))
    refuse("{}: its \"{}\" is false, which is not computed here", config.origin(),
           inner("truncate"));
  config.set("model.rope_fast_turns", number("beta_fast", 32));
  config.set("model.rope_slow_turns", number("beta_slow", 1));
  const double own = number("mscale", 0);
  const double all = number("mscale_all_dim", 0);
  const double usual = own > 0 && all > 0 ? yarn_gain(factor(), own) / yarn_gain(factor(), all)
                                          : yarn_gain(factor(), 1);
  config.set("model.rope_magnitude", number("attention_factor", usual));
}

void RopeKeys::read(ConfigReader& config) const {
  config.set("model.rope_base", number("rope_theta", 1e4));
  const std::string scaling = type();
  // Dynamic scaling begins only beyond the context.
  if (scaling == "dynamic")
    config.set("model.max_length", config.count({"max_position_embeddings"}));
  if (scaling == "default" || scaling == "dynamic") return;
  if (scaling != "linear" && scaling != "yarn" && scaling != "llama3") {
    refuse(
        R"({}: its "{}" is of the type "{}", but only linear, dynamic, yarn and llama3 are computed here)",
        config.origin(), object_, printable(scaling.substr(0, 60)));
  }
  config.set("model.rope_scaling", scaling);
  config.set("model.rope_factor", factor());
  if (scaling == "linear") return;
  config.set("model.rope_length", std::int64_t{std::llround(std::min(original_length(), 1e18))});
  if (scaling == "yarn") return read_yarn(config);
  config.set("model.rope_fast_turns", number("high_freq_factor", 4));
  config.set("model.rope_slow_turns", number("low_freq_factor", 1));
}

}  // namespace switchyard
