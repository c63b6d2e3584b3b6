// Hopper GEMMs: TMA loads, wgmma with fp32 accumulators, fp16 results.
#pragma once

#include "cute/tensor.hpp"
#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/device/gemm_universal_adapter.h"
#include "cutlass/gemm/kernel/gemm_universal.hpp"
#include "cutlass/util/packed_stride.hpp"
#include "gemm_problem.cuh"

namespace tracegen {

template <int M, int N, int K>
using Extent = cute::Shape<cute::Int<M>, cute::Int<N>, cute::Int<K>>;

// What a library's configuration inherits. It adds Tile, Schedule and EpilogueSchedule.
struct HopperDefaults {
  using Element = Half;
  using OpClass = cutlass::arch::OpClassTensorOp;
  using Problem = cute::Shape<int, int, int, int>;
  using Cluster = Extent<2, 1, 1>;
  using Rows = cutlass::layout::RowMajor;
  using Columns = cutlass::layout::ColumnMajor;  // B [n, k] by rows is B^T [k, n] by columns
  static constexpr int kBytesAlignedA = 16;
};

template <class Config>
struct HopperGemm {
  using Element = typename Config::Element;
  using Rows = typename Config::Rows;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, typename Config::Tile, typename Config::Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float,
      Half, Rows, 8,
      Half, Rows, 8,
      typename Config::EpilogueSchedule>::CollectiveOp;

  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, typename Config::OpClass,
      Element, Rows, Config::kBytesAlignedA / sizeof(Element),
      Element, typename Config::Columns, 16 / sizeof(Element),
      float, typename Config::Tile, typename Config::Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(typename Epilogue::SharedStorage))>,
      typename Config::Schedule>::CollectiveOp;

  using Kernel = cutlass::gemm::kernel::GemmUniversal<typename Config::Problem, Mainloop, Epilogue>;
  using Operator = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
};

template <class Stride>
Stride packed(int rows, int columns) {
  return cutlass::make_cute_packed_stride(Stride{}, cute::make_shape(rows, columns, 1));
}

// Everything about one product but its operand A, which differs between dense and sparse.
template <class Gemm>
typename Gemm::Operator::Arguments arguments_without_a(const GemmProblem& p, const Request& request) {
  using Kernel = typename Gemm::Kernel;
  typename Gemm::Operator::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGemm;
  arguments.problem_shape = cute::make_shape(p.m, p.n, p.k, 1);
  arguments.mainloop.ptr_B = request.tensor<typename Gemm::Element>(1);
  arguments.mainloop.dB = packed<typename Kernel::StrideB>(p.n, p.k);
  arguments.epilogue.thread.alpha = 1.0f;
  arguments.epilogue.thread.beta = p.beta;
  arguments.epilogue.ptr_C = request.tensor<Half>(2);
  arguments.epilogue.dC = packed<typename Kernel::StrideC>(p.m, p.n);
  arguments.epilogue.ptr_D = request.tensor<Half>(3);
  arguments.epilogue.dD = packed<typename Kernel::StrideD>(p.m, p.n);
  arguments.hw_info = hardware(request);

  using Order = decltype(arguments.scheduler.raster_order);
  arguments.scheduler.raster_order = p.raster == Raster::AlongM   ? Order::AlongM
                                     : p.raster == Raster::AlongN ? Order::AlongN
                                                                  : Order::Heuristic;
  arguments.scheduler.max_swizzle_size = p.swizzle;
  return arguments;
}

// The schedule must be persistent, cooperative or ping-pong: the others ignore raster order and swizzle.
template <class Config>
std::unique_ptr<Plan> dense_plan(const Request& request) {
  using Gemm = HopperGemm<Config>;
  const GemmProblem p(request);
  auto arguments = arguments_without_a<Gemm>(p, request);
  arguments.mainloop.ptr_A = request.tensor<typename Gemm::Element>(0);
  arguments.mainloop.dA = packed<typename Gemm::Kernel::StrideA>(p.m, p.k);
  return cutlass_plan<typename Gemm::Operator>(arguments, request);
}

}  // namespace tracegen
