// The C interface of every library. A source includes this and defines `make_plan`.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>

namespace tracegen {

inline void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

inline unsigned blocks_for(int64_t items, int64_t per_block) { return (items + per_block - 1) / per_block; }

// What the caller provides. Mirrored by `_Request` in native.py.
struct Request {
  void* const* tensors;
  const int64_t* settings;
  void* (*allocate)(size_t bytes);
  cudaStream_t stream;
  int device;

  template <class T>
  T* tensor(int index) const { return static_cast<T*>(tensors[index]); }

  int setting(int index) const {
    require(settings[index] >= 0 && settings[index] <= INT32_MAX, "a setting is outside 0 to 2^31 - 1");
    return static_cast<int>(settings[index]);
  }

  // Device memory that the caller keeps for as long as the plan lives.
  template <class T = char>
  T* scratch(size_t count) const {
    if (count == 0) return nullptr;
    void* memory = allocate(count * sizeof(T));
    if (!memory) throw std::runtime_error("out of memory");
    return static_cast<T*>(memory);
  }
};

// A prepared problem. `launch` only queues kernels: it neither allocates nor waits.
struct Plan {
  virtual ~Plan() = default;
  virtual void launch(cudaStream_t stream) = 0;
};

template <class Launch>
std::unique_ptr<Plan> plan_of(Launch launch) {
  struct Closure : Plan {
    Launch call;
    explicit Closure(const Launch& call) : call(call) {}
    void launch(cudaStream_t stream) override { call(stream); }
  };
  return std::make_unique<Closure>(launch);
}

std::unique_ptr<Plan> make_plan(const Request& request);

// Null, or the message of what `action` threw, which is valid until this thread's next failure.
template <class Action>
const char* failure_of(Action action) {
  static thread_local std::string message;
  try {
    action();
    check(cudaGetLastError());
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace tracegen

#define TRACEGEN_EXPORT extern "C" __attribute__((visibility("default")))

TRACEGEN_EXPORT const char* tracegen_create(const tracegen::Request* request, tracegen::Plan** plan) {
  return tracegen::failure_of([&] {
    tracegen::check(cudaSetDevice(request->device));
    auto made = tracegen::make_plan(*request);
    tracegen::check(cudaStreamSynchronize(request->stream));
    tracegen::check(cudaGetLastError());
    *plan = made.release();
  });
}

TRACEGEN_EXPORT const char* tracegen_launch(tracegen::Plan* plan, cudaStream_t stream) {
  return tracegen::failure_of([&] { plan->launch(stream); });
}

TRACEGEN_EXPORT void tracegen_destroy(tracegen::Plan* plan) { delete plan; }
