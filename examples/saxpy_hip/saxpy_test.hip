#include <hip/hip_runtime.h>

#include "portable/gpu.h"

__global__ void Saxpy(float a, const float* x, float* y) {
  y[threadIdx.x] += a * x[threadIdx.x];
}

int main() {
  if (!gpu::IsPresent()) return 0;
  gpu::Array<float> x({1, 2, 3}), y({10, 20, 30});
  Saxpy<<<1, 3>>>(2, x.data(), y.data());
  return gpu::Report("saxpy", y.ToHost() == std::vector<float>{12, 24, 36});
}
