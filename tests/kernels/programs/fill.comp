#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer Cells { uint cells[]; };

void main() { cells[1] = 2; }
