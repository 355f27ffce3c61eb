int fetch(global int *cells, long index) {
  return cells[index];
}

// kernel void gather(global int *cells) was slower.
__kernel __attribute__((reqd_work_group_size(1, 1, 1)))
void gather(
    global int *cells) {
  cells[1] = fetch(cells, cells[0] + (1L << 40));
}
