#include "saxpy_cuda/saxpy.h"

#include "portable/gpu.h"

__global__ void SaxpyKernel(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

bool HasGpu() { return gpu::IsPresent(); }

std::vector<float> Saxpy(float a, const std::vector<float>& x, const std::vector<float>& y) {
  int n = x.size();
  gpu::Array<float> device_x(x), device_y(y);
  SaxpyKernel<<<(n + 255) / 256, 256>>>(n, a, device_x.data(), device_y.data());
  return device_y.ToHost();
}
