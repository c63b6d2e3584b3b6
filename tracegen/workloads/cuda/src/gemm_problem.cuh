// D = A B^T + beta C, with A [m, k], B [n, k], and C and D [m, n], all contiguous.
// Tensors: A, B, C, D. Settings: m, n, k, raster, swizzle, beta, count.
#pragma once

#include "cutlass/numeric_types.h"
#include "cutlass_plan.cuh"

namespace tracegen {

using Half = cutlass::half_t;

enum class Raster { Heuristic, AlongM, AlongN };

struct GemmProblem {
  int m, n, k;
  Raster raster;
  int swizzle;
  float beta;
  int count;  // of products, which lie one after another; only the grouped GEMM has several

  explicit GemmProblem(const Request& r)
      : m(r.setting(0)), n(r.setting(1)), k(r.setting(2)), raster(Raster(r.setting(3))),
        swizzle(r.setting(4)), beta(r.setting(5)), count(r.setting(6)) {}
};

}  // namespace tracegen
