/* Source lines and inlined calls, from DWARF. */
#pragma once
#include <stdint.h>

struct ppb_lines;

enum ppb_place_kind { PPB_PLACE_LINE, PPB_PLACE_FUNCTION, PPB_PLACE_INLINE };

/* One fact about addresses[index]: its line, the function around it, or a function that was inlined there
 * with the line that called it. Outer ones come first. Strings may be NULL, and live as long as ppb_lines. */
struct ppb_place {
	int64_t index;
	enum ppb_place_kind kind;
	int line;
	const char *name;
	const char *folder;
	const char *file;
};

/* Reads all that it needs, so the descriptors may be closed. `shared_fd` is dwz's file, or -1. */
struct ppb_lines *ppb_lines_open(int fd, int shared_fd);
void ppb_lines_close(struct ppb_lines *lines);

/* `addresses` rise. The caller frees `*places`. Returns their number, or -1 for want of memory. */
int64_t ppb_lines_find(struct ppb_lines *lines, const uint64_t *addresses, int64_t count,
		       struct ppb_place **places);
