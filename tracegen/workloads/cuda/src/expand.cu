// Writes a broadcast in full. Tensors: in, out.
// Settings: threads, bytes per element, rank, then each axis of out as its size and the stride of in.
#include "plan.cuh"

namespace tracegen {

constexpr int kMaxRank = 8;

struct Axes {
  int rank;
  unsigned size[kMaxRank], stride[kMaxRank];
};

template <class T>
__global__ void expand(const T* __restrict__ in, T* out, Axes axes, unsigned count) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  unsigned rest = i, from = 0;
#pragma unroll
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    if (axis < axes.rank) {
      from += rest % axes.size[axis] * axes.stride[axis];
      rest /= axes.size[axis];
    }
  }
  out[i] = in[from];
}

template <class T>
std::unique_ptr<Plan> plan_for(const Request& request, Axes axes, unsigned count) {
  const T* in = request.tensor<T>(0);
  T* out = request.tensor<T>(1);
  const int threads = request.setting(0);
  return plan_of([=](cudaStream_t stream) {
    expand<<<blocks_for(count, threads), threads, 0, stream>>>(in, out, axes, count);
  });
}

std::unique_ptr<Plan> make_plan(const Request& request) {
  Axes axes{request.setting(2)};
  require(axes.rank <= kMaxRank, "the output has more than 8 axes");
  int64_t count = 1;
  for (int axis = 0; axis < axes.rank; ++axis) {
    axes.size[axis] = request.setting(3 + 2 * axis);
    axes.stride[axis] = request.setting(4 + 2 * axis);
    count *= axes.size[axis];
    require(count > 0 && count <= INT32_MAX, "the output does not have 1 to 2^31 - 1 elements");
  }
  switch (request.setting(1)) {
    case 1: return plan_for<uint8_t>(request, axes, count);
    case 2: return plan_for<uint16_t>(request, axes, count);
    case 4: return plan_for<uint32_t>(request, axes, count);
    case 8: return plan_for<uint64_t>(request, axes, count);
  }
  throw std::invalid_argument("elements must have 1, 2, 4 or 8 bytes");
}

}  // namespace tracegen
