import sys
from pathlib import Path

import iree.compiler
import iree.runtime
import numpy as np

source = Path(__file__).with_name("dispatches.mlir").read_text()
binary = iree.compiler.compile_str(source, target_backends=[sys.argv[1]])
module = iree.runtime.load_vm_flatbuffer(binary, driver=sys.argv[2])
if sys.argv[3] == "lookup":
    module.lookup(np.ones((100, 16), "float32"), np.full(4, 2**31 - 1, "int32")).to_host()
else:
    module.settle(np.full(4, 2, "int32")).to_host()
