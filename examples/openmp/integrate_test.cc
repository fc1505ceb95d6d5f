#include <omp.h>

#include <cmath>
#include <cstdio>

#include "openmp/curve.h"

// Without a GPU, OpenMP runs the region on the host.
int main() {
  const int steps = 1 << 20;
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < steps; i++) sum += circle((i + 0.5) / steps);

  const double pi = 4 * sum / steps;
  std::printf("pi is %.6f, with %d devices\n", pi, omp_get_num_devices());
  return std::fabs(pi - M_PI) < 1e-6 ? 0 : 1;
}
