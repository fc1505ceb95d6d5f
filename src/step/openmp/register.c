// Hands one device link's images to libomptarget. The generated part above defines IMAGES, and
// NAMES, the sorted names of the regions and variables in them.
#include <stdlib.h>
#include <string.h>

// As in LLVM's offload/include/Shared/APITypes.h.
struct entry { void *address; const char *name; size_t size; int flags, data; };
struct image { const char *start, *end; struct entry *first, *last; };
struct library { int count; struct image *images; struct entry *first, *last; };
void __tgt_register_lib(struct library *);
void __tgt_unregister_lib(struct library *);

// The linker gathers the entries of the whole program, those of other device links too.
extern struct entry __start_omp_offloading_entries[] __attribute__((weak, visibility("hidden")));
extern struct entry __stop_omp_offloading_entries[] __attribute__((weak, visibility("hidden")));

#define COUNT(array) (sizeof array / sizeof *array)
static const char *const names[] = {NAMES};
static struct image images[] = {IMAGES};
static struct library library = {COUNT(images), images};

static int compare(const void *name, const void *member) { return strcmp(name, *(const char *const *)member); }

static void unregister_images(void) { __tgt_unregister_lib(&library); }

// Before the constructors of programs, which may offload.
__attribute__((constructor(101))) static void register_images(void) {
  struct entry *first = __start_omp_offloading_entries, *last = __stop_omp_offloading_entries;
  library.first = library.last = calloc(last - first + 1, sizeof *first);
  if (!library.first) abort();
  for (struct entry *entry = first; entry != last; entry++) {
    if (bsearch(entry->name, names, COUNT(names), sizeof *names, compare)) *library.last++ = *entry;
  }
  for (size_t i = 0; i < COUNT(images); i++) {
    images[i].first = library.first;
    images[i].last = library.last;
  }
  __tgt_register_lib(&library);
  atexit(unregister_images);
}
