// Runs the named kernel: from the text in library.c, or from a file. `gate` waits for an event instead.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <string.h>

extern const char *library;

int main(int count, char **words) {
  static char text[4096];
  const char *source = library;
  if (count > 2 && fread(text, 1, sizeof text - 1, fopen(words[2], "r"))) source = text;
  cl_platform_id platform;
  cl_device_id device;
  clGetPlatformIDs(1, &platform, NULL);
  clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  clBuildProgram(program, 1, &device, NULL, NULL, NULL);

  int zeros[64] = {0};
  size_t items = 1;
  cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, NULL);
  cl_event gate = strcmp(words[1], "gate") ? NULL : clCreateUserEvent(context, NULL);
  cl_kernel kernel = clCreateKernel(program, gate ? "count" : words[1], NULL);
  clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
  do {
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &items, !!gate, gate ? &gate : NULL, NULL);
    clFinish(queue);
  } while (!strcmp(words[1], "count"));
}
