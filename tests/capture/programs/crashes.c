/* One way to die for each argument. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline))
#define FILE_SIZE (128 << 10) /* two of the largest pages */

static int *volatile nothing;
static volatile int zero;
static sigjmp_buf recovery;

static inline __attribute__((always_inline)) int third_field(volatile int *record) {
  return record[2]; /* the inlined read */
}
OWN_FRAME int read_null(void) { return third_field(nothing) + 1; }
OWN_FRAME void write_wild(void) { *(volatile int *)0x7e57deadb000 = 1; }
OWN_FRAME void write_noncanonical(void) { *(volatile long *)((long)nothing + 0x4141414141414141) = 1; }
OWN_FRAME int divide(int total) { return total / zero; }
OWN_FRAME void illegal(void) { __builtin_trap(); }
OWN_FRAME void check_rank(int rank) { assert(rank < 4); }

OWN_FRAME void free_twice(void) {
  void *volatile block = malloc(32);
  free(block);
  free(block);
  zero++;
}

OWN_FRAME int visit_child(int depth);
OWN_FRAME int visit_node(int depth) { return zero > depth ? 0 : visit_child(depth + 1) * 3 + zero; }
OWN_FRAME int visit_child(int depth) { return visit_node(depth + 1) * 5 + zero; }
OWN_FRAME int walk_tree(void) { return visit_node(0) + zero; }
OWN_FRAME int descend(int levels) {
  int below = levels ? descend(levels - 1) : read_null();
  return below + zero;
}
static void *walk_on_thread(void *unused) { return walk_tree() ? unused : NULL; }

static char *map_file(const char *path, int protection, off_t final_size) {
  int file = open(path, O_RDWR | O_CREAT, 0600);
  if (ftruncate(file, FILE_SIZE)) exit(9);
  char *data = mmap(NULL, FILE_SIZE, protection, MAP_SHARED, file, 0);
  if (ftruncate(file, final_size)) exit(9);
  return data;
}
OWN_FRAME int read_truncated(const char *path) { return ((volatile char *)map_file(path, PROT_READ, 10))[70000]; }
OWN_FRAME void write_read_only(const char *path) { *(volatile char *)map_file(path, PROT_READ, FILE_SIZE) = 1; }

static void recover(int number) { siglongjmp(recovery, number); }
static void leave(int number) { _exit(number); }
static void give_up(int number) { abort(); }
static void do_nothing(int number) {}
static void raise_again(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

OWN_FRAME int call_generated_code(void) {
#ifdef __aarch64__
  /* sub sp, sp, #16; mov x0, #0; ldr w0, [x0] */
  static const unsigned code[] = {0xd10043ff, 0xd2800000, 0xb9400000};
#else
  /* sub rsp, 8; xor eax, eax; mov eax, [rax] */
  static const unsigned char code[] = {0x48, 0x83, 0xec, 0x08, 0x31, 0xc0, 0x8b, 0x00};
#endif
  void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(page, code, sizeof code);
  __builtin___clear_cache(page, (char *)page + sizeof code);
  return ((int (*)(void))page)() + zero;
}
OWN_FRAME int call_null(void) { return ((int (*)(void))nothing)() + zero; }

static void *idle(void *unused) {
  for (;;) pause();
  return unused;
}

static void start(void *(*work)(void *), size_t stack, int join) {
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack);
  pthread_create(&thread, &attributes, work, NULL);
  if (join) pthread_join(thread, NULL);
}

static void *outlive_main(void *unused) {
  usleep(100000);
  return read_null() ? unused : NULL;
}

static int child_then_parent(void) {
  if (fork() == 0) return read_null();
  wait(NULL);
  abort();
}

int main(int count, char **words) {
  const char *mode = words[1];
#define IS(name) (strcmp(mode, name) == 0)
  if (IS("null")) return read_null();
  if (IS("wild")) write_wild();
  if (IS("noncanonical")) write_noncanonical();
  if (IS("divide")) return divide(count);
  if (IS("illegal")) illegal();
  if (IS("assert")) check_rank(7);
  if (IS("double-free")) free_twice();
  if (IS("recursion")) return walk_tree();
  if (IS("depth")) return descend(atoi(words[2]));
  if (IS("thread-recursion")) start(walk_on_thread, 256 << 10, 1);
  if (IS("truncated")) return read_truncated(words[2]);
  if (IS("read-only")) write_read_only(words[2]);
  if (IS("generated")) return call_generated_code();
  if (IS("call-null")) return call_null();
  if (IS("sent")) kill(getpid(), SIGSEGV);
  if (IS("child-first")) return child_then_parent();
  if (IS("main-gone")) {
    start(outlive_main, 1 << 20, 0);
    pthread_exit(NULL);
  }
  if (IS("crowd")) {
    for (int i = 0; i < 40; i++) start(idle, 128 << 10, 0);
    usleep(200000);
    return read_null();
  }
  if (IS("survives")) {
    signal(SIGSEGV, recover);
    for (volatile int i = 0; i < 300; i++)
      if (!sigsetjmp(recovery, 1)) zero += read_null();
    if (count > 2) illegal();
    return 0;
  }
  if (IS("handler")) {
    mode = words[2];
    signal(SIGSEGV, IS("exits") ? leave : IS("aborts") ? give_up : IS("returns") ? do_nothing : raise_again);
    return read_null();
  }
  return 0;
}
