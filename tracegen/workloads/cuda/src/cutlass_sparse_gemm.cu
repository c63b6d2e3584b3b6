// An fp16 GEMM whose A has two zeros in every four values along k. A is compressed once, when the plan is made.
#include "gemm_hopper.cuh"
// These two rely on the headers above.
#include "cutlass/transform/device/transform_universal_adapter.hpp"
#include "cutlass/transform/kernel/sparse_gemm_compressor.hpp"

namespace tracegen {

struct Sparse : HopperDefaults {
  using OpClass = cutlass::arch::OpClassSparseTensorOp;
  using Tile = Extent<128, 128, 128>;
  using Cluster = Extent<1, 2, 1>;
  using Schedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
  using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecializedCooperative;
  static constexpr int kBytesAlignedA = 32;  // 16 once compressed
};

using Gemm = HopperGemm<Sparse>;
using Format = Gemm::Mainloop::SparseConfig;
using Sizes = cutlass::transform::kernel::StructuredSparseCompressorUtility<Sparse::Problem, Half, Sparse::Rows, Format>;
using Compressor = cutlass::transform::device::TransformUniversalAdapter<
    cutlass::transform::kernel::StructuredSparseCompressor<Sparse::Problem, Half, Sparse::Rows, Format,
                                                           cutlass::arch::Sm90>>;

std::unique_ptr<Plan> make_plan(const Request& request) {
  const GemmProblem p(request);
  auto arguments = arguments_without_a<Gemm>(p, request);
  const auto shape = arguments.problem_shape;
  const auto stride = packed<Sizes::StrideA>(p.m, p.k);
  const Sizes sizes(shape, stride);
  auto* values = request.scratch<Half>(size_t(sizes.get_tensorA_m_physical()) * sizes.get_tensorA_k_physical());
  auto* metadata = request.scratch<Gemm::Mainloop::ElementE>(sizes.get_tensor_E_bytes());

  const Compressor::Arguments compression{shape, {request.tensor<Half>(0), stride, values, metadata}, {hardware(request)}};
  cutlass_plan<Compressor>(compression, request)->launch(request.stream);

  arguments.mainloop.ptr_A = values;
  arguments.mainloop.layout_a = Format::fill_layoutA(shape);
  arguments.mainloop.ptr_E = metadata;
  arguments.mainloop.layout_e = Format::fill_layoutE(shape);
  return cutlass_plan<Gemm::Operator>(arguments, request);
}

}  // namespace tracegen
