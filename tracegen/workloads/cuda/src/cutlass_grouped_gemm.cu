// Several fp16 GEMMs in one launch. The kernel reads each one's shape, pointers and strides from device memory.
#include <vector>

#include "gemm_hopper.cuh"
// This relies on the headers above.
#include "cutlass/gemm/group_array_problem_shape.hpp"

namespace tracegen {

using Shape = cute::Shape<int, int, int>;

struct Grouped : HopperDefaults {
  using Problem = cutlass::gemm::GroupProblemShape<Shape>;
  using Rows = cutlass::layout::RowMajor*;  // a pointer asks for one stride per product
  using Columns = cutlass::layout::ColumnMajor*;
  using Tile = Extent<128, 128, 64>;
  using Schedule = cutlass::gemm::KernelPtrArrayTmaWarpSpecializedCooperative;
  using EpilogueSchedule = cutlass::epilogue::PtrArrayTmaWarpSpecializedCooperative;
};

using Gemm = HopperGemm<Grouped>;
using Kernel = Gemm::Kernel;

struct GroupedPlan : CutlassPlan<Gemm::Operator> {
  std::vector<Shape> shapes;  // the operator keeps a pointer to them
};

template <class T>
T* upload(const std::vector<T>& values, const Request& request) {
  T* copy = request.scratch<T>(values.size());
  check(cudaMemcpyAsync(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, request.stream));
  check(cudaStreamSynchronize(request.stream));
  return copy;
}

template <class T>
T** pointers(int tensor, int count, int rows, int columns, const Request& request) {
  std::vector<T*> starts;
  for (int i = 0; i < count; ++i) starts.push_back(request.tensor<T>(tensor) + int64_t(i) * rows * columns);
  return upload(starts, request);
}

template <class Stride>
Stride* strides(int count, int rows, int columns, const Request& request) {
  return upload(std::vector<Stride>(count, packed<Stride>(rows, columns)), request);
}

std::unique_ptr<Plan> make_plan(const Request& request) {
  const GemmProblem p(request);
  auto plan = std::make_unique<GroupedPlan>();
  plan->shapes.assign(p.count, cute::make_shape(p.m, p.n, p.k));

  Gemm::Operator::Arguments arguments{};
  arguments.mode = cutlass::gemm::GemmUniversalMode::kGrouped;
  arguments.problem_shape = {p.count, upload(plan->shapes, request), plan->shapes.data()};
  arguments.mainloop.ptr_A = pointers<const Half>(0, p.count, p.m, p.k, request);
  arguments.mainloop.dA = strides<Kernel::InternalStrideA>(p.count, p.m, p.k, request);
  arguments.mainloop.ptr_B = pointers<const Half>(1, p.count, p.n, p.k, request);
  arguments.mainloop.dB = strides<Kernel::InternalStrideB>(p.count, p.n, p.k, request);
  arguments.epilogue.thread.alpha = 1.0f;
  arguments.epilogue.thread.beta = p.beta;
  arguments.epilogue.ptr_C = pointers<const Half>(2, p.count, p.m, p.n, request);
  arguments.epilogue.dC = strides<Kernel::InternalStrideC>(p.count, p.m, p.n, request);
  arguments.epilogue.ptr_D = pointers<Half>(3, p.count, p.m, p.n, request);
  arguments.epilogue.dD = strides<Kernel::InternalStrideD>(p.count, p.m, p.n, request);
  arguments.hw_info = hardware(request);
  plan->prepare(arguments, request);
  return plan;
}

}  // namespace tracegen
