// An fp32 sum in two launches: a sum per block, then one block over those.
// Tensors: values, out. Settings: size, threads, items per thread.
#include "plan.cuh"

namespace tracegen {

__device__ float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(0xffffffff, value, distance);
  return value;
}

__global__ void block_sums(const float* __restrict__ values, float* sums, int size, int items) {
  __shared__ float of_warp[32];
  float sum = 0.0f;
  int64_t i = int64_t(blockIdx.x) * blockDim.x * items + threadIdx.x;
  for (int item = 0; item < items && i < size; ++item, i += blockDim.x) sum += values[i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < 32) {
    sum = warp_sum(threadIdx.x < blockDim.x / 32 ? of_warp[threadIdx.x] : 0.0f);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
  }
}

std::unique_ptr<Plan> make_plan(const Request& request) {
  const float* values = request.tensor<float>(0);
  float* out = request.tensor<float>(1);
  const int size = request.setting(0), threads = request.setting(1), items = request.setting(2);
  require(threads % 32 == 0, "threads must be a multiple of 32");
  const int blocks = blocks_for(size, int64_t(threads) * items);
  float* partial = request.scratch<float>(blocks);
  return plan_of([=](cudaStream_t stream) {
    block_sums<<<blocks, threads, 0, stream>>>(values, partial, size, items);
    block_sums<<<1, 1024, 0, stream>>>(partial, out, blocks, blocks_for(blocks, 1024));
  });
}

}  // namespace tracegen
