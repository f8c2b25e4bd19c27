/* Source lines and inlined calls, from DWARF. */
#pragma once
#include <stdint.h>

struct ppb_lines;

enum ppb_fact_kind { PPB_FACT_LINE, PPB_FACT_FUNCTION, PPB_FACT_INLINE, PPB_FACT_NO_SPLIT };

/* One fact about addresses[index]: its line, the function around it, or a function that was inlined there
 * with the line that called it. Outer ones come first. PPB_FACT_NO_SPLIT is about no one address: it says that
 * the file with the functions of a split unit was not found. Strings may be NULL, and live as long as ppb_lines. */
struct ppb_fact {
	int64_t index;
	enum ppb_fact_kind kind;
	int line;
	const char *name;
	const char *folder;
	const char *file;
};

/* Reads all that it needs, so the descriptors may be closed. `shared_fd` is dwz's file, or -1. */
struct ppb_lines *ppb_lines_open(int fd, int shared_fd);
void ppb_lines_close(struct ppb_lines *lines);

/* `addresses` rise. The caller frees `*facts`. Returns their number, or -1 for want of memory. */
int64_t ppb_lines_find(struct ppb_lines *lines, const uint64_t *addresses, int64_t count,
		       struct ppb_fact **facts);
