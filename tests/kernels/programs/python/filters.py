SOURCE = """
__kernel void dawdle(volatile __global float *image) {
    for (int step = 0; step < 50000000; step++) image[0] += 1;
}

__kernel void scale_rows(__global float *image, const long pitch) {
    size_t at = get_global_id(0) * pitch;
    image[at] = 0.5f;
}
"""
