// Clears the bins, then out[index[i]] += values[i] with global atomics.
// Tensors: values (fp32), index (int32), out. Settings: size, threads, bins.
#include "plan.cuh"

namespace tracegen {

__global__ void clear_bins(float* out, int bins) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < bins) out[i] = 0.0f;
}

__global__ void scatter_add(const float* __restrict__ values, const int* __restrict__ index, float* out, int size) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < size) atomicAdd(out + index[i], values[i]);
}

std::unique_ptr<Plan> make_plan(const Request& request) {
  const float* values = request.tensor<float>(0);
  const int* index = request.tensor<int>(1);
  float* out = request.tensor<float>(2);
  const int size = request.setting(0), threads = request.setting(1), bins = request.setting(2);
  return plan_of([=](cudaStream_t stream) {
    clear_bins<<<blocks_for(bins, threads), threads, 0, stream>>>(out, bins);
    scatter_add<<<blocks_for(size, threads), threads, 0, stream>>>(values, index, out, size);
  });
}

}  // namespace tracegen
