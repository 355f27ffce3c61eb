#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer Cells { uint cells[]; };
shared uint tile[64];

void main() {
  tile[cells[0] + 0x3c000000] = 2;  // beyond every library, so that it never lands in writable memory
  barrier();
  cells[2] = tile[cells[3]];
}
