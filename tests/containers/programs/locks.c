// Built twice, with another NAME, to lie at one path inside a container and outside.
#include <pthread.h>

#define JOIN(a, b) a##b
#define NAMED(a, b) JOIN(a, b)

pthread_mutex_t NAMED(NAME, _locks)[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

static __attribute__((noinline)) void NAMED(NAME, _take)(int which) {
  pthread_mutex_lock(&NAMED(NAME, _locks)[which]);
}

static __attribute__((noinline)) void NAMED(NAME, _store)(volatile int *place) { *place = 1; }

void take(int which) { NAMED(NAME, _take)(which); }

void store(void) { NAMED(NAME, _store)(0); }
