#pragma once

#pragma omp declare target
// The height of the unit circle above x.
double circle(double x);
#pragma omp end declare target
