"""Each rule on evidence that makes it fire, and on evidence close by that must not."""

import pytest

from faultlens.diagnose.rules import findings_for, findings_in
from faultlens.diagnose.rules.steps import second_looks
from faultlens.diagnose.verdict import diagnose
from faultlens.model.failure import Failure, Fault, Finding, Library, Process, Region, RelatedStack
from faultlens.model.stack import Frame, Thread, Wait


def frames(*specs):
    """`module!function`, `file.py:function`, a bare native name, or a Frame."""
    made = []
    for spec in specs:
        if isinstance(spec, Frame):
            made.append(spec)
        elif ".py:" in spec:
            file, _, function = spec.rpartition(":")
            made.append(Frame(function, "python", file=file))
        else:
            module, _, function = spec.rpartition("!")
            made.append(Frame(function or None, module=module or None))
    return tuple(made)


def failure(kind, *stack, says=None, output=(), **fields):
    threads = fields.pop("threads", (Thread(frames(*stack), failed=True),) if stack else ())
    return Failure(kind, threads=threads, message=says, excerpt=tuple(output), **fields)


def loaded(*paths, **fields):
    return Process(libraries=tuple(map(Library, paths)), **fields)


def ranks(*calls):
    stacks = (frames(f"torch/distributed/distributed_c10d.py:{call}") for call in calls)
    return tuple(Thread(stack, pid=pid) for pid, stack in enumerate(stacks, 10))


def jax_with(plugin_version):
    libraries = (Library("/j.so", "jaxlib", "0.6.0"), Library("/p.so", "jax-cuda12-pjrt", plugin_version))
    return failure("segfault", Frame(module="p.so", path="/p.so"), process=Process(libraries=libraries))


def jax_in(function):
    frame = Frame(function, "python", file="/site-packages/jax/_src/xla_bridge.py", line=1)
    return failure("segfault", frame, process=jax_with("0.5.3").process)


def freed_by(*names, used_in="lookup"):
    return failure("use-after-free", used_in, related=(RelatedStack("freed", frames("free", *names)),))


def bus_error(path, free):
    fault = Fault(0x7000, region=Region(0x7000, 0x8000, "rw-s", path))
    return failure(
        "bus-error", signal="SIGBUS", fault=fault, process=Process(shm_size=64 << 20, shm_free=free)
    )


def forking(*stack, worker_waits):
    threads = (Thread(frames(*stack), id=1, holds_gil=True), Thread(id=2, wait=Wait(worker_waits)))
    return failure("hang", threads=threads)


def faulthandler(heading):
    output = ("Fatal Python error: Segmentation fault", f"{heading} 0x00007f10 (most recent call first):")
    return failure("segfault", "app.py:main", output=output)


def header(name):
    return Frame("cl::detail::Wrapper<_cl_mem*>::retain", file=f"/usr/include/CL/{name}")


def folding(operator, pass_file):
    hints = (
        f"a virtual method of onnxruntime::{operator}",
        f"mentions {pass_file}",
        "mentions graph_transformer.cc",
    )
    return failure("arithmetic", *(Frame(module="libonnxruntime.so", hint=hint) for hint in hints))


NO_EXCEPTION = "terminate called without an active exception"
FORKED = Process(forked=True)
KERNEL = (
    "Indexing.cu:9: select: block: [0,0,0], thread: [3,0,0] Assertion `srcIndex < srcSelectDimSize` failed."
)
NEAREST = "and is 900,000,000 bytes before the nearest allocation at 0x7f00 of size {} bytes"
PERMISSIONS = "Bad permissions for mapped region at address {}"
JAX_CALLBACK = "jax/_src/callback.py:pure_callback_impl"
SHAPES = "libtensorflow_framework.so!tensorflow::shape_inference::InferenceContext::Run()"

# The finding, some words of its summary, where it fires, and where it must not.
# fmt: off
FAILURES = [
    ("at-exit", "at exit",
     failure("segfault", "Cache::flush", "__run_exit_handlers", "exit"),
     failure("segfault", "on_exit_code", "main")),
    ("at-exit", "share a global",
     failure("heap-corruption", says="corrupted size", output=["exit()", "corrupted size"]),
     failure("heap-corruption", says="corrupted size", output=["exit()", "$ python b.py", "corrupted size"])),
    ("blas-thread-stack", "more stack",
     failure("bus-error", "libopenblas.dylib!dgetrf_parallel", output=["Stack Guard 1700-1704"]),
     failure("bus-error", "libopenblas.dylib!dgetrf_parallel")),
    ("buffer-overrun", "past the end of a block of 64 bytes",
     failure("buffer-overflow", output=["0x10 is located 0 bytes after 64-byte region"]),
     failure("use-after-free", output=["0x10 is located 8 bytes inside of 64-byte region"])),
    ("callback-deadlock", "host callback",
     failure("hang", "xla::Semaphore::Acquire(long)", "app.py:host", JAX_CALLBACK),
     failure("hang", "app.py:host", JAX_CALLBACK, "xla::Semaphore::Acquire(long)")),
    ("callback-deadlock", "inside an operator",
     failure("hang", "mxnet::engine::ThreadedEngine::WaitForVar()", "mxnet::op::Tune()"),
     failure("hang", "mxnet::engine::ThreadedEngine::WaitForVar()", "MXNDArrayWaitToRead")),
    ("collective-mismatch", "did not join",
     failure("check-failure", says="Expected 4 threads to join the rendezvous, but only 3 of them arrived"),
     failure("check-failure", output=["This thread has been waiting for `gather`", "Thread is unstuck!"])),
    ("collective-mismatch", "may never have joined",
     failure("hang", threads=ranks("all_reduce")),
     failure("hang", "torch/cuda/__init__.py:synchronize", "a.py:step")),
    ("cpu-feature", "vaddps needs AVX-512",
     failure("illegal-instruction", output=["=> 0x7f10 <add+4>:\tvaddps %zmm1,%zmm0,%zmm0"]),
     failure("illegal-instruction", output=["=> 0x7f10 <add+4>:\tud2"])),
    ("cpu-feature", "valgrind does not emulate",
     failure("illegal-instruction", output=["unhandled instruction bytes: 0x62 0xF1 0x7C 0x48 0x58 0xC1"]),
     failure("segfault", fault=Fault(instruction="vaddps zmm0, zmm0, zmm1"))),
    ("cublas-heuristic", "H20",
     failure("arithmetic", "libcublasLt.so.12!cublasLtMatmulAlgoGetHeuristic"),
     failure("segfault", "libcublasLt.so.12!cublasLtMatmulAlgoGetHeuristic")),
    ("cuda-after-fork", "after fork",
     failure("device-error", says="CUDA error: initialization error", process=FORKED),
     failure("device-error", says="CUDA error: initialization error")),
    ("data-race", "push and pop",
     failure("data-race", "push", related=(RelatedStack("conflicting", frames("pop")),)),
     failure("segfault", "push")),
    ("device-access", "repeats",
     failure("device-error", says="CUDA error: an illegal memory access was encountered"),
     failure("device-error", says="CUDA error: invalid device ordinal")),
    ("device-index", "embedding",
     failure("device-error", says="CUBLAS_STATUS_EXECUTION_FAILED", output=[KERNEL]),
     failure("check-failure", says="Assertion `index out of bounds' failed")),
    ("escaped-exception", "background thread",
     failure("uncaught-exception", "Pool::work", "start_thread"),
     failure("uncaught-exception", "load", "main")),
    ("fork-handler", "needs the GIL",
     forking("pthread_cond_wait", "Engine::Stop", "__run_prefork_handlers", "__libc_fork",
             worker_waits="gil"),
     forking("pthread_cond_wait", "Engine::Stop", "shutdown", "main", worker_waits="gil")),
    ("garbage-collection", "garbage collector",
     failure("segfault", "visit_decref", "gc_collect_main"), failure("stack-overflow", "visit_decref")),
    ("gpu-memory", "GPU memory",
     failure("out-of-memory", says="cudaMalloc failed: out of memory"),
     failure("segfault", output=["CUDA out of memory, retrying with a smaller batch"])),
    ("guard-page", "8 bytes into the guard page",
     failure("segfault", output=[PERMISSIONS.format("0x5A2FFF8"), PERMISSIONS.format("0x5A2FFF0")]),
     failure("segfault", output=[PERMISSIONS.format("0x5A30000")])),
    ("heap-damage", "allocator itself",
     failure("segfault", "libc.so.6!_int_malloc", "grow"), failure("segfault", "grow", "libc.so.6!malloc")),
    ("host-memory", "machine ran out",
     failure("out-of-memory", says="Out of memory: Killed process 71 (python)"),
     failure("out-of-memory", says="Memory cgroup out of memory: Killed process 71 (python)")),
    ("invalid-ir", "(bad rank)",
     failure("check-failure", says="Assertion `succeeded(verifyInvariants())'",
             output=["a.mlir:1: error: bad rank"]),
     failure("check-failure", says="Assertion `size > 0' failed", output=["a.mlir:1: error: bad rank"])),
    ("jax-versions", "0.5.3 does not belong with jaxlib 0.6.0", jax_with("0.5.3"), jax_with("0.6.0")),
    ("jax-versions", "0.5.3 does not belong", jax_in("register_plugin"), jax_in("local_devices")),
    ("join-in-destructor", "destructor of Pool",
     failure("hang", "pthread_join", "Pool::~Pool()"), failure("hang", "pthread_join", "Pool::drain()")),
    ("mapped-checkpoint", "memory-mapped",
     failure("segfault", "torch\\storage.py:__getitem__", says="Windows fatal exception: access violation"),
     failure("segfault", "torch/storage.py:__getitem__")),
    ("memory-cgroup", "allows 512 MiB",
     failure("out-of-memory", signal="SIGKILL", process=Process(memory_limit=512 << 20)),
     failure("out-of-memory", signal="SIGKILL", process=Process())),
    ("metal-command-buffer", "completion callback",
     failure("uncaught-exception", "mlx::core::gpu::check_error()"),
     failure("uncaught-exception", "mlx::core::eval()")),
    ("metal-kernel-missing", "lacks a kernel",
     failure("check-failure", says="failed assertion `computeFunction must not be nil.'"),
     failure("check-failure", says="failed assertion `buffer must not be nil.'")),
    ("llvm-recursion", "basic block",
     failure("stack-overflow", "llvm::MemorySSAUpdater::getPreviousDefRecursive()"),
     failure("segfault", "llvm::MemorySSAUpdater::getPreviousDefRecursive()")),
    ("nccl-cumem", "CUDA context",
     failure("segfault", "cuMemCreate", "ncclCuMemHostEnable()"),
     failure("segfault", "cuMemCreate", "grow_pool")),
    ("offset-overflow", "32-bit offset",
     failure("device-error", output=[NEAREST.format("5,000,000,000")]),
     failure("device-error", output=[NEAREST.format("1,000")])),
    ("old-msvc-runtime", "msvcp140.dll",
     failure("segfault", "MSVCP140.dll!mtx_do_lock"),
     failure("segfault", "app.dll!work", "MSVCP140.dll!call")),
    ("opencl-released", "cl2.hpp",
     failure("segfault", "clRetainMemObject", header("cl.hpp")),
     failure("segfault", "driver_free", "clReleaseMemObject", header("cl.hpp"))),
    ("ort-env-lifetime", "Ort::Env",
     failure("segfault", "onnxruntime::logging::LoggingManager::Log()"),
     failure("segfault", "onnxruntime::Add()")),
    ("other-python", "built for Python 3.9, and ran in Python 3.12",
     failure("segfault", "e.cpython-39-x86_64-linux-gnu.so!f", process=Process(python="3.12.1")),
     failure("segfault", "e.cpython-312-x86_64-linux-gnu.so!f", process=Process(python="3.12.1"))),
    ("raised-again", "process id, 4096",
     failure("segfault", output=["Failing at address: 0x3e800001000"], process=Process(4096)),
     failure("segfault", output=["Failing at address: 0x1008"], process=Process(4096))),
    ("released-pointer", "already been freed",
     failure("segfault", "Session::~Session()"), failure("segfault", "freeze_graph", "Session::~Session()")),
    ("send-receive-order", "All 2 communicating ranks are blocked in recv",
     failure("hang", threads=ranks("recv", "recv")), failure("hang", threads=ranks("recv", "recv", "send"))),
    ("shared-memory", "64 MiB, is full", bus_error("/dev/shm/torch_1", 0), bus_error("/data/weights.bin", 0)),
    ("shared-memory", "64 MiB, is full", bus_error("/dev/shm/nccl", 4096),
     bus_error("/dev/shm/nccl", 60 << 20)),
    ("shared-memory", "usually means",
     failure("bus-error", signal="SIGBUS",
             output=["DataLoader worker (pid 7) is killed by signal: Bus error."]),
     failure("bus-error", signal="SIGBUS", output=["Bus error (core dumped)"])),
    ("size-overflow", "element count",
     failure("uncaught-exception", says="overflow in static extent product: dimensions=[9,9]"),
     failure("stack-overflow", says="stack overflow in thread 3")),
    ("string-abi", "ops.so faulted in a shape function",
     failure("segfault", "ops.so!", SHAPES), failure("segfault", "libtensorflow_cc.so!", SHAPES)),
    ("tensorrt-version", "different cuDNN",
     failure("segfault", "libnvinfer.so.8!",
             output=["TensorRT was linked against cuDNN 8.9 but loaded cuDNN 8.1"]),
     failure("segfault", "app!decode",
             output=["TensorRT was linked against cuDNN 8.9 but loaded cuDNN 8.1"])),
    ("thread-limit", "could not be started",
     failure("uncaught-exception", "std::thread::_M_start_thread()", says="Resource temporarily unavailable"),
     failure("uncaught-exception", "Socket::read()", says="Resource temporarily unavailable")),
    ("two-cuda-runtimes", "libcudart 11, and release 12",
     failure("segfault", "libcudart.so.11.0!", process=loaded("/a/libcudart.so.11.0", "/b/libcudart.so.12")),
     failure("segfault", "app!decode", process=loaded("/a/libcudart.so.11.0", "/b/libcudart.so.12"))),
    ("two-libstdcxx", "its own libstdc++",
     failure("heap-corruption", "ext.so!std::locale::_Impl::_M_install_facet()"),
     failure("heap-corruption", "libstdc++.so.6!std::locale::_Impl::_M_install_facet()")),
    ("two-llvm", "two libraries",
     failure("heap-corruption", "llvm::cl::Option::~Option()", "exit"),
     failure("segfault", "llvm::Value::getName()")),
    ("two-openmp", "a thread of libiomp5.so ran in libomp.so",
     failure("segfault", "libomp.so!__kmp_suspend_64", "libiomp5.so!__kmp_fork_barrier"),
     failure("segfault", "libmkl.so!dgemm", "libiomp5.so!__kmp_fork_call", "a.so!f",
             "libgomp.so.1!GOMP_parallel",
             process=loaded("/a/libiomp5.so", "/b/libgomp.so.1"))),
    ("two-protobuf", "both registered",
     failure("check-failure", output=["File already exists in database: onnx/onnx-ml.proto"]),
     failure("segfault", "google::protobuf::Message::Clear()")),
    ("unchecked-index", "compiled kernel",
     failure("segfault", "_pocl_kernel_blur_workgroup", fault=Fault(0x7F00_0000_0000)),
     failure("segfault", "_pocl_kernel_blur_workgroup", fault=Fault(8))),
    ("unchecked-index", "An index in the input of at::native::embedding_bag_cpu",
     failure("segfault", "at::native::embedding_bag_cpu()"), failure("segfault", "mlir::GatherOp::fold()")),
    ("use-after-fork", "does not survive fork",
     failure("segfault", "libcuda.so.1!", process=FORKED),
     failure("segfault", "libtorch_cpu.so!div", process=FORKED)),
    ("use-after-free", "after Cache::evict freed it", freed_by("std::vector<int>::clear()", "Cache::evict()"),
     failure("buffer-overflow", "lookup", related=(RelatedStack("allocated", frames("Cache::fill()")),))),
    ("use-after-free", "still iterating", freed_by("mlir::Operation::erase()", used_in="It::operator++()"),
     failure("segfault", "mlir::Operation::erase()")),
    ("worker-thread", "native worker thread", faulthandler("Thread"), faulthandler("Current thread")),
    ("absurd-allocation", "256 TiB",
     failure("out-of-memory", says=f"memory allocation of {1 << 48} bytes failed"),
     failure("out-of-memory", says=f"memory allocation of {1 << 33} bytes failed")),
    ("host-memory", "8 GiB was refused",
     failure("out-of-memory", says=f"memory allocation of {1 << 33} bytes failed"),
     failure("out-of-memory", says="cudaMalloc failed: out of memory")),
    ("collective-mismatch", "BROADCAST timed out: another rank never joined it, or was slow",
     failure("hang", says="Watchdog caught collective operation timeout: WorkNCCL(OpType=BROADCAST, n=1)"),
     failure("hang", threads=ranks("all_reduce"), progress="advancing")),
    ("cpu-feature", "ldaddal needs ARMv8.1's LSE atomics",
     failure("illegal-instruction", output=["=> 0xffff3d00 <+44>:\tldaddal w2, w2, [x3]"]),
     failure("illegal-instruction", output=["=> 0xffff3d00 <+44>:\tudf #0"])),
    ("folded-division", "integer Mod of constants, which ConstantFolding evaluates",
     folding("Mod", "constant_folding.cc"), folding("Mod", "conv_add_fusion.cc")),
    ("folded-division", "integer Div", folding("Div", "constant_folding.cc"),
     folding("Reshape", "constant_folding.cc")),
    ("garbage-collection", "The garbage collector called Plan::~Plan",
     failure("segfault", "Plan::~Plan()", "delete_garbage"), failure("segfault", "Plan::~Plan()", "main")),
    ("garbage-collection", "while the garbage collector ran",
     failure("segfault", output=["Current thread 0x1 (most recent call first):", "  Garbage-collecting"]),
     failure("segfault", output=["Thread 0x1 (most recent call first):", "  Garbage-collecting"])),
    ("join-in-destructor", "Pool waits, at exit,",
     failure("hang", "pthread_join", "Pool::~Pool()", "__run_exit_handlers"),
     failure("hang", "pthread_join", "Pool::~Pool()", progress="advancing")),
    ("ort-env-lifetime", "was destroyed", freed_by("OrtEnv::~OrtEnv()"), freed_by("Session::~Session()")),
    ("regex-recursion", "text is too long",
     failure("segfault", "a.so!std::__detail::_Executor<char>::_M_dfs(int)"),
     failure("segfault", "a.so!std::__detail::_Compiler<char>::_M_atom()")),
    ("two-libstdcxx", "std::regex broke",
     failure("segfault", "a.so!std::__detail::_Compiler<char>::_M_atom()"),
     failure("segfault", "a.so!std::__detail::_Executor<char>::_M_dfs(int)")),
    ("released-pointer", "met a null pointer",
     failure("segfault", "clReleaseKernel", fault=Fault(16)), failure("segfault", "arena_get_free")),
    ("stale-object", "virtual method",
     failure("segfault", fault=Fault(0x5555_0000_0018, instruction="call qword ptr [rax + 0x18]")),
     failure("segfault", fault=Fault(0x5555_0000_0018, instruction="mov rax, qword ptr [rax + 0x18]"))),
    ("tensor-without-data", "no data",
     failure("segfault", "at::TensorIteratorBase::serial_for_each()", fault=Fault(0)),
     failure("segfault", "at::TensorIteratorBase::serial_for_each()", fault=Fault(0x7F00_0000_0000))),
    ("truncated-file", "memory-mapped file",
     failure("bus-error", "numpy/core/memmap.py:__getitem__", signal="SIGBUS", output=["DataLoader"]),
     failure("bus-error", "train.py:step", signal="SIGBUS", output=["DataLoader"])),
    ("two-openmp", "does not know",
     failure("segfault", "libomp.dylib!__kmp_suspend_64"), failure("segfault", "libomp.dylib!__kmp_invoke")),
    ("unchecked-index", "gather_kernel",
     failure("segfault", "gather_kernel"), failure("segfault", "segmentation_head", "ring_allgather")),
    ("unfinished-thread", "daemon thread",
     failure("abort", "pthread_exit", "take_gil", says=NO_EXCEPTION),
     failure("abort", "pthread_exit", "take_gil", says="terminate called recursively")),
]

MESSAGES = [
    ("cuda-driver", "CUDA driver version is insufficient for CUDA runtime version",
     "CUDA driver version: 12.4"),
    ("cuda-driver", "Failed to initialize NVML: Driver/library version mismatch",
     "NVML library version: 550.54"),
    ("cudnn-version", "Loaded runtime CuDNN library: 8.1.0 but source was compiled with: 8.6.0",
     "Loaded cuDNN version 8600"),
    ("cudnn-version", "CUDNN_STATUS_NOT_INITIALIZED",
     "CUDA out of memory, then CUDNN_STATUS_NOT_INITIALIZED"),
    ("gpu-generation", "CUDA error: no kernel image is available for execution on the device",
     "kernel image loaded"),
    ("harmless-noise", "Could not load dynamic library 'libcudnn.so.8'",
     "Could not load dynamic library 'libcudnn.so.8'; Check failed: stream"),
    ("harmless-noise", "The object store is using /tmp instead of /dev/shm",
     "The object store is using /tmp instead of /dev/shm; Bus error"),
    ("iree-versions", "bytecode version mismatch; runtime supports 15.0, module has 16.0",
     "bytecode verified"),
    ("jax-versions", "jaxlib version 0.6.0 is newer than and incompatible with jax version 0.5.0",
     "cmake 3.1 is older than the minimum supported version"),
    ("old-system-library", "/c/libstdc++.so.6: version `GLIBCXX_3.4.32' not found (required by a.so)",
     "checking for version `GLIBCXX_3.4.32' in libstdc++"),
    ("other-numpy", "ValueError: numpy.dtype size changed, may indicate binary incompatibility",
     "RuntimeWarning: numpy.dtype size changed, may indicate binary incompatibility"),
    ("other-python", "e.so: undefined symbol: _PyUnicode_Ready", "e.so: undefined symbol: png_read"),
    ("other-torch", "e.so: undefined symbol: _ZN3c104cuda9SetDeviceEi",
     "e.so: undefined symbol: _ZN3foo3barEi"),
    ("string-abi", "e.so: undefined symbol: _ZN3foo4loadERKSs", "e.so: undefined symbol: _ZN3foo4loadEi"),
    ("tensorrt-version", "The engine plan file is not compatible with this version of TensorRT",
     "Loaded engine size: 9"),
    ("blas-threads", "BLAS : Program is Terminated. Because you tried to allocate too many memory regions.",
     "OpenBLAS warning: precompiled NUM_THREADS exceeded"),
    ("collective-mismatch", "Detected mismatch between collectives on ranks.", "collectives on ranks agree"),
    ("cpu-feature", "This version of jaxlib was built using AVX instructions", "To enable them: AVX2 FMA"),
    ("cuda-after-fork", "Cannot re-initialize CUDA in forked subprocess.", "initialising CUDA in subprocess"),
    ("cudnn-version", "libcudnn_cnn.so.9: undefined symbol: _Z1fv, version libcudnn_graph.so.9",
     "libcudnn_cnn.so.9: cannot open shared object file"),
    ("destroyed-object", "pure virtual method called", "override the pure virtual method"),
    ("lost-peer", "[gloo/transport/tcp/pair.cc:9] Connection closed by peer",
     "urllib3: Connection reset by peer"),
    ("opencl-work-group", "clEnqueueNDRangeKernel: CL_INVALID_WORK_GROUP_SIZE",
     "clEnqueueNDRangeKernel: CL_INVALID_KERNEL_ARGS"),
    ("shared-gpu", "Duplicate GPU detected : rank 0 and rank 1", "2 GPUs detected"),
    ("shared-memory", "unable to write to file </torch_7_1>: No space left on device",
     "unable to write to file </torch_7_1>: Too many open files"),
    ("static-tls", "libgomp.so.1: cannot allocate memory in static TLS block", "cannot allocate memory"),
    ("thread-limit", "blas_thread_init: pthread_create failed for thread 1 of 8: Operation not permitted",
     "sched_setaffinity failed: Operation not permitted"),
    ("two-cuda-runtimes", "libcusparse.so.12: undefined symbol: __nvJitLinkAdd, version libnvJitLink.so.12",
     "libcusparse.so.12 needs version libnvJitLink.so.12"),
    ("two-openmp", "MKL_THREADING_LAYER=INTEL is incompatible with libgomp.so.1", "MKL_THREADING_LAYER=GNU"),
    ("use-after-fork", "it was in progress in another thread when fork() was called",
     "fork() was called"),
    ("without-gil", "PyThreadState_Get: the function must be called with the GIL held", "the GIL is held"),
]
# fmt: on


def named(findings, id):
    return [finding for finding in findings if finding.id == id]


@pytest.mark.parametrize(("id", "words", "fires", "near_miss"), FAILURES, ids=[row[0] for row in FAILURES])
def test_rule_fires_only_on_its_evidence(id, words, fires, near_miss):
    (finding,) = named(findings_for(fires), id)
    assert words in finding.summary
    assert finding.evidence and all(finding.evidence) and finding.next
    assert not named(findings_for(near_miss), id)


@pytest.mark.parametrize(("id", "line", "near_miss"), MESSAGES, ids=[row[0] for row in MESSAGES])
def test_message_is_recognised_with_or_without_a_failure(id, line, near_miss):
    (finding,) = named(findings_in(["starting", line]), id)
    assert finding.evidence == (line,)
    as_last_words = named(findings_for(failure("abort", says=line)), id)
    assert as_last_words == ([] if finding.role == "noise" else [finding])
    assert not named(findings_in([near_miss]), id)


def test_a_very_long_line_is_quoted_around_the_match():
    (finding,) = findings_in(["x" * 50_000 + " _ARRAY_API not found " + "y" * 50_000])
    assert "_ARRAY_API not found" in finding.evidence[0] and len(finding.evidence[0]) < 300


def test_causes_come_before_context_and_noise():
    crash = failure("segfault", "libtorch_cpu.so!Pool::~Pool()", output=["nanobind: leaked 2 instances!"])
    assert [finding.role for finding in diagnose(crash).findings] == ["cause", "context", "noise"]


OLD_DRIVER = "The NVIDIA driver on your system is too old"


@pytest.mark.parametrize(
    ("output", "role", "confidence"),
    [
        ([OLD_DRIVER, "Segmentation fault"], "cause", "likely"),
        ([OLD_DRIVER, *(f"step {n}" for n in range(30)), "Segmentation fault"], "cause", "possible"),
        ([f"a.py:3: UserWarning: {OLD_DRIVER}", "Segmentation fault"], "context", "possible"),
        ([f"W0301 10:00:00 gpu.cc:9] {OLD_DRIVER}", "Segmentation fault"], "context", "possible"),
    ],
)
def test_a_complaint_that_the_program_survived_is_not_certain(output, role, confidence):
    (finding,) = findings_for(failure("segfault", output=output))
    assert (finding.role, finding.confidence) == (role, confidence)


def test_a_signal_handlers_frames_are_not_the_fault():
    crash = failure("segfault", "gather_traceback", "__restore_rt", "libc.so.6!_int_malloc", "grow")
    assert [finding.id for finding in findings_for(crash)] == ["heap-damage"]


def test_a_race_under_openmp_may_be_the_checkers_blindness():
    (finding,) = findings_for(failure("data-race", "push", "libgomp.so.1!gomp_thread_start"))
    assert finding.confidence == "possible"


@pytest.mark.parametrize(
    ("sources", "rank", "command"),
    [(("ptrace",), None, "python 'my file.py'"), (("gdb",), None, "COMMAND"), (("ptrace",), 1, "COMMAND")],
)
def test_next_step_repeats_the_command_only_if_the_user_ran_it_here(sources, rank, command):
    process = Process(command=("python", "my file.py"), rank=rank)
    (finding,) = findings_for(failure("segfault", "visit_decref", process=process, sources=sources))
    assert finding.next[0] == f"PYTHONMALLOC=debug faultlens run -- {command}"
    assert finding.next[1] == "faultlens run --memory" + " -- COMMAND" * (sources != ("ptrace",))


IN_JAXLIB = Frame(
    "llvm::SROAPass::run()", module="libjax_common.so", path="/v/site-packages/jaxlib/libjax_common.so"
)
VENDORED = Frame("mlir::Type::get()", file="/src/iree/third_party/llvm-project/mlir/lib/Type.cpp")


@pytest.mark.parametrize(
    ("stack", "summary", "tracker"),
    [
        ([IN_JAXLIB], "in the compiler pass SROAPass, inside JAX", "jax-ml/jax"),
        (
            [
                VENDORED,
                "(anonymous namespace)::CSE::runOnOperation()",
                "mlir::detail::OpToOpPassAdaptor::run()",
            ],
            "in the compiler pass CSE, inside IREE",
            "iree-org/iree",
        ),
        (
            ["libtorch_cpu.so!kernel", "at::native::copy()", "at::_ops::roll::call()"],
            "in the runtime, in the operator roll, inside PyTorch",
            "pytorch/pytorch",
        ),
        (
            [
                Frame(module="libonnxruntime.so", hint=f"mentions {file}.cc")
                for file in ("fuse_bias", "graph_transformer")
            ]
            + ["session.py:_create_inference_session"],
            "in the compiler pass FuseBias, inside ONNX Runtime",
            "microsoft/onnxruntime",
        ),
        (["libtorch_cpu.so!at::native::add()"], "in the runtime, inside PyTorch", "pytorch/pytorch"),
        (
            ["libcuda.so.1!", "libtorch_cuda.so!at::native::mm()"],
            "in the device's driver, inside NVIDIA CUDA",
            "nvidia",
        ),
        (
            ["libmxnet.so!Registry::add()", "PyInit_base"],
            "while a library was being loaded, inside MXNet",
            "MXNet is retired",
        ),
        (["mine.so!flush", "libtorch_cpu.so!at::native::add()", "__run_exit_handlers"], "during exit", None),
        (
            ["mine.so!f", "jax/_src/partial_eval.py:trace_to_jaxpr_dynamic"],
            "while the program was being traced",
            None,
        ),
        (
            [Frame(address=0x7F00_0000_1000), "iree_hal_executable_issue_call"],
            "in generated code, inside IREE",
            None,
        ),
    ],
)
def test_stage_and_tracker(stack, summary, tracker):
    (finding,) = named(diagnose(failure("segfault", *stack)).findings, "pipeline-stage")
    assert finding.summary == f"It failed {summary}."
    assert tracker in finding.next[0] if tracker else not finding.next


def test_no_stage_is_claimed_for_a_plain_program():
    assert not named(diagnose(failure("segfault", "app!parse", "app!main")).findings, "pipeline-stage")


def test_no_tracker_when_the_cause_is_the_install():
    crash = failure("segfault", "libtorch_cpu.so!at::native::add()", output=["OMP: Error #15: Initializing"])
    (finding,) = named(diagnose(crash).findings, "pipeline-stage")
    assert "PyTorch" in finding.summary and not finding.next


def test_the_second_looks_that_findings_ask_for():
    assert second_looks(diagnose(failure("abort", says="free(): invalid pointer"))) == ("memory",)
    assert second_looks(diagnose(failure("abort", says="CUDA error: device-side assert triggered"))) == (
        "sync",
    )
    assert second_looks(diagnose(failure("segfault", "lookup"))) == ()


@pytest.mark.parametrize(
    ("step", "looks"),
    [
        ("faultlens run --memory  # shows who freed it", ("memory",)),
        ("faultlens run --sync -- COMMAND", ("sync",)),
        ("faultlens run -- train --sync", ()),
    ],
)
def test_the_second_looks_of_a_stored_finding(step, looks):
    assert second_looks(Failure("segfault", findings=(Finding("any", "Any.", next=(step,)),))) == looks


def test_a_findings_actions_count_and_not_its_words():
    finding = Finding("any", "Any.", next=("faultlens run --memory",), actions=("sync",))
    assert second_looks(Failure("segfault", findings=(finding,))) == ("sync",)
