#include "evaluation/tasks.h"

#include <cmath>
#include <set>

#include "core/error.h"
#include "core/numbers.h"
#include "evaluation/likelihood.h"
#include "evaluation/model_text.h"
#include "formats/unicode.h"

namespace switchyard {
namespace {

/// Of a question with its shots and one choice.
constexpr std::int64_t kMostTaskTokens = 1 << 15;

/// Turns items into the model's tokens.
class Questions {
 public:
  Questions(const SavedModel& saved, const TaskRequest& request)
      : request_(request),
        words_(saved),
        encodes_(saved.architecture().has_encoder()),
        window_(std::min<std::int64_t>(saved.window(), saved.context())) {
    for (const TaskItem& item : source().items) {
      std::vector<const TaskItem*>& own = shots_[item.description];
      if (std::ssize(own) < request.shots) own.push_back(&item);
    }
  }

  [[nodiscard]] bool is_a_shot(const TaskItem& item) {
    return std::ranges::count(shots_[item.description], &item) > 0;
  }

  /// Adds a pair for each of its choices. Returns whether any was shortened.
  bool add(const TaskItem& item, std::vector<TokenPair>& pairs) {
    const std::vector<const TaskItem*>& shots = shots_[item.description];
    if (std::ssize(shots) < request_.shots) {
      refuse("{}: has only {} of the {} shots for line {} of {}", source().name, shots.size(),
             request_.shots, item.line, request_.task.name);
    }
    std::string before = item.description;
    for (const TaskItem* shot : shots) before += shot->solved() + "\n\n";
    used_.insert(item.description);
    bool shortened = false;
    for (const TaskItem::Choice& choice : item.choices) {
      pairs.push_back(pair_of(before + choice.context, choice.continuation, request_.task, item));
      shortened = fit(pairs.back(), request_.task, item) || shortened;
    }
    return shortened;
  }

  /// Each shot that an item has had, alone and with its answer.
  [[nodiscard]] std::vector<TokenPair> solved_shots() {
    std::vector<TokenPair> pairs;
    for (const std::string& description : used_) {
      for (const TaskItem* shot : shots_[description]) {
        const TaskItem::Choice& right = shot->choices[shot->answer];
        fit(pairs.emplace_back(
                pair_of(description + right.context, right.continuation, source(), *shot)),
            source(), *shot);
      }
    }
    return pairs;
  }

 private:
  [[nodiscard]] const TaskFile& source() const {
    return request_.examples ? *request_.examples : request_.task;
  }

  /// A space at the context's end goes with the continuation, whose first token it belongs to.
  [[nodiscard]] TokenPair pair_of(const std::string& context, const std::string& continuation,
                                  const TaskFile& file, const TaskItem& item) const {
    const std::string_view given = without_trailing_space(context);
    const std::string whole = context + ' ' + continuation;
    TokenPair pair{encodes_ ? words_.encode(given) : words_.encode_open(given),
                   words_.encode_open(encodes_ ? whole.substr(given.size()) : whole)};
    if (!encodes_) {
      pair.scored.erase(
          pair.scored.begin(),
          pair.scored.begin() + std::min(std::ssize(pair.given), std::ssize(pair.scored)));
    }
    if (pair.given.empty() || pair.scored.empty())
      refuse("{}:{}: its question, or one of its choices, has no token of its own", file.name,
             item.line);
    return pair;
  }

  bool fit(TokenPair& pair, const TaskFile& file, const TaskItem& item) const {
    const std::int64_t extra = std::ssize(pair.given) + std::ssize(pair.scored) - 1 - window_;
    if (extra >= std::ssize(pair.given))
      refuse("{}:{}: a choice is longer than the model's {}", file.name, item.line,
             counted(window_, "token"));
    if (extra > 0) pair.given.erase(pair.given.begin(), pair.given.begin() + extra);
    if (std::ssize(pair.given) + std::ssize(pair.scored) > kMostTaskTokens)
      refuse("{}:{}: with its shots, has more than the limit of {}", file.name, item.line,
             counted(kMostTaskTokens, "token"));
    return extra > 0;
  }

  const TaskRequest& request_;
  ModelText words_;
  bool encodes_;
  std::int64_t window_;
  std::map<std::string, std::vector<const TaskItem*>> shots_;  ///< by description
  std::set<std::string> used_;
};

/// Of choices that tie, the first counts.
TaskScores scores_of(std::span<const TaskItem* const> items, std::span<const double> sums) {
  if (!std::ranges::all_of(sums, [](double x) { return std::isfinite(x); }))
    fail("a choice's log-likelihood is NaN or infinite");
  TaskScores scores;
  for (const TaskItem* item : items) {
    std::vector<double> own(sums.begin(), sums.begin() + std::ssize(item->choices));
    sums = sums.subspan(own.size());
    const auto is_right = [&] {
      return std::ranges::max_element(own) - own.begin() == item->answer ? 1 : 0;
    };
    scores.log_likelihoods.push_back(own);
    scores.accuracy += is_right();
    for (std::size_t i = 0; i < own.size(); ++i)
      own[i] /= static_cast<double>(item->choices[i].length);
    scores.normalized_accuracy += is_right();
  }
  scores.accuracy /= static_cast<double>(items.size());
  scores.normalized_accuracy /= static_cast<double>(items.size());
  return scores;
}

}  // namespace

double TaskEvaluation::chance() const {
  double sum = 0;
  for (const TaskItem* item : items) sum += 1 / static_cast<double>(item->choices.size());
  return sum / static_cast<double>(items.size());
}

double TaskEvaluation::standard_error(double accuracy) const {
  return std::sqrt(ratio(accuracy * (1 - accuracy), static_cast<double>(items.size() - 1)));
}

TaskEvaluation evaluate_task(const SavedModel& saved, const TaskRequest& request,
                             const ModelRunner& runner) {
  if (!saved.file().domains().empty())
    refuse("{} routes by domain, and a task's items have none", saved.file().name());
  Questions questions(saved, request);
  TaskEvaluation found{saved, request};
  std::vector<TokenPair> pairs;
  for (const TaskItem& item : request.task.items) {
    if (questions.is_a_shot(item) || std::ssize(found.items) == request.most_items) continue;
    found.items.push_back(&item);
    found.shortened += questions.add(item, pairs) ? 1 : 0;
  }
  if (found.items.empty())
    refuse("{}: all of its items are shots; lower --shots, or name --shots-from",
           request.task.name);
  found.kept = found.full = scores_of(found.items, log_likelihoods(saved, runner, pairs));
  if (!request.rule) return found;

  ExpertMerits merits(saved.spec(), *request.rule);
  if (request.rule->selector != Selector::random) {
    const std::vector<TokenPair> shots = questions.solved_shots();
    found.examples = std::ssize(shots);
    for_each_pair(saved, runner, shots, [&](Transformer& model, const Batch& batch, std::size_t) {
      merits.observe(model, batch);
    });
  }
  found.subset = merits.best(runner.ranks, 0);
  found.kept = scores_of(found.items, log_likelihoods(saved.cut_to(found.subset), runner, pairs));
  return found;
}

}  // namespace switchyard
