#include "portable/gpu.h"

constexpr int kSize = 4;

__global__ void Reverse(int* values) {
  __shared__ int staged[kSize];
  staged[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = staged[kSize - 1 - threadIdx.x];
}

int main() {
  if (!gpu::IsPresent()) return 0;
  gpu::Array<int> values({1, 2, 3, 4});
  Reverse<<<1, kSize>>>(values.data());
  return gpu::Report("reverse", values.ToHost() == std::vector<int>{4, 3, 2, 1});
}
