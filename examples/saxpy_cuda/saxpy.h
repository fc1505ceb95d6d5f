#pragma once

#include <vector>

// Whether there is a GPU to run on; says so if there is none.
bool HasGpu();

// Returns a * x + y, computed on the GPU.
std::vector<float> Saxpy(float a, const std::vector<float>& x, const std::vector<float>& y);
