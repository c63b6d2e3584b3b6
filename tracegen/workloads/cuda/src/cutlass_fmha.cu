// Attention's forward pass in fp16, from CUTLASS's Hopper collectives.
// Tensors: Q, K, V, O, all contiguous [batch, heads, length, depth]. Settings: those four sizes, then causal.
#include "cute/tensor.hpp"
#include "cutlass_plan.cuh"
// These rely on the headers above.
#include "collective/fmha_fusion.hpp"
#include "device/device_universal.hpp"
#include "kernel/fmha_kernel_builder.hpp"

namespace tracegen {

using Half = cutlass::half_t;
using Stride = cute::tuple<int, cute::_1, cute::tuple<int, int>>;  // position, feature, (batch, head)

template <int Depth, class Mask>
std::unique_ptr<Plan> attention_plan(const Request& request) {
  using Tile = cute::Shape<cute::_128, cute::Int<Depth>, cute::Int<Depth>>;  // queries, keys, features
  using Operator = cutlass::device::Universal<typename cutlass::fmha::kernel::FmhaBuilder<
      Half, float, float, Tile, Stride, Stride, Stride, Mask,
      cutlass::gemm::KernelTmaWarpSpecializedCooperative>::Kernel>;

  const int batch = request.setting(0), heads = request.setting(1), length = request.setting(2);
  require(int64_t(batch) * heads * length * Depth <= INT32_MAX, "attention takes under 2^31 elements per tensor");
  const Stride stride = cute::make_stride(Depth, cute::_1{}, cute::make_stride(heads * length * Depth, length * Depth));
  float* log_sums = request.scratch<float>(size_t(batch) * heads * length);
  const typename Operator::Arguments arguments{
      {batch, heads, length, length, Depth},
      {request.tensor<Half>(0), stride, request.tensor<Half>(1), stride, request.tensor<Half>(2), stride},
      {request.tensor<Half>(3), stride, log_sums, cute::make_stride(cute::_1{}, cute::make_stride(heads * length, length))},
      hardware(request)};
  return cutlass_plan<Operator>(arguments, request);
}

std::unique_ptr<Plan> make_plan(const Request& request) {
  using Causal = cutlass::fmha::collective::CausalFusion;
  using Full = cutlass::fmha::collective::DefaultFusion;
  const int depth = request.setting(3);
  const bool causal = request.setting(4);
  require(request.setting(2) % 128 == 0, "the length must be a multiple of 128");
  require(depth == 64 || depth == 128, "the depth must be 64 or 128");
  if (depth == 64) return causal ? attention_plan<64, Causal>(request) : attention_plan<64, Full>(request);
  return causal ? attention_plan<128, Causal>(request) : attention_plan<128, Full>(request);
}

}  // namespace tracegen
