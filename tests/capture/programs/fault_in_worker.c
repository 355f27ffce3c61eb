/* A worker faults under a handler that ends the process, while the other threads wait. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define BYSTANDERS 30
static pthread_barrier_t started;

static void handler(int number) { _exit(number); }

static void *stand_by(void *unused) {
    pthread_barrier_wait(&started);
    for (;;) pause();
    return unused;
}

static void *work(void *null) {
    pthread_barrier_wait(&started);
    *(volatile int *)null = 1;
    return null;
}

int main(void) {
    signal(SIGSEGV, handler);
    pthread_barrier_init(&started, 0, BYSTANDERS + 2);
    pthread_t thread;
    for (int count = 0; count < BYSTANDERS; count++) pthread_create(&thread, 0, stand_by, 0);
    pthread_create(&thread, 0, work, 0);
    pthread_barrier_wait(&started);
    pthread_join(thread, 0);
}
