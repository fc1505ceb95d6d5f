#include "openmp/curve.h"

#include <cmath>

double circle(double x) { return std::sqrt(1 - x * x); }
