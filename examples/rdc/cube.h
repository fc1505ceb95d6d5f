#pragma once

#include "portable/gpu.h"

__device__ int Cube(int value);
