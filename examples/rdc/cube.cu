#include "rdc/cube.h"

__device__ int Cube(int value) { return value * value * value; }
