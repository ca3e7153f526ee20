// What python/switchyard/_library.py calls, through ctypes. It is no part of the installed
// interface. Requests and answers are JSON; a router's arrays pass as plain memory.

#include <cstring>

#include "cli/commands.h"
#include "cli/ranks.h"
#include "comm/transport.h"
#include "core/interrupt.h"
#include "core/ledger.h"
#include "formats/json_output.h"
#include "switchyard/switchyard.h"

namespace switchyard {
namespace {

struct RawArray {
  const void* data = nullptr;
  std::int64_t size = 0;

  RawArray() = default;
  template <class T>
  RawArray(std::span<T> values) : data(values.data()), size(std::ssize(values)) {}  // NOLINT
};

/// `_library.py` has the same layout.
struct RawInput {
  std::int64_t seed, step, micro_batch, layer, device, node, tokens, experts, top_k, training,
      batches;
  RawArray logits, scores, bias, ids, documents, domains, expert_devices, expert_nodes, choices;
  RawArray settings;  ///< in the order of their names
  RawArray state, sums;
};

/// Python answers through `switchyard_reply`. It returns 0, or else its reply is a message: 1 for
/// bad output, 2 for a traceback.
using PythonFunction = int (*)(const char* name, const RawInput* input, std::string* reply);

class PythonRouter {
 public:
  explicit PythonRouter(PythonFunction function) : function_(function) {}

  template <class T>
  std::vector<T> call(const char* name, const RouterInput& in, std::int64_t batches = 0) const {
    std::vector<double> settings;
    for (const auto& setting : *in.settings) settings.push_back(setting.second);
    const RawInput raw{static_cast<std::int64_t>(in.seed),
                       in.step,
                       in.micro_batch,
                       in.layer,
                       in.device,
                       in.node,
                       in.tokens,
                       in.experts,
                       in.top_k,
                       in.training ? 1 : 0,
                       batches,
                       in.logits,
                       in.scores,
                       in.bias,
                       in.ids,
                       in.documents,
                       in.domains,
                       in.expert_devices,
                       in.expert_nodes,
                       in.choices,
                       std::span(settings),
                       in.state,
                       in.sums};
    std::string reply;
    const int status = function_(name, &raw, &reply);
    if (status == 2) throw Error(Cause::traceback, reply);
    if (status != 0) throw std::runtime_error(reply);
    std::vector<T> values(reply.size() / sizeof(T));
    if (!values.empty()) std::memcpy(values.data(), reply.data(), values.size() * sizeof(T));
    return values;
  }

  /// Python has checked the shapes.
  template <class From, class To>
  static void fill(std::span<const From> from, std::span<To> to) {
    if (from.size() != to.size())
      throw std::runtime_error("its array has another size than before");
    std::ranges::copy(from, to.begin());
  }

 private:
  PythonFunction function_;
};

RouterPart part_of(const Json& request) {
  const auto address = request.at("callback").get<std::uintptr_t>();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): ctypes gives a callback's address as a number
  const PythonRouter python(reinterpret_cast<PythonFunction>(address));
  RouterPart part{request.at("name"), request.at("source"), request.at("settings"), false};
  part.scope = request.at("scope");
  part.state_is_bias = request.at("state_is_bias");
  const auto has = [&](const char* name) {
    return std::ranges::count(request.at("functions"), Json(name)) > 0;
  };
  if (has("adjust")) {
    part.adjust = [python](const RouterInput& in, std::span<float> logits) {
      RouterInput so_far = in;
      so_far.logits = logits;
      PythonRouter::fill<float>(python.call<float>("adjust", so_far), logits);
    };
  }
  if (has("select"))
    part.select = [python](const RouterInput& in) { return python.call<Choice>("select", in); };
  if (has("loss")) {
    part.loss = [python](const RouterInput& in, std::span<float> gradient) {
      const std::vector<double> both = python.call<double>("loss", in);
      PythonRouter::fill(std::span(both).subspan(1), gradient);
      return both.front();
    };
  }
  if (has("start")) {
    part.start = [python](std::int32_t experts, const RouterSettings& settings) {
      RouterInput in;
      in.experts = experts;
      in.settings = &settings;
      return python.call<float>("start", in);
    };
  }
  if (has("count")) {
    part.count = [python](const RouterInput& in, std::span<double> counts) {
      PythonRouter::fill<double>(python.call<double>("count", in), counts);
    };
  }
  if (has("update")) {
    part.update = [python](const RouterStep& step, std::span<float> state) {
      RouterInput in;
      in.settings = step.settings;
      in.state = state;
      in.sums = step.sums;
      PythonRouter::fill<float>(python.call<float>("update", in, step.batches), state);
    };
  }
  return part;
}

Json time_json(const api::ModelledTime& time) {
  return {{"seconds", time.seconds},
          {"low_seconds", time.low_seconds},
          {"high_seconds", time.high_seconds}};
}

Json run_words(const Json& request) {
  const LedgerScope guarded;
  cli::Host host(request.at("program"), request.at("prints_errors"));
  // A function returns values and prints no summary. Python's own `print` does not use this stream.
  static std::FILE* const nowhere = std::fopen("/dev/null", "we");
  std::FILE* const shown = request.at("prints_errors") ? stdout : std::exchange(stdout, nowhere);
  int status = 0;
  try {
    status = cli::dispatch(request.at("words").get<std::vector<std::string>>());
  } catch (...) {
    const Error error = describe(std::current_exception());
    cli::print_error(error);
    status = cli::exit_status(error);
  }
  std::fflush(std::exchange(stdout, shown));
  return {{"status", status}, {"message", host.errors()}};
}

Json answer_to(const std::string& function, const Json& request) {
  const auto experiment = [&] {
    return api::load_experiment(request.at("name"), request.at("changes"));
  };
  if (function == "add_router") return add_router(part_of(request)), Json();
  if (function == "check_gradient") return check_gradient(part_of(request), request.at("changes"));
  if (function == "run_program") return run_words(request);
  if (function == "leave_ranks") return cli::leave_ranks(), Json();
  if (function == "predict_exchange")
    return time_json(
        api::predict_exchange(request.at("topology"), request.at("bytes"), request.at("library")));
  if (function == "read_result") {
    const api::Result result = api::read_result(request.at("path"));
    return {{"settings", result.settings}, {"figures", result.figures}, {"notes", result.notes}};
  }
  if (function == "load_experiment") {
    const api::Experiment loaded = experiment();
    return {{"settings", loaded.settings}, {"notes", loaded.notes}};
  }
  catch_interrupts();
  const api::Simulation found = api::simulate(experiment());
  return {{"drop_rate", found.drop_rate},
          {"modelled_step_seconds", found.modelled_step_seconds},
          {"modelled_part_seconds", found.modelled_part_seconds},
          {"modelled_whole_step", time_json(found.modelled_whole_step)},
          {"modelled_tokens_per_second", found.modelled_tokens_per_second},
          {"modelled_memory_bytes", found.modelled_memory_bytes},
          {"notes", found.notes}};
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void switchyard_reply(std::string* reply,
                                                                const char* bytes,
                                                                std::int64_t size) {
  reply->assign(bytes, size);
}

/// The text lasts until this thread's next call.
extern "C" [[gnu::visibility("default")]] const char* switchyard_call(const char* function,
                                                                      const char* request) {
  thread_local std::string text;
  const SignalScope pythons_own;
  Json answer;
  try {
    answer["value"] = answer_to(function, Json::parse(request));
  } catch (...) {
    answer["error"] = describe(std::current_exception()).what();
  }
  answer["interrupted"] = HoldInterrupts::pending();
  text = dump(answer);
  return text.c_str();
}

}  // namespace switchyard
