#include "run/sweep_claim.h"

#include <fcntl.h>
#include <sys/file.h>

#include <ranges>

#include "core/error.h"
#include "core/files.h"
#include "core/hash.h"
#include "store/lock.h"
#include "topology/file.h"

namespace switchyard {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTermsFile = ".switchyard-sweep.toml";
constexpr const char* kPresenceFile = ".switchyard-sweep.lock";

void add_content(SweepTerms& terms, const Settings& s, const std::string& key,
                 const std::string& hash) {
  terms.contents[terms.axes.contains(key) ? key + ' ' + value_of(s, key) : key] = hash;
}

/// None for a file that is not a point of some sweep.
std::optional<SweepTerms> terms_of_result(const fs::path& file) {
  SweepTerms terms;
  const std::string name = file.stem().string();
  for (const auto part : std::views::split(name, ',')) {
    const std::string pair(part.begin(), part.end());
    const std::string key = released_name(pair.substr(0, pair.find('=')));
    if (pair.find('=') != std::string::npos &&
        (key.starts_with(kRouterSection) ||
         std::ranges::count(declared_settings(), key, &Setting::key) > 0))
      terms.axes.insert(key);
  }
  if (terms.axes.empty() && name != "run") return std::nullopt;
  try {
    const Result result(file);
    if (terms.axes.empty() && !result.required("command").starts_with("switchyard sweep"))
      return std::nullopt;
    terms.settings = settings_of(result);
    terms.given = given_keys(result);
    add_content(terms, terms.settings, "topology",
                fingerprint(to_toml(parse_topology(result.required("topology"), result.name()))));
    for (const auto& [key, input] : kInputNames) {
      if (const auto hash = result.text(input + "_xxh128"))
        add_content(terms, terms.settings, key, *hash);
    }
    return terms;
  } catch (const Error& error) {
    if (error.cause() != Cause::bad_input) throw;
    return std::nullopt;  // it has no figures that could be mistaken
  }
}

std::optional<std::string> contradiction(const SweepTerms& theirs, const SweepTerms& ours) {
  // What nobody gave may follow from a key that is varied.
  const auto is_fixed = [&](const std::string& key) {
    return !theirs.axes.contains(key) && !ours.axes.contains(key) &&
           (theirs.given.contains(key) || ours.given.contains(key));
  };
  if (auto reason = differing_setting(theirs.settings, ours.settings, is_fixed)) return reason;
  for (const auto& [input, hash] : ours.contents) {
    if (const auto other = theirs.contents.find(input);
        other != theirs.contents.end() && other->second != hash)
      return fmt::format("its {} had other contents", input);
  }
  // A file that only one of them names, unless a varied key decides whether it is read.
  for (const auto& [key, name] : kInputNames) {
    if (is_fixed(key) && theirs.given.contains(key) != ours.given.contains(key) &&
        theirs.contents.contains(key) != ours.contents.contains(key))
      return fmt::format("it has {} {}", theirs.contents.contains(key) ? "a" : "no", key);
  }
  return std::nullopt;
}

/// Keeps one entry for each set of axes.
void merge_terms(std::vector<SweepTerms>& all, SweepTerms more) {
  const auto same = std::ranges::find(all, more.axes, &SweepTerms::axes);
  if (same == all.end()) return all.push_back(std::move(more));
  same->contents.merge(more.contents);
}

std::string terms_text(const std::vector<SweepTerms>& all) {
  const auto list = [](const auto& words) {
    Node::List nodes;
    for (const std::string& word : words) nodes.items.push_back({word});
    return Node{nodes}.toml();
  };
  std::string text = "# What the unfinished sweeps of this folder have in common.\n";
  for (const SweepTerms& terms : all) {
    text += fmt::format(
        "[[sweep]]\naxes = {}\ngiven = {}\nsettings = {}\ninputs = {}\nhashes = {}\n",
        list(terms.axes), list(terms.given), Node{to_toml(terms.settings)}.toml(),
        list(std::views::keys(terms.contents)), list(std::views::values(terms.contents)));
  }
  return text;
}

/// None if the file is missing or unreadable; the results then say the same.
std::optional<std::vector<SweepTerms>> read_terms(const fs::path& file) try {
  const Node root = parse_toml(read_own_file(file, kTomlLimit), file.string());
  std::vector<SweepTerms> all;
  for (const Node& entry : root.require("sweep", "").list()) {
    SweepTerms& terms = all.emplace_back();
    for (const Node& key : entry.require("axes", "").list()) terms.axes.insert(key.text());
    for (const Node& key : entry.require("given", "").list()) terms.given.insert(key.text());
    terms.settings =
        UnresolvedConfig::parse(entry.require("settings", "").text(), file.string(), {}).settings();
    const auto& inputs = entry.require("inputs", "").list();
    const auto& hashes = entry.require("hashes", "").list();
    for (std::size_t i = 0; i < std::min(inputs.size(), hashes.size()); ++i)
      terms.contents[inputs[i].text()] = hashes[i].text();
  }
  return all;
} catch (const Error& error) {
  if (error.cause() != Cause::bad_input) throw;
  return std::nullopt;
}

/// Also removes a summary whose rows are of results that are gone or will be replaced. They would
/// pass for rows of other shards.
std::vector<SweepTerms> terms_of_results(const fs::path& folder, const SweepTerms& ours,
                                         const std::function<bool(const fs::path&)>& replaced) {
  std::vector<SweepTerms> all;
  bool outdated = false;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.extension() != ".h5" || !is_regular_file(file)) continue;
    auto theirs = terms_of_result(file);
    if (!theirs) continue;
    const auto reason = contradiction(*theirs, ours);
    if (!reason) {
      merge_terms(all, std::move(*theirs));
    } else if (replaced(file)) {
      outdated = true;
    } else {
      refuse(
          "{} is from another sweep: {}. Name another folder with -o, or move that sweep's results "
          "away; --force replaces only the points that are run again",
          file.string(), *reason);
    }
  }
  if (outdated || all.empty()) fs::remove(summary_in(folder));
  return all;
}

Descriptor open_presence(const fs::path& folder) {
  return Descriptor(open((folder / kPresenceFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
}

bool is_shared_with_others(const Descriptor& presence) {
  return flock(presence.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace

void SweepTerms::add_inputs(const Experiment& point) {
  add_content(*this, point.settings, "topology", fingerprint(to_toml(point.machine)));
  for (const auto& [key, input] : point.inputs)
    add_content(*this, point.settings, key, input.hash());
}

void SweepClaim::enter(const SweepTerms& terms,
                       const std::function<bool(const fs::path&)>& replaced) {
  const OutputLock turn(summary_in(folder_), OutputLock::IfTaken::wait);
  const fs::path file = folder_ / kTermsFile;
  presence_ = open_presence(folder_);
  try {
    const bool others = is_shared_with_others(presence_);
    auto all = read_terms(file);
    std::optional<std::string> reason;
    for (std::size_t i = 0; all && i < all->size() && !reason; ++i)
      reason = contradiction((*all)[i], terms);
    if (reason && others) {
      refuse("{} is being filled by another sweep: {}. Name another folder with -o",
             folder_.string(), *reason);
    }
    if (reason) all.reset();  // its results may have been removed, or be about to be replaced
    const std::string before = all ? terms_text(*all) : "";
    if (!all) all = terms_of_results(folder_, terms, replaced);
    merge_terms(*all, terms);
    if (const std::string text = terms_text(*all); text != before) write_text(file, text, true);
    flock(presence_.get(), LOCK_SH);
  } catch (const Error&) {
    leave();
    throw;
  }
}

bool SweepClaim::leave() {
  if (!presence_.is_open() && exists(folder_ / kPresenceFile)) presence_ = open_presence(folder_);
  const bool last = !is_shared_with_others(presence_);
  presence_ = Descriptor();
  if (std::error_code ignored; last) fs::remove(folder_ / kPresenceFile, ignored);
  return last;
}

void SweepClaim::forget_terms() const { fs::remove(folder_ / kTermsFile); }

}  // namespace switchyard
