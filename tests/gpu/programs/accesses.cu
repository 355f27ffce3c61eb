// Each kind of access, in each space and size.
template <class T> __global__ void move(T *to, const T *from, T **anywhere, int i) {
  __shared__ T shared[64];
  T local[40];
  for (int j = 0; j < i; j++) local[j] = from[j];
  shared[threadIdx.x] = local[i];
  __syncthreads();
  to[threadIdx.x] = shared[i];
  to[0] = shared[threadIdx.y];
  **anywhere = *anywhere[i];
}
template __global__ void move(char *, const char *, char **, int);
template __global__ void move(short *, const short *, short **, int);
template __global__ void move(float *, const float *, float **, int);
template __global__ void move(double *, const double *, double **, int);
template __global__ void move(float4 *, const float4 *, float4 **, int);
struct alignas(32) Wide { double part[4]; };
template __global__ void move(Wide *, const Wide *, Wide **, int);

__global__ void count(int *counts, float *sums, int **anywhere) {
  __shared__ int shared[64];
  int i = threadIdx.x;
  atomicAdd(counts + i, 2 + atomicCAS(anywhere[i], 1, i));
  atomicAdd(sums + i, 2);
  sums[i] = atomicAdd(sums + 2 * i, 1) + atomicExch(counts + i, 1) + atomicCAS(counts + 2 * i, 1, i);
  counts[i] = atomicAdd(shared + i, i) + atomicCAS(shared + 2 * i, 1, i);
}
