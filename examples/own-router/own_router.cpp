// switchyard with one more router: a token takes its second expert only in a close call, and a
// loss makes close calls rarer.
//
//   own_router COMMAND ...              every command of switchyard
//   own_router values PLAN RESULT.h5    an experiment and its result, through the values API

#include <switchyard/router.h>
#include <switchyard/switchyard.h>
#include <switchyard/values.h>

#include <cstdio>
#include <exception>
#include <numeric>
#include <stdexcept>
#include <string_view>

SWITCHYARD_SOURCE(kSource);

namespace {

using switchyard::Choice;
using switchyard::RouterInput;

/// The allowed expert with the highest logit, other than `taken`; −1 if there is none.
int best_expert(const RouterInput& in, int token, int taken = -1) {
  const auto logits = in.logits_of(token);
  int best = -1;
  for (int expert = 0; expert < in.experts; ++expert) {
    if (expert == taken || !in.allows(token, expert)) continue;
    if (best < 0 || logits[expert] > logits[best]) best = expert;
  }
  return best;
}

std::vector<Choice> close_second(const RouterInput& in) {
  const double ratio = in.settings->at("ratio");
  std::vector<Choice> choices;
  for (int token = 0; token < in.tokens; ++token) {
    const auto scores = in.scores_of(token);
    const int first = best_expert(in, token);
    const int second = best_expert(in, token, first);
    choices.push_back({token, first});
    if (second >= 0 && scores[second] >= ratio * scores[first]) choices.push_back({token, second});
  }
  return choices;
}

/// The mean over tokens of 1 − Σp², for softmax scores p. Its slope by logit e is 2pₑ(Σp² − pₑ).
double indecision(const RouterInput& in, std::span<float> gradient) {
  const double weight = in.settings->at("indecision") / in.tokens;
  double loss = 0;
  for (int token = 0; token < in.tokens; ++token) {
    const auto p = in.scores_of(token);
    const double squares = std::inner_product(p.begin(), p.end(), p.begin(), 0.0);
    loss += weight * (1 - squares);
    for (int e = 0; e < in.experts; ++e)
      gradient[token * in.experts + e] = static_cast<float>(weight * 2 * p[e] * (squares - p[e]));
  }
  return loss;
}

void print_values(const char* plan, const char* result_path) {
  namespace api = switchyard::api;
  const api::Experiment experiment = api::load_experiment(plan, {{"routing.rule", "close-second"}});
  const api::Simulation simulation = api::simulate(experiment);
  const api::Result result = api::read_result(result_path);
  const api::Array kept = api::read_dataset(result, "routing/kept");
  const api::ModelledTime exchange =
      api::predict_exchange("dgx-a100", {{0, 3'000'000}, {1'000'000, 0}});

  const auto print = [](const char* name, double value) { std::printf("%s %.17g\n", name, value); };
  print("ratio", std::stod(experiment.settings.at("router.ratio")));
  print("drop_rate", simulation.drop_rate);
  print("modelled_step_seconds", simulation.modelled_step_seconds);
  print("choices_per_token", result.figures.at("choices_per_token"));
  print("kept", std::accumulate(kept.values.begin(), kept.values.end(), 0.0));
  print("exchange_seconds", exchange.seconds);
}

}  // namespace

int main(int argc, char** argv) try {
  const switchyard::RouterPart part{.name = "close-second",
                                    .source = kSource,
                                    .settings = {{"ratio", 0.5}, {"indecision", 0.01}},
                                    .select = close_second,
                                    .loss = indecision};
  const bool right = switchyard::check_gradient(part) < 0.01;
  if (!right) throw std::runtime_error("the gradient does not match the loss");
  switchyard::add_router(part);

  if (argc != 4 || std::string_view(argv[1]) != "values")
    return switchyard::run_program(argc, argv);
  print_values(argv[2], argv[3]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
