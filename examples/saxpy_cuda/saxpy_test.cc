#include "saxpy_cuda/saxpy.h"

#include <cstdio>

int main() {
  if (!HasGpu()) return 0;
  bool is_right = Saxpy(2, {1, 2, 3}, {10, 20, 30}) == std::vector<float>{12, 24, 36};
  std::puts(is_right ? "saxpy: right" : "saxpy: WRONG");
  return is_right ? 0 : 1;
}
