// An fp16 GEMM in ping-pong: one warp group loads, and two take turns, so that one tile's epilogue
// overlaps the next tile's math.
#include "gemm_hopper.cuh"

namespace tracegen {

struct Pingpong : HopperDefaults {
  using Tile = Extent<64, 256, 64>;
  using Schedule = cutlass::gemm::KernelTmaWarpSpecializedPingpong;
  using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecialized;
};

std::unique_ptr<Plan> make_plan(const Request& request) { return dense_plan<Pingpong>(request); }

}  // namespace tracegen
