// The little of either vendor's runtime that the examples need.
#pragma once

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#endif

#include <cstdio>
#include <cstdlib>
#include <vector>

namespace gpu {

inline void Check(GPU(Error_t) status) {
  if (status == GPU(Success)) return;
  std::fprintf(stderr, "GPU error: %s\n", GPU(GetErrorName)(status));
  std::exit(1);
}

// Whether there is a GPU to run on; says so if there is none.
inline bool IsPresent() {
  int count = 0;
  GPU(Error_t) status = GPU(GetDeviceCount)(&count);
  if (status == GPU(Success) && count > 0) return true;
  std::printf("No GPU (%s), so the result is not checked.\n", GPU(GetErrorName)(status));
  return false;
}

// Prints the verdict and returns the exit code for it.
inline int Report(const char* name, bool is_right) {
  std::printf("%s: %s\n", name, is_right ? "right" : "WRONG");
  return is_right ? 0 : 1;
}

template <typename T>
class Array {
 public:
  explicit Array(const std::vector<T>& values) : size_(values.size()) {
    Check(GPU(Malloc)(&data_, size_ * sizeof(T)));
    Check(GPU(Memcpy)(data_, values.data(), size_ * sizeof(T), GPU(MemcpyHostToDevice)));
  }
  Array(const Array&) = delete;
  ~Array() { Check(GPU(Free)(data_)); }

  T* data() { return data_; }

  // Waits for the kernels launched so far.
  std::vector<T> ToHost() const {
    Check(GPU(GetLastError)());
    std::vector<T> values(size_);
    Check(GPU(Memcpy)(values.data(), data_, size_ * sizeof(T), GPU(MemcpyDeviceToHost)));
    return values;
  }

 private:
  T* data_ = nullptr;
  size_t size_;
};

}  // namespace gpu
