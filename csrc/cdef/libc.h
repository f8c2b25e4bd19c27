#include <stdlib.h>
#include <sys/mman.h>

#define MFD_CLOEXEC ...

void free(void *pointer);
int madvise(void *address, size_t length, int advice); /* mmap's method would keep the GIL */
int memfd_create(const char *name, unsigned int flags); /* which conda's Python lacks */
