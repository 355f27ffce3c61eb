// Uses today's C++ header. `work` wraps a handle without retaining it, so the wrapper's end frees it.
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#include <CL/opencl.hpp>

extern "C" void make_default() { cl::Context::getDefault(); }

extern "C" int work(int) {
  cl::Context context(CL_DEVICE_TYPE_ALL);
  cl_mem handle = clCreateBuffer(context(), CL_MEM_READ_WRITE, 1024, nullptr, nullptr);
  for (int round = 0; round < 100; round++) {
    cl::Buffer buffer(handle);
    cl::Buffer copy(buffer);
  }
  return 0;
}
