#include "rdc/cube.h"

__global__ void CubeAll(int* values) { values[threadIdx.x] = Cube(values[threadIdx.x]); }

int main() {
  if (!gpu::IsPresent()) return 0;
  gpu::Array<int> values({1, 2, 3});
  CubeAll<<<1, 3>>>(values.data());
  return gpu::Report("cube", values.ToHost() == std::vector<int>{1, 8, 27});
}
