/* Preloaded where ptrace is refused: a process that crashes dumps core in a folder of faultlens's.
 *
 * The kernel writes a core in the working directory, over any file of that name. So the limit on
 * cores stays 0 until the process is about to die, and is raised only after it has moved to a new folder.
 *
 * The handler stands in for the default action, and the program is told that it is the default.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};
static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);
static sighandler_t (*next_signal)(int, sighandler_t);
static char folder[PATH_MAX];
static rlim_t room;

static bool enter_own_folder(void) {
  char path[PATH_MAX + 16], *end = stpcpy(stpcpy(path, folder), "/");
  for (unsigned pid = getpid(); pid; pid /= 10) *end++ = '0' + pid % 10; /* Backwards: it need only differ. */
  *end = 0;
  return mkdir(path, 0700) == 0 && chdir(path) == 0;
}

static void on_crash(int number, siginfo_t *info, void *context) {
  (void)context;
  static _Atomic pid_t dying;
  pid_t self = getpid();
  if (self == 1 && info->si_code <= 0) return; /* A container's first process survives what is sent to it. */
  if (atomic_exchange(&dying, self) == self) sleep(10); /* Another thread is ahead. */
  struct rlimit limit;
  if (getrlimit(RLIMIT_CORE, &limit) == 0 && limit.rlim_cur == 0 && enter_own_folder()) {
    limit.rlim_cur = room < limit.rlim_max ? room : limit.rlim_max;
    setrlimit(RLIMIT_CORE, &limit);
  }
  next_sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  /* It arrives as this handler returns, so the core has the registers and the address of the fault. */
  if (syscall(SYS_rt_tgsigqueueinfo, self, syscall(SYS_gettid), number, info) != 0) raise(number);
}

static bool is_watched(int number) {
  if (!next_signal) {
    next_sigaction = dlsym(RTLD_NEXT, "sigaction");
    next_signal = dlsym(RTLD_NEXT, "signal");
  }
  for (size_t index = 0; room && index < sizeof crashes / sizeof *crashes; index++)
    if (crashes[index] == number) return true;
  return false;
}

EXPORTED int sigaction(int number, const struct sigaction *wanted, struct sigaction *before) {
  struct sigaction ours = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigfillset(&ours.sa_mask);
  bool is_default = is_watched(number) && wanted && wanted->sa_handler == SIG_DFL;
  int result = next_sigaction(number, is_default ? &ours : wanted, before);
  if (result == 0 && before && before->sa_sigaction == on_crash) *before = (struct sigaction){.sa_handler = SIG_DFL};
  return result;
}

EXPORTED sighandler_t signal(int number, sighandler_t wanted) {
  if (!is_watched(number)) return next_signal(number, wanted);
  struct sigaction action = {.sa_handler = wanted, .sa_flags = SA_RESTART}, before;
  return sigaction(number, &action, &before) == 0 ? before.sa_handler : SIG_ERR;
}

/* FAULTLENS_CORES is the largest size, a colon and the folder. */
__attribute__((constructor)) static void start(void) {
  static char spare_stack[1 << 16];
  char *setting = secure_getenv("FAULTLENS_CORES");
  if (!setting || strlen(setting) >= sizeof folder || !strchr(setting, ':')) return;
  strcpy(folder, strchr(setting, ':') + 1);
  room = strtoull(setting, NULL, 10);
  stack_t stack;
  if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE)
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
  for (size_t index = 0; index < sizeof crashes / sizeof *crashes; index++) {
    struct sigaction now;
    if (sigaction(crashes[index], NULL, &now) == 0 && now.sa_handler == SIG_DFL) sigaction(crashes[index], &now, NULL);
  }
}
