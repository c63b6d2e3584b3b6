// out = a + b in fp32, one element per thread. Tensors: a, b, out. Settings: size, threads.
#include "plan.cuh"

namespace tracegen {

__global__ void vector_add(const float* __restrict__ a, const float* __restrict__ b, float* out, int size) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < size) out[i] = a[i] + b[i];
}

std::unique_ptr<Plan> make_plan(const Request& request) {
  const float *a = request.tensor<float>(0), *b = request.tensor<float>(1);
  float* out = request.tensor<float>(2);
  const int size = request.setting(0), threads = request.setting(1);
  return plan_of([=](cudaStream_t stream) {
    vector_add<<<blocks_for(size, threads), threads, 0, stream>>>(a, b, out, size);
  });
}

}  // namespace tracegen
