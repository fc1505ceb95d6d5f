// Preloaded into clang: reports the device and inode numbers that IDS_FILE gives for a file.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct id { unsigned long device, inode, new_device, new_inode; };
static const struct id *ids;
static size_t count;

__attribute__((constructor)) static void load(void) {
  int file = open(IDS_FILE, O_RDONLY);
  off_t size = lseek(file, 0, SEEK_END);
  ids = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (ids == MAP_FAILED) abort();
  count = size / sizeof *ids;
  close(file);
}

static int renumber(long result, struct stat *status) {
  for (size_t i = 0; result == 0 && i < count; i++) {
    if (ids[i].device == status->st_dev && ids[i].inode == status->st_ino) {
      status->st_dev = ids[i].new_device;
      status->st_ino = ids[i].new_inode;
      break;
    }
  }
  return result;
}

// What stat and fstat call in a program built for a glibc older than 2.33, as the pinned clang is.
int __xstat(int version, const char *path, struct stat *status) {
  return renumber(syscall(SYS_stat, path, status), status);
}
int __fxstat(int version, int file, struct stat *status) {
  return renumber(syscall(SYS_fstat, file, status), status);
}
int __xstat64(int, const char *, struct stat64 *) __attribute__((alias("__xstat")));
int __fxstat64(int, int, struct stat64 *) __attribute__((alias("__fxstat")));
