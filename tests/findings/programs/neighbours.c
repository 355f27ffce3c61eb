/* Writes that fault in a read-only map of FILE, with a writable block right below it. Built with -O2.
   Usage: neighbours MODE FILE */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#define SIZE (1 << 20)
extern char __ehdr_start[];

__attribute__((noipa)) void scatter_one(int *cells, long index) { cells[index] = 1; }

__attribute__((noipa)) void fill(volatile char *cells, long count, long step) {
  for (volatile char *cell = cells; cell < cells + count; cell += step) *cell = 1;
  *cells = 0;
}

int main(int count, char **words) {
  char *block = mmap(0, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *file = mmap(block + SIZE, SIZE, PROT_READ, MAP_PRIVATE | MAP_FIXED, open(words[2], O_RDONLY), 0);
  const char *mode = words[1];
  if (!strcmp(mode, "in-place")) scatter_one((int *)file, 5000);
  if (!strcmp(mode, "index")) scatter_one((int *)block, SIZE / 4 + 5000);
  if (!strcmp(mode, "index-to-constant")) scatter_one((int *)block, ((long)"constant" - (long)block) / 4);
  if (!strcmp(mode, "indexed-overrun")) scatter_one((int *)block, SIZE / 4);
  if (!strcmp(mode, "overrun")) fill(block, SIZE + 100, 1);
  if (!strcmp(mode, "strided-overrun")) fill(block, SIZE + 100, 48);
  if (!strcmp(mode, "header")) fill(__ehdr_start, 1, 1);
}
