__device__ __forceinline__ float fetch(const float *table, long index) {
  return table[index];
}
__device__ __noinline__ void put(float *out, long index, float value) {
  out[index] = value;
}
__global__ void gather(const float *table, const long *indices, float *out) {
  float value = fetch(table, indices[threadIdx.x]);
  put(out, threadIdx.x, value);
}
extern "C" __global__ void wait_for(volatile int *flag) {
  while (!*flag) {}
  atomicAdd((int*)flag, 1);
}
