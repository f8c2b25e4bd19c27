/* usage: embed LIBPYTHON KEYS ARGS...  Takes so many pthread keys, then loads Python and runs it with ARGS. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments)
{
	void *library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
	int (*run)(int, char **) = library ? dlsym(library, "Py_BytesMain") : NULL;
	pthread_key_t key;

	if (!run) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	for (int left = atoi(arguments[2]); left; left--)
		pthread_key_create(&key, NULL);
	arguments[2] = arguments[0];
	return run(count - 2, arguments + 2);
}
