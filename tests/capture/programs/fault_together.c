/* Workers fault at once, under a handler that serves one signal only, as LLVM's does. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define WORKERS 4
static pthread_barrier_t start;

static void handler(int number) { (void)number; }

static void *work(void *null) {
    pthread_barrier_wait(&start);
    *(volatile int *)null = 1;
    return null;
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESETHAND | SA_NODEFER}, 0);
    pthread_barrier_init(&start, 0, WORKERS + 1);
    pthread_t worker;
    for (int count = 0; count < WORKERS; count++) pthread_create(&worker, 0, work, 0);
    pthread_barrier_wait(&start);
    pthread_join(worker, 0);
}
