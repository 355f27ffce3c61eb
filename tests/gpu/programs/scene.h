#include <stdint.h>

enum { CURRENT, OLDEST, LONGER };

// What the GPU is doing. With no blocks, an exception is that of a warp that has ended.
struct scene {
  uint64_t exception, entry, pc, error_pc, return_address;
  uint64_t blocks, warps, rows, memory, sections_last, cubin_size;
  char cubin[];
};

int write_core(const char *path, const struct scene *scene);
