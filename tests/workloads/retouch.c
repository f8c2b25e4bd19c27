/* At 0x10000000: faults 200 pages in, then the first 50 again; a child then faults in 30 others. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void touch(volatile char *pages, int count)
{
    for (int i = 0; i < count; i++)
        pages[i * getpagesize()] = 1;
}

int main(void)
{
    size_t page = getpagesize(), size = 256 * page;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    char *pages = mmap((void *)0x10000000, size, PROT_READ | PROT_WRITE, flags, -1, 0);

    if (pages == MAP_FAILED)
        return 1;
    madvise(pages, size, MADV_NOHUGEPAGE);
    touch(pages, 200);
    madvise(pages, size, MADV_DONTNEED);
    touch(pages, 50);
    if (fork() == 0)
        touch(pages + 200 * page, 30);
    else
        wait(0);
    return 0;
}
