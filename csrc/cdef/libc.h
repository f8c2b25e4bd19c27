#include <stdlib.h>

void free(void *pointer);
