#include <thrust/device_vector.h>
#include <thrust/inner_product.h>
#include <thrust/sequence.h>

#include "portable/gpu.h"

int main() {
  if (!gpu::IsPresent()) return 0;
  thrust::device_vector<int> values(100);
  thrust::sequence(values.begin(), values.end(), 1);
  int sum = thrust::inner_product(values.begin(), values.end(), values.begin(), 0);
  return gpu::Report("sum of squares", sum == 338350);
}
