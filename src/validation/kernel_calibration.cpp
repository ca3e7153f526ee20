#include "validation/kernel_calibration.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/interrupt.h"
#include "cost/spec.h"
#include "validation/least_squares.h"

namespace switchyard {
namespace {

const Work& work_in(const FittedPoint* point) { return std::get<Work>(point->measured->model); }

/// With `plain`, a roofline's work: no tiles, no passes, and nothing exposed.
double seconds_of(const KernelFit& fit, const FittedPoint* point, bool plain) {
  const Work& work = work_in(point);
  const Peaks peaks = point->measured->machine->topology.device.peaks(work.arithmetic);
  return fit.seconds(
      plain ? Work{.flops = work.least_flops, .streamed_bytes = work.least_bytes} : work, peaks);
}

double error_of(const KernelFit& fit, const FittedPoint* point, bool plain = false) {
  return seconds_of(fit, point, plain) / point->measured->row.seconds - 1;
}

std::vector<double> fit_to(const FittedPoints& points, const KernelFit& fit,
                           std::span<const Constant> constants, bool plain) {
  check_interrupt();
  std::vector<double> measured;
  for (const FittedPoint* point : points) measured.push_back(point->measured->row.seconds);
  return fit_constants(constants, measured,
                       [&](std::size_t i) { return seconds_of(fit, points[i], plain); });
}

KernelFit fitted_kernel(KernelKey key, const FittedPoints& points,
                        std::vector<FittedConstant>* found = nullptr) {
  KernelFit fit = KernelFit::first_guess(key.first, key.second);
  const std::vector<Constant> constants = fit.constants(key.first, key.second);
  const std::vector<double> errors = fit_to(points, fit, constants, false);
  if (found != nullptr)
    std::ranges::copy(described(constants, errors, kernel_name(key) + '.'),
                      std::back_inserter(*found));
  for (const FittedPoint* point : points)
    fit.longest = std::max(fit.longest, four_digits(Seconds(point->measured->row.seconds)).count());
  return fit;
}

KernelFit fitted_roofline(const FittedPoints& points) {
  KernelFit fit{.floor = 1e-5, .compute_efficiency = 0.6, .memory_efficiency = 0.8};
  // A GEMM's first three constants are these.
  const std::vector<Constant> constants = fit.constants(Kernel::gemm, Precision::bf16);
  fit_to(points, fit, std::span(constants).first(3), true);
  return fit;
}

/// Predicts `unseen` from `seen`.
void predict_unseen(KernelKey key, const FittedPoints& seen, const FittedPoints& unseen) {
  const KernelFit fit = fitted_kernel(key, seen);
  const KernelFit baseline = fitted_roofline(seen);
  for (FittedPoint* point : unseen) {
    point->left_out_error = error_of(fit, point);
    point->floor_roofline_error = error_of(baseline, point, true);
  }
}

void hold_against(double spread, const FittedPoints& unseen) {
  for (FittedPoint* point : unseen)
    point->in_range = std::abs(std::log1p(point->left_out_error)) <= spread;
}

}  // namespace

KernelFits calibrate_kernels(ConstantsReport& report, bool across_machines) {
  const CostRule usual;
  const KernelFit sheet{.compute_efficiency = usual.compute_efficiency,
                        .memory_efficiency = usual.memory_efficiency};
  std::map<KernelKey, FittedPoints> seen, held_out;
  for (FittedPoint& point : report.points) {
    const Work& work = work_in(&point);
    (point.held_out ? held_out : seen)[{work.kernel, work.precision}].push_back(&point);
    point.roofline_error = error_of(sheet, &point, true);
  }

  KernelFits fits;
  std::vector<KernelKey> untested;
  for (const auto& [key, points] : seen) {
    KernelFit& fit = fits[key] = fitted_kernel(key, points, &report.constants);
    for (FittedPoint* point : points) point->fitted_error = error_of(fit, point);
    const std::vector<FittedPoints> folds = folds_of(points, across_machines);
    for (const FittedPoints& fold : folds) predict_unseen(key, without(points, fold), fold);
    for (const FittedPoints& fold : folds)
      hold_against(left_out_spread(without(points, fold)), fold);
    fit.spread = left_out_spread(points);
    if (folds.empty()) untested.push_back(key);
    if (!held_out.contains(key)) continue;
    predict_unseen(key, points, held_out.at(key));
    hold_against(fit.spread, held_out.at(key));
  }
  for (const KernelKey& key : untested) {
    double& spread = fits.at(key).spread;
    for (const auto& [other, fit] : fits) {
      if (other.first == key.first) spread = std::max(spread, fit.spread);
    }
    report.notes.push_back(
        fmt::format("{} was measured on one {} only, so nothing tests it, and its range is assumed",
                    kernel_name(key), across_machines ? "machine" : "shape"));
  }
  return fits;
}

}  // namespace switchyard
