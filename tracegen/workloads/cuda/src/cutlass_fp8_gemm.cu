// A GEMM of e4m3 operands. Partial sums move to fp32 as it goes, which "fast accumulation" would skip.
#include "gemm_hopper.cuh"

namespace tracegen {

struct Fp8 : HopperDefaults {
  using Element = cutlass::float_e4m3_t;
  using Tile = Extent<128, 128, 128>;
  using Schedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
  using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecializedCooperative;
};

std::unique_ptr<Plan> make_plan(const Request& request) { return dense_plan<Fp8>(request); }

}  // namespace tracegen
