// No program loads these namesakes.
kernel void gather(global float *unused) {}
kernel void scatter(global float *unused) {}
