/* What only goes wrong on Arm, or goes wrong differently there. Built with signed return addresses. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline))

static int *volatile nothing;
static volatile int calls;

OWN_FRAME int leaf(void) { return *nothing; }
OWN_FRAME int compare(const void *first, const void *second) { return leaf() + calls++; }
OWN_FRAME int sort_rows(void) {
  int rows[] = {2, 1};
  qsort(rows, 2, sizeof *rows, compare);
  return rows[0];
}

static void on_timer(int number) { calls += sort_rows(); }
OWN_FRAME int interrupted(void) {
  signal(SIGALRM, on_timer);
  raise(SIGALRM);
  return calls;
}

OWN_FRAME int count_packed(void) {
  static char record[32] __attribute__((aligned(16)));
  return __atomic_add_fetch((long *)(record + 13 + calls), 1, __ATOMIC_SEQ_CST);
}

OWN_FRAME long vector_length(void) {
  long bytes;
  __asm__ volatile(".arch_extension sve\n rdvl %0, #1" : "=r"(bytes));
  return bytes;
}

OWN_FRAME void fill(char *name, long size) { memset(name, 'A', size); }
OWN_FRAME int copy_name(long size) {
  char name[8];
  fill(name, size);
  return name[0];
}
OWN_FRAME int load_names(void) { return copy_name(32) + calls; }

/* The first touch below the stack is in the linker's stub, which has no unwind table. */
OWN_FRAME int large_local(long size) {
  char rows[size];
  return getlogin_r(rows, 1) + calls;
}

/* The kernel does not restart this call after a stop. */
static int wait_for_input(void) {
  struct epoll_event event = {EPOLLIN};
  int watched = epoll_create1(0);
  epoll_ctl(watched, EPOLL_CTL_ADD, 0, &event);
  return write(1, "ready", 5) != 5 || epoll_wait(watched, &event, 1, -1) != 1;
}

static void on_alarm(int number) {}
static int wait_for_handled_signal(void) {
  struct epoll_event event;
  signal(SIGALRM, on_alarm);
  ualarm(50000, 0);
  return epoll_wait(epoll_create1(0), &event, 1, 5000) != -1;
}

int main(int count, char **words) {
#define IS(name) (strcmp(words[1], name) == 0)
  if (IS("callback")) calls += sort_rows();
  if (IS("handler")) calls += interrupted();
  if (IS("atomic")) calls += count_packed();
  if (IS("sve")) calls += vector_length();
  if (IS("smash")) calls += load_names();
  if (IS("large")) calls += large_local((long)count << 25);
  if (IS("input")) return wait_for_input();
  if (IS("handled")) return wait_for_handled_signal();
  return 0;
}
