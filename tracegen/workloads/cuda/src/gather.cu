// out[i] = values[index[i]]. Tensors: values (fp32), index (int32), out. Settings: size, threads.
#include "plan.cuh"

namespace tracegen {

__global__ void gather(const float* __restrict__ values, const int* __restrict__ index, float* out, int size) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < size) out[i] = values[index[i]];
}

std::unique_ptr<Plan> make_plan(const Request& request) {
  const float* values = request.tensor<float>(0);
  const int* index = request.tensor<int>(1);
  float* out = request.tensor<float>(2);
  const int size = request.setting(0), threads = request.setting(1);
  return plan_of([=](cudaStream_t stream) {
    gather<<<blocks_for(size, threads), threads, 0, stream>>>(values, index, out, size);
  });
}

}  // namespace tracegen
