const char *library =
    "kernel void count(volatile global int *cells) {\n"
    "  for (int step = 0; step < 5000000; step++) cells[1]++;\n"
    "}\n"
    "kernel void await_flag(volatile global int *cells) {\n"
    "  while (!cells[0]) cells[1]++;\n"
    "}\n"
    "kernel void scatter(global int *cells) {\n"
    "  long far = cells[0] + (1L << 40);\n"
    "  cells[far] = 1;\n"
    "}\n"
    "kernel void scatter_with_gap(global int *cells) {\n"
    // This line is not in the kernel's text, so the following ones are out of step with it.
    "  long far = cells[0] + (1L << 40);\n"
    "  cells[far] = 2;\n"
    "}\n";
