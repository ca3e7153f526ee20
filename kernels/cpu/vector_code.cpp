#include "kernels/cpu/vector_code.h"

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>

#include "kernels/cpu/vector_targets.h"
#include "kernels/update.h"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_code.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace switchyard::kernels::cpu::HWY_NAMESPACE {  // NOLINT(*-nested-namespaces)

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Tag>;
constexpr std::int64_t kLanes = hn::MaxLanes(Tag());

/// a·b + c with one rounding, also where the instruction set has no such instruction.
HWY_INLINE Vector fused(Vector a, Vector b, Vector c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  float lanes[3][kLanes];
  hn::StoreU(a, Tag(), lanes[0]);
  hn::StoreU(b, Tag(), lanes[1]);
  hn::StoreU(c, Tag(), lanes[2]);
  for (int i = 0; i < kLanes; ++i) lanes[2][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  return hn::LoadU(Tag(), lanes[2]);
#endif
}

#include "kernels/cpu/vector_gemm.inc"
#include "kernels/cpu/vector_rows.inc"
#include "kernels/cpu/vector_training.inc"

const VectorCode* table() {
  static const VectorCode code{HWY_TARGET == HWY_AVX3 ? "AVX512" : hwy::TargetName(HWY_TARGET),
                               gemm,
                               thin_gemm,
                               finish_streams,
                               copy_block,
                               to_ribbons,
                               copy_rows,
                               transpose,
                               stream_rows,
                               to_pairs,
                               widen,
                               narrow,
                               add,
                               scale,
                               dot,
                               rms_norm,
                               rms_norm_backward,
                               element_scores,
                               softmax,
                               best,
                               activate,
                               activate_backward,
                               rotate,
                               softmax_columns,
                               softmax_row,
                               softmax_columns_backward,
                               adamw,
                               adafactor};
  return &code;
}

}  // namespace switchyard::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace switchyard::kernels::cpu {

HWY_EXPORT(table);

std::vector<const VectorCode*> supported_vector_code() {
  static const auto supported = [] {
    std::vector<const VectorCode*> tables;
    for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::GetChosenTarget().Update(target);
      tables.push_back(HWY_DYNAMIC_DISPATCH(table)());
    }
    hwy::GetChosenTarget().DeInit();
    return tables;
  }();
  return supported;
}

}  // namespace switchyard::kernels::cpu
#endif
