/* One memory error per mode, none of which crashes where it happens. Also usable as a library. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

char *make_buffer(size_t size) {
  void *buffer;
  return posix_memalign(&buffer, 64, size) == 0 ? buffer : NULL;
}
char *make_small(void) { return malloc(48); }
void drop_buffer(char *buffer) { free(buffer); }
void drop_again(char *buffer) { free(buffer); }
void poke(char *buffer, long index) { buffer[index] = 1; }
char peek(char *buffer, long index) { return buffer[index]; }
void fill(char *buffer, size_t size) { memset(buffer, 1, size); }

static void *drop_in_thread(void *buffer) {
  drop_buffer(buffer);
  return NULL;
}

int main(int count, char **words) {
  const char *mode = words[1];
  char *buffer = make_buffer(1024);
  if (!strcmp(mode, "overflow")) poke(buffer, 1024 + 8);
  if (!strcmp(mode, "underflow")) peek(make_buffer(65536), -8);
  if (!strcmp(mode, "wild")) poke(buffer, 1L << 30);
  if (!strcmp(mode, "null")) poke(NULL, 0);
  if (!strcmp(mode, "interior")) drop_buffer(buffer + 64);
  if (!strcmp(mode, "padding")) {
    char *uneven = make_buffer(1000);
    poke(uneven, 1000);
    drop_buffer(uneven);
  }
  if (!strcmp(mode, "freed")) {
    pthread_t thread;
    pthread_create(&thread, NULL, drop_in_thread, buffer);
    pthread_join(thread, NULL);
    for (int later = 0; later < 500; later++) free(make_buffer(1024));
    peek(buffer, 16);
  }
  if (!strcmp(mode, "twice")) {
    drop_buffer(buffer);
    drop_again(buffer);
  }
  if (!strcmp(mode, "small") || !strcmp(mode, "late-small")) {
    for (int before = 0; before < (mode[0] == 'l' ? 3000 : 1); before++) free(make_small());
    char *small = make_small();
    drop_buffer(small);
    poke(small, 0);
  }
  if (!strcmp(mode, "child")) {
    if (fork() == 0) poke(buffer, 1024);
    wait(NULL);
  }
  if (!strcmp(mode, "delayed")) { /* glibc notices the damaged neighbour only when that is freed. */
    char *neighbour = make_buffer(2048);
    fill(buffer, 1024 + 512);
    drop_buffer(neighbour);
  }
  puts("finished");
  return 0;
}
