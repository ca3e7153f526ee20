#include "captures/responses.h"

#include "formats/arrays.h"
#include "formats/base64.h"

namespace switchyard {
namespace {

using nlohmann::json;

constexpr std::array kRoutedKey = {"routed_experts"};
constexpr std::array kPromptKey = {"prompt_routed_experts"};

/// A batch job wraps each response.
const json& body_of(const json& record) {
  const json* body = &record;
  for (const char* key : {"response", "body"}) {
    if (const json* inner = member(*body, std::array{key}); inner != nullptr && inner->is_object())
      body = inner;
  }
  return *body;
}

const json* routed_in(const json& object) {
  for (const char* envelope : {"meta_info", "sglext", "sgl_ext"}) {
    const json* const inner = member(object, std::array{envelope});
    if (const json* ids = inner != nullptr ? member(*inner, kRoutedKey) : nullptr) return ids;
  }
  return member(object, kRoutedKey);
}

/// One for each sequence that was generated.
std::vector<const json*> payloads_of(const json& body) {
  std::vector<const json*> found;
  if (const json* choices = member(body, std::array{"choices", "outputs"});
      choices != nullptr && choices->is_array()) {
    for (const json& choice : *choices) {
      if (const json* ids = routed_in(choice)) found.push_back(ids);
    }
  }
  if (const json* ids = routed_in(body); ids != nullptr && found.empty()) found.push_back(ids);
  return found;
}

/// The tokens that went through the model, which the last one generated did not; 0 if not said.
std::int64_t tokens_of(const json& body) {
  const json* const usage = member(body, std::array{"usage", "meta_info"});
  std::int64_t tokens = 0;
  for (const char* key : {"prompt_tokens", "completion_tokens"}) {
    const json* const count = usage != nullptr ? member(*usage, std::array{key}) : nullptr;
    if (count == nullptr || !is_whole(*count, 1, 1e9)) return 0;
    tokens += count->get<std::int64_t>();
  }
  return tokens - 1;
}

std::vector<std::int64_t> shape_of_bare(std::int64_t bytes, IdsShape shape, std::int64_t tokens,
                                        const std::string& where) {
  if (bytes % 4 != 0) refuse("{}: routed_experts is cut off, or is not of int32", where);
  const std::int64_t ids = bytes / 4;
  const bool whole_rows = tokens > 0 && shape.top_k > 0 && ids % (tokens * shape.top_k) == 0;
  if (shape.layers == 0 && whole_rows) shape.layers = ids / tokens / shape.top_k;
  if (shape.layers == 0 || shape.top_k == 0) {
    refuse(
        "{}: routed_experts is base64 of {} with no shape, as SGLang sends it; add --config FILE, "
        "or --top-k N and --layers N, counting dense layers too",
        where, counted(ids, "id"));
  }
  const std::int64_t each = shape.layers * shape.top_k;
  // One token more or less is a matter of how a server counts.
  const std::int64_t rows = ids / each;
  if (ids % each != 0 || (tokens > 0 && rows > tokens + 1) || (whole_rows && rows + 1 < tokens)) {
    refuse(
        "{}: routed_experts has {}{}, which does not fit {} of top {}; dense layers count too, so "
        "check --config, or --layers and --top-k",
        where, counted(ids, "id"), tokens > 0 ? " for " + counted(tokens, "token") : "",
        counted(shape.layers, "layer"), shape.top_k);
  }
  return {rows, shape.layers, shape.top_k};
}

/// Lists; base64 of a .npy file, or of bare int32; or an object with `data`, `shape` and `dtype`.
Numbers decoded(const json& payload, IdsShape shape, std::int64_t tokens,
                const std::string& where) {
  const std::string origin = where + ": routed_experts";
  if (payload.is_array()) return payload.empty() ? Numbers() : numbers_of(payload, origin);
  const json* const data = payload.is_object() ? member(payload, std::array{"data"}) : &payload;
  if (data == nullptr || !data->is_string()) refuse("{} is neither a list nor base64", origin);
  std::string bytes = from_base64(data->get_ref<const std::string&>(), origin);
  if (bytes.empty()) return {};

  Array array;
  if (payload.is_object()) {
    const json* const type = member(payload, std::array{"dtype"});
    const json* const sizes = member(payload, std::array{"shape"});
    if (type == nullptr || !type->is_string() || sizes == nullptr || !sizes->is_array() ||
        !std::ranges::all_of(*sizes, [](const json& size) { return is_whole(size, 0, 1e9); }))
      refuse("{} needs a \"dtype\" and a \"shape\" beside its \"data\"", origin);
    array = bare_array(std::move(bytes), type->get<std::string>(),
                       sizes->get<std::vector<std::int64_t>>(), origin);
  } else if (bytes.starts_with("\x93NUMPY")) {
    array = npy_array(std::move(bytes), origin);
  } else {
    std::vector<std::int64_t> sizes = shape_of_bare(std::ssize(bytes), shape, tokens, where);
    array = bare_array(std::move(bytes), "int32", std::move(sizes), origin);
  }
  if (array.shape.size() != 3) return {array.shape, {0}};
  if (array.shape[0] == 0) return {};
  return {array.shape, array.arranged("tlx").read(0, array.shape[0])};
}

}  // namespace

bool is_response(const json& record) {
  const json& body = body_of(record);
  const std::vector<const json*> payloads = payloads_of(body);
  return member(body, kPromptKey) != nullptr ||
         (!payloads.empty() && (payloads[0] != member(record, kRoutedKey) ||
                                payloads[0]->is_string() || payloads[0]->is_object()));
}

ResponseIds ids_of_response(const json& record, IdsShape shape, const std::string& where) {
  const json& body = body_of(record);
  std::vector<const json*> payloads = payloads_of(body);
  const json* const prompt = member(body, kPromptKey);
  if (prompt != nullptr) payloads.insert(payloads.begin(), prompt);
  // The counts are totals over the sequences.
  const json* const choices = member(body, std::array{"choices"});
  const bool alone = payloads.size() == 1 && (choices == nullptr || choices->size() == 1);
  const std::int64_t tokens = alone ? tokens_of(body) : 0;

  ResponseIds found;
  bool continues = false;  // the first sequence, from its prompt
  for (const json* payload : payloads) {
    Numbers ids = decoded(*payload, shape, tokens, where);
    if (ids.values.empty()) continue;
    if (ids.shape.size() != 3) refuse("{}: routed_experts is not [token, layer, choice]", where);
    found.lacks_prompt = ids.shape[0] + 1 < tokens;
    if (!std::exchange(continues, payload == prompt)) {
      found.sequences.push_back(std::move(ids));
      continue;
    }
    Numbers& start = found.sequences.back();
    if (ids.shape[1] != start.shape[1] || ids.shape[2] != start.shape[2])
      refuse("{}: routed_experts and prompt_routed_experts differ in layers or choices", where);
    start.shape[0] += ids.shape[0];
    start.values.insert(start.values.end(), ids.values.begin(), ids.values.end());
  }
  return found;
}

}  // namespace switchyard
