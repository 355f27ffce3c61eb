// Stands in for cl.hpp, which distributions no longer ship. Like it, this exports a default context and no
// default platform, and waits while the flag is 2: the value with which call_once marks its work as done.
#include <dlfcn.h>

namespace cl {
struct Context {
  void* object_;
  static Context default_;
  static volatile int default_initialized_;
  static void getDefault(long) {
    while (default_initialized_ == 2) {
    }
  }
};
__attribute__((weak)) Context Context::default_;
__attribute__((weak)) volatile int Context::default_initialized_;
}  // namespace cl

extern "C" __attribute__((weak)) int work(int) {
  reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "make_default"))();
  cl::Context::getDefault(0);
  return 0;
}
