/* probed N: waits for a byte on stdin, then calls `probed` N times. Without N: prints its file offset. */
#include <stdio.h>
#include <stdlib.h>

extern char __executable_start[];

__attribute__((noipa)) int probed(int number)
{
    return number + 1;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return printf("%td\n", (char *)probed - __executable_start) < 0;
    getchar();
    for (int i = 0; i < atoi(argv[1]); i++)
        probed(i);
    return 0;
}
