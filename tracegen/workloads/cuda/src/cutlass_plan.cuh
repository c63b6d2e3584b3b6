// A CUTLASS device operator as a Plan.
#pragma once

#include "cutlass/cutlass.h"
#include "cutlass/kernel_hardware_info.h"
#include "plan.cuh"

namespace tracegen {

inline void check(cutlass::Status status, const char* step) {
  if (status != cutlass::Status::kSuccess)
    throw std::runtime_error(std::string("CUTLASS ") + step + ": " + cutlassGetStatusString(status));
}

inline cutlass::KernelHardwareInfo hardware(const Request& request) {
  cutlass::KernelHardwareInfo info;
  info.device_id = request.device;
  check(cudaDeviceGetAttribute(&info.sm_count, cudaDevAttrMultiProcessorCount, request.device));
  return info;
}

template <class Operator>
struct CutlassPlan : Plan {
  Operator op;

  void prepare(const typename Operator::Arguments& arguments, const Request& request) {
    check(Operator::can_implement(arguments), "cannot run this problem");
    void* workspace = request.scratch(Operator::get_workspace_size(arguments));
    check(op.initialize(arguments, workspace, request.stream), "set-up");
  }

  void launch(cudaStream_t stream) override { check(op.run(stream), "launch"); }
};

template <class Operator>
std::unique_ptr<Plan> cutlass_plan(const typename Operator::Arguments& arguments, const Request& request) {
  auto plan = std::make_unique<CutlassPlan<Operator>>();
  plan->prepare(arguments, request);
  return plan;
}

}  // namespace tracegen
