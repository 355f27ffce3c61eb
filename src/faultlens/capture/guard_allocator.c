/* The allocator that `faultlens run --memory` preloads.
 *
 * A guarded block sits alone in a slot of unreadable address space and ends at a page boundary, so
 * an overflow faults at the instruction that commits it. Freeing makes the block unreadable too, and
 * its slot is reused only after every other slot of its size. Other blocks go to the next allocator.
 *
 * Nothing is reported from here: guard_blocks.py reads `faultlens_guard` from the stopped process,
 * and repeats the layout of the structs below. There are no locks, so fork cannot leave one held.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)
#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

enum {
  FORMAT = 1,
  CANARY_REACH = 4096, /* Before a block. A larger page would take long to fill and to check. */
  MALLOC_ALIGNMENT = 16,
  DEPTH = 32,
  SMALLEST_SLOT_SHIFT = 16,
  CLASS_SHIFT = 37, /* Each slot size has 128 GiB of addresses. */
  CLASSES = 20,
  LARGE = 4096,         /* From this size on, every block is guarded. */
  SAMPLES_PER_SITE = 4, /* Below it, the first few of each calling address and size are, */
  EARLY_SAMPLES = 1000, /* and so are the first of the process. */
  EXACT_SIZES = 256,
  SITE_SHIFT = 20,
  CANARY = 0xfb,
};
enum state { UNUSED, CHANGING, LIVE, FREED };
enum complaint { NO_COMPLAINT, DOUBLE_FREE, INTERIOR_FREE, DAMAGED_CANARY };

struct trace {
  uint64_t thread;
  void *returns[DEPTH];
};

struct slot {
  _Atomic uint64_t state;
  unsigned char *start;
  uint64_t size;
  struct trace allocated, freed;
};

EXPORTED struct {
  uint64_t format;
  unsigned char *arena;
  struct slot *slots;
  uint64_t slots_per_class;
  uint64_t complaint;
  void *complaint_address;
} faultlens_guard = {.format = FORMAT};

static struct {
  void *(*malloc)(size_t);
  void *(*calloc)(size_t, size_t);
  void *(*realloc)(void *, size_t);
  void *(*memalign)(size_t, size_t);
  void *(*aligned_alloc)(size_t, size_t);
  int (*posix_memalign)(void **, size_t, size_t);
  size_t (*malloc_usable_size)(void *);
  void (*free)(void *);
} next;

static struct range { uintptr_t start, end; } loader, unwinder;
static char notes_path[PATH_MAX];
static bool ready, guard_all, unwinder_unsafe;
static size_t page, live_limit;
static _Atomic size_t live, early, unwinding, cursors[CLASSES];
static _Atomic unsigned char site_samples[1 << SITE_SHIFT];
static __thread bool inside __attribute__((tls_model("initial-exec")));

/* False only for the allocations of dlsym itself, which copes with their failure. */
static bool find_next_allocator(void) {
  if (next.free) return true;
  if (inside) return false;
  inside = true;
  next.malloc = dlsym(RTLD_NEXT, "malloc");
  next.calloc = dlsym(RTLD_NEXT, "calloc");
  next.realloc = dlsym(RTLD_NEXT, "realloc");
  next.memalign = dlsym(RTLD_NEXT, "memalign");
  next.aligned_alloc = dlsym(RTLD_NEXT, "aligned_alloc");
  next.posix_memalign = dlsym(RTLD_NEXT, "posix_memalign");
  next.malloc_usable_size = dlsym(RTLD_NEXT, "malloc_usable_size");
  next.free = dlsym(RTLD_NEXT, "free");
  inside = false;
  return true;
}

/* Tell faultlens how far it can trust a run that ends well. */
static void note(const char *line) {
  int file = open(notes_path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0) return;
  (void)!write(file, line, strlen(line));
  close(file);
}

static void *give_up(void) {
  static atomic_flag noted;
  if (!atomic_flag_test_and_set(&noted)) note("full\n");
  return NULL;
}

/* The loader and the unwinder allocate while they hold locks that unwinding takes. */
static bool holds_unwind_locks(void *caller) {
  uintptr_t address = (uintptr_t)caller;
  return (loader.start <= address && address < loader.end) ||
         (unwinder.start <= address && address < unwinder.end);
}

static void record(struct trace *trace, void *caller) {
  *trace = (struct trace){.thread = syscall(SYS_gettid), .returns = {caller}};
  if (inside || unwinder_unsafe || holds_unwind_locks(caller)) return;
  inside = true;
  unwinding++;
  backtrace(trace->returns, DEPTH);
  unwinding--;
  inside = false;
}

static unsigned char *page_floor(unsigned char *address) { return address - ((uintptr_t)address & (page - 1)); }
static unsigned char *page_ceiling(unsigned char *address) { return page_floor(address + page - 1); }

static unsigned char *canary_start(unsigned char *start) {
  return start - page_floor(start) > CANARY_REACH ? start - CANARY_REACH : page_floor(start);
}

static size_t slot_count(int class) {
  size_t fitting = (size_t)1 << (CLASS_SHIFT - SMALLEST_SLOT_SHIFT - class);
  return fitting < faultlens_guard.slots_per_class ? fitting : faultlens_guard.slots_per_class;
}

static struct slot *slot_of(void *pointer) {
  size_t offset = (uintptr_t)pointer - (uintptr_t)faultlens_guard.arena;
  size_t class = offset >> CLASS_SHIFT;
  if (!ready || class >= CLASSES) return NULL;
  size_t index = (offset - (class << CLASS_SHIFT)) >> (SMALLEST_SLOT_SHIFT + class);
  if (index >= slot_count(class)) return NULL;
  return &faultlens_guard.slots[class * faultlens_guard.slots_per_class + index];
}

/* The address of the next slot in turn that holds no live block. */
static unsigned char *claim_slot(int class) {
  size_t count = slot_count(class);
  for (size_t tried = 0; tried < count; tried++) {
    size_t offset = (cursors[class]++ % count) << (SMALLEST_SLOT_SHIFT + class);
    unsigned char *address = faultlens_guard.arena + ((size_t)class << CLASS_SHIFT) + offset;
    struct slot *slot = slot_of(address);
    uint64_t state = slot->state;
    if ((state == UNUSED || state == FREED) && atomic_compare_exchange_strong(&slot->state, &state, CHANGING))
      return address;
  }
  return NULL;
}

static void *place(size_t size, size_t alignment, void *caller) {
  /* A block fills at most half of its slot, in the middle, so a near miss stays in that slot. */
  int class = 0;
  size_t slot_size = 1 << SMALLEST_SLOT_SHIFT;
  for (; size > slot_size / 2 || page > slot_size / 4 || alignment > slot_size / 8; slot_size *= 2)
    if (++class == CLASSES) return give_up();
  unsigned char *address = claim_slot(class);
  if (!address) return give_up();

  struct slot *slot = slot_of(address);
  unsigned char *start = page_ceiling(address + (slot_size + size) / 2) - size;
  start -= (uintptr_t)start % alignment;
  unsigned char *first = page_floor(start), *end = start + size, *last = page_ceiling(end);
  if (mprotect(first, last - first, PROT_READ | PROT_WRITE) != 0) {
    slot->state = UNUSED;
    return give_up();
  }
  memset(canary_start(start), CANARY, start - canary_start(start));
  memset(end, CANARY, last - end);
  slot->start = start;
  slot->size = size;
  record(&slot->allocated, caller);
  slot->state = LIVE;
  live++;
  return start;
}

static bool sampled(size_t size, void *caller) {
  if (guard_all) return true;
  if (early < EARLY_SAMPLES) return ++early;
  /* All of C++ calls from operator new, where only the size tells one class from another. */
  size_t size_group = size < EXACT_SIZES ? size : size - size % EXACT_SIZES;
  size_t site = ((uintptr_t)caller * LARGE + size_group) * 0x9e3779b97f4a7c15 >> (64 - SITE_SHIFT);
  return site_samples[site] < SAMPLES_PER_SITE && ++site_samples[site];
}

/* A zeroed guarded block, or NULL when this one is left to the next allocator. */
static void *guarded(size_t size, size_t alignment, void *caller) {
  if (!ready || inside || size == 0 || holds_unwind_locks(caller)) return NULL;
  if (alignment == 0 || (alignment & (alignment - 1))) return NULL;
  bool buffer = alignment > MALLOC_ALIGNMENT || size >= LARGE;
  if (!buffer && !sampled(size, caller)) return NULL;

  int saved_errno = errno;
  void *block = NULL;
  /* Small blocks must not crowd out the buffers. */
  if (live < (buffer ? live_limit : live_limit / 2))
    block = place(size, alignment < MALLOC_ALIGNMENT ? MALLOC_ALIGNMENT : alignment, caller);
  else if (buffer || guard_all)
    give_up();
  errno = saved_errno;
  return block;
}

static _Noreturn void complain(enum complaint complaint, void *address) {
  faultlens_guard.complaint = complaint;
  faultlens_guard.complaint_address = address;
  abort();
}

/* Alignment leaves bytes around a block that no page protects. */
static void check_canaries(unsigned char *start, unsigned char *end) {
  for (unsigned char *byte = end; byte < page_ceiling(end); byte++)
    if (*byte != CANARY) complain(DAMAGED_CANARY, byte);
  for (unsigned char *byte = start - 1; byte >= canary_start(start); byte--)
    if (*byte != CANARY) complain(DAMAGED_CANARY, byte);
}

static void begin_release(struct slot *slot, void *pointer) {
  if (pointer != slot->start) complain(INTERIOR_FREE, pointer);
  uint64_t expected = LIVE;
  if (!atomic_compare_exchange_strong(&slot->state, &expected, CHANGING)) complain(DOUBLE_FREE, pointer);
  check_canaries(slot->start, slot->start + slot->size);
}

static void finish_release(struct slot *slot, void *caller) {
  int saved_errno = errno;
  record(&slot->freed, caller);
  /* Unlike mprotect, this returns the memory and merges with the neighbours: it costs no mapping. */
  unsigned char *first = page_floor(slot->start), *last = page_ceiling(slot->start + slot->size);
  if (mmap(first, last - first, PROT_NONE, RESERVED | MAP_FIXED, -1, 0) != MAP_FAILED) {
    slot->state = FREED;
    live--;
  }
  errno = saved_errno;
}

static void *allocate(size_t size, void *caller) {
  if (!find_next_allocator()) return NULL;
  return guarded(size, MALLOC_ALIGNMENT, caller) ?: next.malloc(size);
}

EXPORTED void *malloc(size_t size) { return allocate(size, CALLER); }

EXPORTED void *calloc(size_t count, size_t size) {
  size_t total;
  if (!find_next_allocator()) return NULL;
  if (__builtin_mul_overflow(count, size, &total)) return next.calloc(count, size);
  return guarded(total, MALLOC_ALIGNMENT, CALLER) ?: next.calloc(count, size);
}

EXPORTED void *memalign(size_t alignment, size_t size) {
  if (!find_next_allocator()) return NULL;
  return guarded(size, alignment, CALLER) ?: next.memalign(alignment, size);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size) {
  if (!find_next_allocator()) return NULL;
  return guarded(size, alignment, CALLER) ?: next.aligned_alloc(alignment, size);
}

EXPORTED int posix_memalign(void **result, size_t alignment, size_t size) {
  if (!find_next_allocator()) return ENOMEM;
  void *block = alignment < sizeof(void *) ? NULL : guarded(size, alignment, CALLER);
  if (!block) return next.posix_memalign(result, alignment, size);
  *result = block;
  return 0;
}

EXPORTED void free(void *pointer) {
  struct slot *slot = slot_of(pointer);
  if (slot) {
    begin_release(slot, pointer);
    finish_release(slot, CALLER);
  } else if (find_next_allocator()) {
    next.free(pointer);
  }
}

EXPORTED void *realloc(void *pointer, size_t size) {
  if (!pointer) return allocate(size, CALLER);
  struct slot *slot = slot_of(pointer);
  if (!slot) return find_next_allocator() ? next.realloc(pointer, size) : NULL;

  begin_release(slot, pointer);
  void *moved = NULL;
  if (size > 0) {
    /* Moving a block each time that it grows a little would take quadratic time. */
    bool creeping = slot->size >= LARGE && size > slot->size && size - slot->size < slot->size / 4;
    moved = creeping ? next.malloc(size) : allocate(size, CALLER);
    if (!moved) {
      slot->state = LIVE;
      return NULL;
    }
    memcpy(moved, pointer, size < slot->size ? size : slot->size);
  }
  finish_release(slot, CALLER);
  return moved;
}

EXPORTED size_t malloc_usable_size(void *pointer) {
  struct slot *slot = slot_of(pointer);
  if (slot) return slot->size;
  return find_next_allocator() ? next.malloc_usable_size(pointer) : 0;
}

static size_t mapping_limit(void) {
  char text[32] = "65530";
  int file = open("/proc/sys/vm/max_map_count", O_RDONLY | O_CLOEXEC);
  if (file >= 0) {
    (void)!read(file, text, sizeof text - 1);
    close(file);
  }
  size_t limit = 0;
  for (char *digit = text; '0' <= *digit && *digit <= '9'; digit++) limit = limit * 10 + (*digit - '0');
  return limit < (1 << 20) ? limit : 1 << 20;
}

static int find_lock_holders(struct dl_phdr_info *library, size_t size, void *unused) {
  (void)size, (void)unused;
  bool is_loader = library->dlpi_addr == getauxval(AT_BASE);
  if (!is_loader && !strstr(library->dlpi_name, "libgcc_s")) return 0;
  for (int index = 0; index < library->dlpi_phnum; index++) {
    const ElfW(Phdr) *segment = &library->dlpi_phdr[index];
    uintptr_t start = library->dlpi_addr + segment->p_vaddr;
    if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X))
      *(is_loader ? &loader : &unwinder) = (struct range){start, start + segment->p_memsz};
  }
  return 0;
}

/* A thread that was unwinding did not survive the fork, but a lock of its may have. */
static void after_fork(void) { unwinder_unsafe = unwinding > 0; }

__attribute__((constructor)) static void set_up(void) {
  strncpy(notes_path, getenv("FAULTLENS_GUARD_NOTES") ?: "", sizeof notes_path - 1);
  page = getauxval(AT_PAGESZ);
  guard_all = getenv("FAULTLENS_GUARD_ALL") != NULL;
  /* A live block costs two mappings, and the program keeps a quarter of them for itself. */
  faultlens_guard.slots_per_class = mapping_limit();
  live_limit = faultlens_guard.slots_per_class * 3 / 8;

  size_t table_size = CLASSES * faultlens_guard.slots_per_class * sizeof(struct slot);
  void *arena = mmap(NULL, (size_t)CLASSES << CLASS_SHIFT, PROT_NONE, RESERVED, -1, 0);
  void *table = arena == MAP_FAILED ? arena : mmap(NULL, table_size, PROT_READ | PROT_WRITE, RESERVED, -1, 0);
  if (table == MAP_FAILED) {
    note("no-room\n");
    return;
  }
  madvise(table, table_size, MADV_DONTDUMP);
  faultlens_guard.arena = arena;
  faultlens_guard.slots = table;

  void *first_use_loads_the_unwinder[1];
  backtrace(first_use_loads_the_unwinder, 1);
  dl_iterate_phdr(find_lock_holders, NULL);
  pthread_atfork(NULL, NULL, after_fork);
  ready = true;
  note(dlsym(RTLD_DEFAULT, "free") == (void *)free ? "active\n" : "overridden\n");
}
