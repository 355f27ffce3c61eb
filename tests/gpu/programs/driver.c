// A stand-in for libcuda: launches are asynchronous, waits spin, and the documented variables ask for dumps.
// A "kernel" is the path of a scene. One with an exception faults, and one without never ends.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "scene.h"

static struct scene *_Atomic running;
static void (*_Atomic callback)(void);
static _Atomic int error;

static int is_on(const char *name) {
  int is_ignored = getenv("STAND_IN_CANNOT_DUMP") && strstr(name, "COREDUMP");
  return !is_ignored && getenv(name) && !strcmp(getenv(name), "1");
}

static char *path_in(const char *name) {
  char *path, *pattern = getenv(name), *mark = strstr(pattern, "%p");
  return mark && asprintf(&path, "%.*s%d%s", (int)(mark - pattern), pattern, getpid(), mark + 2) > 0 ? path : pattern;
}

static void dump(void) {
  static struct scene idle;
  struct scene *scene = running ? running : &idle;
  if (is_on("CUDA_COREDUMP_SHOW_PROGRESS") && scene->exception) {
    fprintf(stderr, "[06:43:15.209195] coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_ILLEGAL_ADDRESS (14)\n");
    fprintf(stderr, "[06:43:15.209486] coredump:   #0\t0x%lx\t_Z6gatherPKfPKlPf\n", scene->pc);
  }
  const char *flags = getenv("CUDA_COREDUMP_GENERATION_FLAGS");
  if (!flags || !strstr(flags, "skip_global_memory")) scene->memory = 80ul << 30;
  write_core(path_in("CUDA_COREDUMP_FILE"), scene);
  abort();
}

static void *serve(void *unused) {
  int trigger = -1;
  if (is_on("CUDA_ENABLE_USER_TRIGGERED_COREDUMP") && !mkfifo(path_in("CUDA_COREDUMP_PIPE"), 0600))
    trigger = open(path_in("CUDA_COREDUMP_PIPE"), O_RDONLY | O_NONBLOCK);
  for (char byte;; usleep(20000)) {
    if (trigger >= 0 && read(trigger, &byte, 1) == 1) dump();
    if (callback) {
      callback();
      callback = NULL;
    }
    if (running && running->exception) {
      if (is_on("CUDA_ENABLE_COREDUMP_ON_EXCEPTION")) dump();
      error = 700;
      running = NULL;
    }
  }
}

static int drain(void) {
  while (running || callback) sched_yield();
  return error;
}

int cuInit(unsigned flags) {
  pthread_t thread;
  return pthread_create(&thread, NULL, serve, NULL);
}

int cuLaunchKernel(const char *kernel) {
  FILE *file = fopen(kernel, "rb");
  struct scene *scene = malloc(1 << 20);
  if (!file || !fread(scene, 1, 1 << 20, file)) return 1;
  running = scene;
  return is_on("CUDA_LAUNCH_BLOCKING") ? drain() : 0;
}

int cuLaunchHostFunc(void (*function)(void)) {
  callback = function;
  return 0;
}

int cuStreamSynchronize(void) { return drain(); }
