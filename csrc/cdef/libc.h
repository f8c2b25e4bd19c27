#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#define LC_CTYPE_MASK ...
#define MFD_CLOEXEC ...

struct sigaction { ...; };
int sigaction(int number, const struct sigaction *action, struct sigaction *before);

void *newlocale(int categories, const char *name, void *base);
void freelocale(void *locale);

void free(void *pointer);
int memfd_create(const char *name, unsigned int flags); /* which conda's Python lacks */
