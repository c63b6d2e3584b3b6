// D = A B^T for square matrices, with wgmma written by hand and no TMA. Each warp group makes 64 x 128 of D.
// Tensors: A and B (fp16), D (fp32). Settings: size, threads.
#include "plan.cuh"

namespace tracegen {

constexpr int kGroupThreads = 128, kGroupRows = 64, kColumns = 128;
constexpr int kChunks = 8;  // per row of a tile; a chunk is a uint4 of 8 values along k

// Without swizzling, wgmma reads "core matrices": one chunk of 8 rows, in 128 contiguous bytes. A tile keeps
// the core matrices of 8 rows together, so chunk c of row r is at (r / 8) * 64 + c * 8 + r % 8.
__device__ void load_tile(uint4* tile, const uint4* source, int rows, int chunks_per_row) {
  for (int i = threadIdx.x; i < rows * kChunks; i += blockDim.x) {
    const int row = i / (8 * kChunks) * 8 + i % 8, chunk = i / 8 % kChunks;
    tile[i] = source[int64_t(row) * chunks_per_row + chunk];
  }
}

// In units of 16 bytes: the address, the step to the next core matrix along k, and the step to the next 8 rows.
__device__ uint64_t descriptor(const uint4* start) {
  const uint64_t address = (__cvta_generic_to_shared(start) & 0x3FFFF) >> 4;
  return address | uint64_t(8) << 16 | uint64_t(8 * kChunks) << 32;
}

#define EIGHT(d, i) \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define ALL(d) EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16), EIGHT(d, 24), EIGHT(d, 32), EIGHT(d, 40), EIGHT(d, 48), EIGHT(d, 56)

__device__ __forceinline__ void multiply_add(float (&d)[64], uint64_t a, uint64_t b) {
  asm volatile(
      "{ .reg .pred accumulate; setp.ne.b32 accumulate, 1, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, %64, %65, accumulate, 1, 1, 0, 0; }"
      : ALL(d)
      : "l"(a), "l"(b));
}

__global__ void __launch_bounds__(512) wgmma_gemm(const uint4* a, const uint4* b, float* out, int size) {
  extern __shared__ __align__(128) uint4 tiles[];
  const int rows = blockDim.x / kGroupThreads * kGroupRows, chunks_per_row = size / 8;
  const int64_t first_row = int64_t(blockIdx.y) * rows, first_column = int64_t(blockIdx.x) * kColumns;
  uint4 *tile_b = tiles, *tile_a = tiles + kColumns * kChunks;
  const uint4* group_a = tile_a + threadIdx.x / kGroupThreads * kGroupRows * kChunks;

  float d[64] = {};
  for (int chunk = 0; chunk < chunks_per_row; chunk += kChunks) {
    load_tile(tile_a, a + first_row * chunks_per_row + chunk, rows, chunks_per_row);
    load_tile(tile_b, b + first_column * chunks_per_row + chunk, kColumns, chunks_per_row);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // wgmma reads through the async proxy
    __syncthreads();
    // Naming the accumulators keeps the compiler from touching them between the fence and the wait.
    asm volatile("wgmma.fence.sync.aligned;" : ALL(d)::"memory");
#pragma unroll
    for (int c = 0; c < kChunks; c += 2) multiply_add(d, descriptor(group_a + 8 * c), descriptor(tile_b + 8 * c));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL(d)::"memory");
    __syncthreads();
  }

  // A warp holds 16 rows. Of every 8 columns, a thread holds two neighbours in each of two rows, 8 apart.
  const int lane = threadIdx.x % 32;
  float* corner = out + (first_row + threadIdx.x / 32 * 16 + lane / 4) * size + first_column + lane % 4 * 2;
#pragma unroll
  for (int j = 0; j < kColumns / 8; ++j) {
    *reinterpret_cast<float2*>(corner + 8 * j) = make_float2(d[4 * j], d[4 * j + 1]);
    *reinterpret_cast<float2*>(corner + 8 * j + 8 * size) = make_float2(d[4 * j + 2], d[4 * j + 3]);
  }
}

std::unique_ptr<Plan> make_plan(const Request& request) {
  const uint4 *a = request.tensor<uint4>(0), *b = request.tensor<uint4>(1);
  float* out = request.tensor<float>(2);
  const int size = request.setting(0), threads = request.setting(1);
  require(threads == 128 || threads == 256 || threads == 512, "threads must be 128, 256 or 512");
  require(size % 256 == 0, "the size must be a multiple of 256");
  const int rows = threads / kGroupThreads * kGroupRows;
  const size_t shared_bytes = (rows + kColumns) * kChunks * sizeof(uint4);  // at most 48 KiB
  return plan_of([=](cudaStream_t stream) {
    wgmma_gemm<<<dim3(size / kColumns, size / rows), threads, shared_bytes, stream>>>(a, b, out, size);
  });
}

}  // namespace tracegen
