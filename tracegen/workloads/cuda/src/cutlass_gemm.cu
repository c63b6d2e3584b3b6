// An fp16 GEMM. On Hopper, two warp groups cooperate on each tile.
#if TRACEGEN_SM == 90
#include "gemm_hopper.cuh"

namespace tracegen {

struct Cooperative : HopperDefaults {
  using Tile = Extent<128, 128, 64>;
  using Schedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
  using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecializedCooperative;
};

std::unique_ptr<Plan> make_plan(const Request& request) { return dense_plan<Cooperative>(request); }

}  // namespace tracegen
#else
#include "gemm_ampere.cuh"

std::unique_ptr<tracegen::Plan> tracegen::make_plan(const Request& request) { return ampere_plan(request); }
#endif
