#pragma once

// What a family's modelling code in transformers does that its config does not say. To add one,
// give it a row in families.cpp.

#include <string_view>

#include "architecture/architecture.h"
#include "families/config_reader.h"

namespace switchyard {

/// Those that are not `normalized` leave that to the config.
enum class Gating : std::uint8_t { softmax, normalized_softmax, sigmoid, normalized_sigmoid };

/// What mixes a layer's tokens, as a letter.
namespace mixer {
inline constexpr char kFull = 'F', kSliding = 'W', kChunked = 'C', kIndexed = 'I', kLinear = 'L';
/// DeepSeek-V4's: a window, and compressed keys of which an indexer picks some, or all are read.
inline constexpr char kCompressedSparse = 'S', kCompressed = 'H';
/// Nemotron's layers each do one thing. These have only experts, or only a dense network.
inline constexpr char kOnlyExperts = 'E', kOnlyDense = 'D';
}  // namespace mixer

/// One layer's attention, before a family's own code has its say.
struct AttentionLayer {
  std::int64_t index = 0;
  char kind = mixer::kFull;
  AttentionShape shape;
  double extra_weights = 0;  ///< beyond those of `shape`
  double window = 0;
  double index_width = 0;
};

/// Linear attention or a state-space model; see `whole.linear_layers`.
struct LinearLayer {
  double weights, width, state;
};

struct Family {
  std::string_view types;  ///< its `model_type`s, apart by spaces, without any "_text"
  Gating gating = Gating::softmax;
  /// Members of a JSON object: the values of the keys that a config leaves out.
  std::string_view defaults = {};
  /// Its mixers if the config does not list them. What follows any "|" repeats. Without one, the
  /// config must list them.
  std::string_view mixers = "F";
  void (*attention)(const ConfigReader&, AttentionLayer&) = nullptr;
  LinearLayer (*linear)(const ConfigReader&) = nullptr;
  /// Corrects what the usual keys gave.
  void (*finish)(ConfigReader&) = nullptr;
};

/// Null if it is not a known decoder.
[[nodiscard]] const Family* find_family(std::string_view model_type);
/// For any other: the family whose type it begins with, or else one with only the usual keys.
[[nodiscard]] const Family& nearest_family(std::string_view model_type);

}  // namespace switchyard
