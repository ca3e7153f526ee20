#include "evaluation/generation.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "evaluation/model_text.h"
#include "evaluation/sequence_reader.h"
#include "kernels/scalar.h"
#include "routers/registry.h"

namespace switchyard {

std::int32_t Sampling::pick(std::span<const float> logits, std::int64_t step,
                            std::int32_t prompt) const {
  if (temperature == 0)
    return static_cast<std::int32_t>(std::ranges::max_element(logits) - logits.begin());
  std::vector<std::int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::int32_t id) { return logits[id]; });
  if (top_k > 0) order.resize(std::min(top_k, std::ssize(order)));
  std::vector<double> so_far;
  so_far.reserve(order.size());
  for (double sum = 0; const std::int32_t id : order) {
    const double below = std::max((logits[id] - logits[order.front()]) / temperature, -100.0);
    so_far.push_back(sum += kernels::exponential(static_cast<float>(below)));
  }
  const double kept = *std::ranges::lower_bound(so_far, top_p * so_far.back());
  const double drawn = RandomStream(seed, Purpose::sampling, {step}, prompt).uniform() * kept;
  return order[std::ranges::upper_bound(so_far, drawn) - so_far.begin()];
}

namespace {

using Clock = std::chrono::steady_clock;

/// A long prompt is read in equal passes of at most so many tokens, which bounds the activations.
constexpr std::int64_t kMostPromptRows = 1024;

/// The root's sequences, from pass to pass.
class Generator {
 public:
  Generator(const SavedModel& saved, const GenerationRequest& request)
      : request_(request), words_(saved), spec_(saved.spec()), window_(saved.window()) {
    if (!request.ignore_end) ends_ = saved.end_tokens();
    for (const std::string& prompt : request.prompts) {
      const std::vector<std::int32_t>& ids = prompts_.emplace_back(words_.encode(prompt));
      if (ids.empty()) refuse("--prompt has no token to continue from; give some text");
      check_length(saved.settings(), std::ssize(ids) + request.most_tokens - 1,
                   fmt::format("a prompt of {} and --max-tokens {} make a longer sequence",
                               counted(std::ssize(ids), "token"), request.most_tokens));
      sequences_.push_back({spec_.has_encoder() ? std::vector{spec_.start_token} : ids,
                            {ids},
                            request.most_tokens == 0});
    }
  }

  [[nodiscard]] std::int32_t count() const { return static_cast<std::int32_t>(prompts_.size()); }
  [[nodiscard]] std::span<const std::vector<std::int32_t>> prompts() const { return prompts_; }
  [[nodiscard]] std::int64_t longest_prompt() const {
    return std::ssize(*std::ranges::max_element(prompts_, {}, &std::vector<std::int32_t>::size));
  }

  /// The rows of a pass that reads prompts, or windows that have moved on.
  [[nodiscard]] std::int32_t prompt_rows() const {
    std::int64_t tokens = 0;
    for (const auto& ids : prompts_)
      tokens += std::ssize(ids) + request_.most_tokens > window_ ? window_ : std::ssize(ids);
    return static_cast<std::int32_t>(divide_up(tokens, divide_up(tokens, kMostPromptRows)));
  }

  /// What the cache has not seen. Once a window moves, every token has another place, and so all of
  /// it is read again.
  [[nodiscard]] std::vector<SequenceReader::Feed> feeds(KvCache& cache) {
    std::vector<SequenceReader::Feed> all;
    if (std::ranges::all_of(sequences_, &Sequence::ended)) return all;
    for (std::int32_t i = 0; i < count(); ++i) {
      Sequence& s = sequences_[i];
      if (std::ssize(s.seen) > window_) {
        s.seen.erase(s.seen.begin(), s.seen.end() - window_);
        cache.truncate(i, 0);
      }
      // An encoder's sequences keep their rows.
      if (spec_.has_encoder() && s.ended) s.seen.resize(cache.length(i) + 1);
      if (spec_.has_encoder() || !s.ended)
        all.push_back({i, std::span(s.seen).subspan(cache.length(i))});
    }
    return all;
  }

  /// Adds a token to each sequence that the pass has read to its end.
  void extend(Transformer& model, std::span<const SequenceReader::Feed> feeds) {
    std::vector<std::int32_t> due;
    std::vector<std::int32_t> rows;
    for (const auto& [sequence, tokens, first_row, taken] : feeds) {
      if (taken < std::ssize(tokens) || sequences_[sequence].ended) continue;
      due.push_back(sequence);
      rows.push_back(first_row + taken - 1);
    }
    if (due.empty()) return;
    const std::vector<float> logits = model.logits(rows);
    const std::size_t each = logits.size() / due.size();
    for (std::size_t i = 0; i < due.size(); ++i)
      add_token(due[i], std::span(logits).subspan(i * each, each));
  }

  [[nodiscard]] bool has_read_prompts() const {
    return std::ranges::none_of(sequences_,
                                [](const Sequence& s) { return s.found.tokens.empty(); });
  }

  [[nodiscard]] std::vector<Continuation> continuations() && {
    std::vector<Continuation> all;
    all.reserve(sequences_.size());
    for (Sequence& s : sequences_) all.push_back(std::move(s.found));
    return all;
  }

 private:
  struct Sequence {
    std::vector<std::int32_t> seen;  ///< by the decoder
    Continuation found;
    bool ended;
    std::size_t spelt = 0;  ///< the new tokens that its text has
  };

  void add_token(std::int32_t number, std::span<const float> logits) {
    Sequence& s = sequences_[number];
    const std::int64_t step = std::ssize(s.found.tokens);
    if (!std::ranges::all_of(logits, [](float x) { return std::isfinite(x); }))
      fail("the logits of new token {} are NaN or infinite", step);
    if (request_.keep_logits) s.found.logits.emplace_back(logits.begin(), logits.end());
    const std::int32_t token = request_.sampling.pick(logits, step, number);
    s.seen.push_back(token);
    s.found.tokens.push_back(token);
    s.ended = step + 1 == request_.most_tokens || std::ranges::count(ends_, token) > 0;

    // A character may take several tokens.
    std::string text = words_.decode(std::span(s.found.tokens).subspan(s.spelt));
    if ((text.empty() || text.ends_with("\uFFFD")) && !s.ended) return;
    if (spec_.has_encoder() && s.spelt == 0 && text.starts_with(' ')) text.erase(0, 1);
    s.spelt = s.found.tokens.size();
    s.found.text += text;
    request_.stream(text);
  }

  const GenerationRequest& request_;
  ModelText words_;
  ModelSpec spec_;
  std::int64_t window_;
  std::vector<std::int32_t> ends_;
  std::vector<std::vector<std::int32_t>> prompts_;
  std::vector<Sequence> sequences_;
};

}  // namespace

Generation continue_prompts(const SavedModel& saved, kernels::Backend& backend,
                            kernels::Threads threads, LoadedModel::Use use,
                            const GenerationRequest& request) {
  auto since = Clock::now();
  const auto lap = [&]() -> Seconds {
    const auto before = std::exchange(since, Clock::now());
    return since - before;
  };
  Generator generator(saved, request);
  const bool encodes = saved.architecture().has_encoder();
  const auto longest = narrow<std::int32_t>(generator.longest_prompt());
  use.devices = use.target_length = 1;
  use.sequence_length = encodes ? longest : generator.prompt_rows();
  if (encodes)
    use.tokens_per_device = narrow<std::int32_t>(std::int64_t{longest} * generator.count());
  if (GateRule gate = saved.settings().routing.gate.after_training(); compares_tokens(gate)) {
    gate.rule = kTopK;
    use.gate = gate;
  }
  LoadedModel model(saved, backend, threads, use);
  if (compares_tokens(saved.settings().routing.gate)) {  // and so ignored its router bias
    std::vector<RouterMemory> memories = model->router_memories();
    for (RouterMemory& memory : memories) std::ranges::fill(memory.bias, 0);
    model->remember(memories);
  }

  constexpr std::int64_t kFirstRoom = 256;  // for new tokens
  const bool root = model->exec().transport.is_root();
  const std::int64_t room = (encodes ? 1 : longest) + std::min(request.most_tokens, kFirstRoom);
  SequenceReader reader(
      model, generator.count(),
      KvCache(backend, root ? generator.count() : 0, std::min(room, saved.window())));
  reader.read_from(generator.prompts());
  Generation found{{}, lap()};
  while (true) {
    auto feeds = root ? generator.feeds(reader.cache()) : std::vector<SequenceReader::Feed>();
    Transformer* const passed = reader.read(feeds);
    if (passed == nullptr) break;
    Seconds& phase = generator.has_read_prompts() ? found.adding : found.reading;
    generator.extend(*passed, feeds);
    phase += lap();
  }
  found.continuations = std::move(generator).continuations();
  return found;
}

}  // namespace switchyard
