// The GEMM for GPUs without wgmma: cp.async loads and mma.sync, within 48 KiB of shared memory.
#pragma once

#include <algorithm>

#include "cutlass/gemm/device/gemm.h"
#include "gemm_problem.cuh"

namespace tracegen {

using cutlass::gemm::GemmCoord;

// CUTLASS fixes these kernels' tile order at compile time. This one is chosen at run time, through the one
// integer that the kernel hands to `get_tile_offset`: twice the swizzle's logarithm, plus 1 for along N.
struct TileOrder : cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<> {
  CUTLASS_DEVICE static GemmCoord get_tile_offset(int code) {
    const int log_swizzle = code >> 1;
    const int along = blockIdx.x >> log_swizzle;
    const int across = (blockIdx.y << log_swizzle) + (blockIdx.x & ((1 << log_swizzle) - 1));
    return code & 1 ? GemmCoord(across, along, 0) : GemmCoord(along, across, 0);
  }
};

constexpr int kTile = 128;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using AmpereKernel = cutlass::gemm::device::Gemm<
    Half, Rows, Half, Columns, Half, Rows, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
    cutlass::gemm::GemmShape<kTile, kTile, 32>, cutlass::gemm::GemmShape<64, 64, 32>,
    cutlass::gemm::GemmShape<16, 8, 16>, cutlass::epilogue::thread::LinearCombination<Half, 8, float, float>,
    TileOrder, 3>::GemmKernel;

inline std::unique_ptr<Plan> ampere_plan(const Request& request) {
  constexpr int shared_bytes = sizeof(AmpereKernel::SharedStorage);
  static_assert(shared_bytes <= 48 << 10);
  const GemmProblem p(request);
  const cutlass::TensorRef<Half, Rows> a(request.tensor<Half>(0), Rows(p.k));
  const cutlass::TensorRef<Half, Columns> b(request.tensor<Half>(1), Columns(p.k));
  const cutlass::TensorRef<Half, Rows> c(request.tensor<Half>(2), Rows(p.n)), d(request.tensor<Half>(3), Rows(p.n));
  const GemmCoord size(p.m, p.n, p.k), tiles(blocks_for(p.m, kTile), blocks_for(p.n, kTile), 1);
  check(AmpereKernel::can_implement(size, a, b, c, d), "cannot run this problem");

  // The heuristic and the limit on the swizzle are those of the Hopper scheduler.
  const bool along_n = p.raster == Raster::Heuristic ? tiles.n() <= tiles.m() : p.raster == Raster::AlongN;
  const int fewest = std::min(tiles.m(), tiles.n());
  const int log_swizzle = p.swizzle >= 8 && fewest >= 6 ? 3 : p.swizzle >= 4 && fewest >= 3 ? 2
                                                            : p.swizzle >= 2 && fewest >= 2 ? 1 : 0;
  const int along = along_n ? tiles.n() : tiles.m(), across = along_n ? tiles.m() : tiles.n();
  const dim3 grid(along << log_swizzle, blocks_for(across, 1 << log_swizzle));

  AmpereKernel::Params params(size, tiles, a, b, c, d, {1.0f, p.beta});
  params.swizzle_log_tile = 2 * log_swizzle + along_n;
  return plan_of([=](cudaStream_t stream) {
    cutlass::Kernel<AmpereKernel><<<grid, AmpereKernel::kThreadCount, shared_bytes, stream>>>(params);
  });
}

}  // namespace tracegen
