// Faults 7 times in an inlined const method of a template, on places.c's arena.
#include <sys/mman.h>

namespace shapes {
template <typename T> struct Grid {
	volatile T *cells;
	__attribute__((always_inline)) void set(long at) const { cells[at] = 1; }
	__attribute__((noipa)) void fill(long pages) const
	{
		for (long i = 0; i < pages; i++)
			set(i * 4096 / sizeof(T));
	}
};
}

int main()
{
	void *arena = mmap((void *)0x2000000000, 7 * 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	shapes::Grid<int>{ static_cast<int *>(arena) }.fill(7);
}
