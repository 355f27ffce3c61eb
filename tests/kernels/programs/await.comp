#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer Cells { uint cells[]; };

// Older releases of lavapipe end a loop after 65,535 turns, so it needs many groups to seem endless there.
void main() {
  while (atomicAdd(cells[0], 0) == 0) cells[1]++;
}
