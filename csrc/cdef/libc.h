#include <stdlib.h>
#include <sys/mman.h>

#define MFD_CLOEXEC ...

void free(void *pointer);
int memfd_create(const char *name, unsigned int flags); /* which conda's Python lacks */
