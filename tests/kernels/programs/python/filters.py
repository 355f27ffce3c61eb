SOURCE = """
__kernel void clear(__global float *image) {
    image[get_global_id(0)] = 0;
}

__kernel void scale_rows(__global float *image, const long pitch) {
    size_t at = get_global_id(0) * pitch;
    image[at] = 0.5f;
}
"""
