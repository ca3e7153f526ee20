// Admitting and ordering choices, as two stable sorts. A lane takes an item.

#include <algorithm>
#include <numeric>

#ifdef __CUDACC__
#include <cub/device/device_radix_sort.cuh>
#endif

#include "kernels/cuda/backend.h"
#include "kernels/cuda/launch.h"

namespace switchyard::kernels::cuda {
namespace {

using std::int32_t;
using std::int64_t;

struct Pairs {
  std::uint32_t* key;
  int32_t* value;
};

/// Stable. No key is above `most`.
void sort_pairs(const Call& call, Pairs in, Pairs out, int64_t count, int64_t most,
                Tensor& scratch) {
#ifdef __CUDACC__
  int bits = 1;
  while (most >> bits != 0) ++bits;
  std::size_t bytes = 0;
  const auto sort = [&](void* memory) {
    check(cub::DeviceRadixSort::SortPairs(memory, bytes, in.key, out.key, in.value, out.value,
                                          static_cast<int>(count), 0, bits, call.stream()),
          "sorting");
  };
  sort(nullptr);  // which only says how much memory it needs
  sort(scratch.reserve(static_cast<int64_t>(bytes)));
#else
  scratch.reserve(count * 2 * static_cast<int64_t>(sizeof(int32_t)));  // about what CUB takes
  launch(call, 1, [=](Warp /*warp*/, int64_t /*task*/) {
    // CUB would pass over a key's bits above those of `most`.
    if (std::any_of(in.key, in.key + count, [&](int64_t key) { return key > most; })) std::abort();
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return in.key[a] < in.key[b]; });
    for (int64_t i = 0; i < count; ++i) {
      out.key[i] = in.key[order[i]];
      out.value[i] = in.value[order[i]];
    }
  });
#endif
}

/// The staged choices.
struct OnGpu {
  const int32_t* expert;
  const float* score;
  const int32_t* target;
  int64_t count, experts;
};

/// Sets `kept` of each choice to whether it is among the first `slots` of its device and expert.
void admit_choices(const Call& call, const Choices& rule, OnGpu in, Pairs unsorted, Pairs sorted,
                   int32_t* kept, Tensor& scratch) {
  const int64_t tokens = rule.tokens, width = rule.width, slots = rule.slots;
  const bool by_choice = rule.by_choice;
  const int64_t none = in.count / (tokens * width) * in.experts;
  launch_each(call, in.count, [=] SWITCHYARD_KERNEL(int64_t place) {
    const int64_t device = place / (tokens * width);
    const int64_t own = place % (tokens * width);
    const int64_t i = by_choice ? place - own + own % tokens * width + own / tokens : place;
    unsorted.key[place] =
        static_cast<std::uint32_t>(in.expert[i] < 0 ? none : device * in.experts + in.expert[i]);
    unsorted.value[place] = static_cast<int32_t>(i);
  });
  sort_pairs(call, unsorted, sorted, in.count, none, scratch);
  launch_each(call, in.count, [=] SWITCHYARD_KERNEL(int64_t place) {
    kept[sorted.value[place]] = place < slots || sorted.key[place - slots] != sorted.key[place];
  });
}

/// Weighs each token's choices as `weigh` does, and gives each its key. `kept` may be null.
void weigh_choices(const Call& call, const Choices& rule, OnGpu in, const int32_t* kept, Pairs out,
                   float* weight) {
  const int64_t tokens = rule.tokens, width = rule.width, chunks = rule.chunks,
                targets = rule.targets;
  const ScoreTotal over = rule.total;
  const float scale = rule.scale;
  launch_each(call, in.count / width, [=] SWITCHYARD_KERNEL(int64_t token) {
    const auto is_kept = [&](int64_t i) {
      return in.expert[i] >= 0 && (kept == nullptr || kept[i] != 0);
    };
    float total = 0;
    for (int64_t i = token * width; i < (token + 1) * width; ++i) {
      if (over == ScoreTotal::asked ? in.expert[i] >= 0 : over == ScoreTotal::kept && is_kept(i))
        total += in.score[i];
    }
    const int64_t own = token % tokens, shorter = tokens / chunks, longer = tokens % chunks;
    const int64_t chunk =
        own < longer * (shorter + 1) ? own / (shorter + 1) : (own - longer) / shorter;
    for (int64_t i = token * width; i < (token + 1) * width; ++i) {
      weight[i] = is_kept(i) ? in.score[i] / (total > 0 ? total : 1) * scale : 0;
      out.key[i] = static_cast<std::uint32_t>(is_kept(i) ? chunk * targets + in.target[in.expert[i]]
                                                         : chunks * targets);
      out.value[i] = static_cast<int32_t>(i);
    }
  });
}

}  // namespace

void CudaBackend::sort_choices(const Choices& choices, SortedChoices out, Span<int32_t> starts) {
  Call call(stream_);
  const auto count = static_cast<int64_t>(choices.expert.size());
  const OnGpu in{call.stage(choices.expert), call.stage(choices.score), call.stage(choices.target),
                 count, static_cast<int64_t>(choices.target.size())};
  const Matrix lists = scratch_[0].shape(4, round_up(count, 64), Dtype::fp32);
  const Pairs unsorted{reinterpret_cast<std::uint32_t*>(lists.row(0)),
                       reinterpret_cast<int32_t*>(lists.row(1))};
  const Pairs sorted{reinterpret_cast<std::uint32_t*>(lists.row(2)), out.order.data()};
  int32_t* const kept = choices.slots > 0 ? reinterpret_cast<int32_t*>(lists.row(3)) : nullptr;
  if (kept != nullptr) admit_choices(call, choices, in, unsorted, sorted, kept, scratch_[1]);
  weigh_choices(call, choices, in, kept, unsorted, out.weight.data());
  sort_pairs(call, unsorted, sorted, count, choices.chunks * choices.targets, scratch_[1]);

  int32_t* const first = call.result(starts);
  launch_each(call, static_cast<int64_t>(starts.size()), [=] SWITCHYARD_KERNEL(int64_t key) {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
      if (const int64_t middle = (low + high) / 2; sorted.key[middle] < key) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    first[key] = static_cast<int32_t>(low);
  });
  call.fetch();
}

void CudaBackend::fill_runs(Span<const IndexRun> runs) {
  constexpr int64_t kPart = 1024;
  Call call(stream_);
  launch_over(
      call, std::vector(runs.begin(), runs.end()),
      [](const IndexRun& run) { return divide_up(run.count, kPart); },
      [] SWITCHYARD_KERNEL(Warp warp, const IndexRun& run, int64_t part) {
        const int64_t done = part * kPart;
        warp.for_each(run.count - done < kPart ? run.count - done : kPart, [&](int64_t i) {
          run.out[done + i] = static_cast<int32_t>(run.value + (done + i) * run.step);
        });
      });
}

void CudaBackend::map_choices(SortedChoices sorted, int64_t width, const RowsOfChoices& out) {
  const int32_t* const order = sorted.order.data();
  const float* const weight = sorted.weight.data();
  const int32_t* const rows = out.row.data();
  const auto kept = static_cast<int64_t>(out.row.size());
  int32_t* const token_of_row = out.token_of_row.data();
  float* const weight_of_row = out.weight_of_row.data();
  int32_t* const row_of_choice = out.row_of_choice.data();
  launch_each(Call(stream_), static_cast<int64_t>(sorted.order.size()),
              [=] SWITCHYARD_KERNEL(int64_t place) {
                const int32_t choice = order[place];
                row_of_choice[choice] = place < kept ? rows[place] : -1;
                if (place >= kept) return;
                token_of_row[rows[place]] = static_cast<int32_t>(choice / width);
                weight_of_row[rows[place]] = weight[choice];
              });
}

}  // namespace switchyard::kernels::cuda
