#include "portable/gpu.h"

extern "C" {
__device__ int entered_functions = 0;
}

__device__ int Twice(int value) { return 2 * value; }

__global__ void CountCalls(int* result) {
  int before = entered_functions;
  result[0] = Twice(Twice(1));
  result[1] = entered_functions - before;
}

int main() {
  if (!gpu::IsPresent()) return 0;
  gpu::Array<int> result({0, 0});
  CountCalls<<<1, 1>>>(result.data());
  return gpu::Report("count calls", result.ToHost() == std::vector<int>{4, 2});
}
