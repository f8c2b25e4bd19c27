#include "grouping.h"

#include <stdlib.h>

struct table {
	uint32_t *slots; /* a value's number plus 1, or 0 where there is none */
	int bits;
};

static inline uint32_t *slot_of(struct table table, const uint64_t *distinct, uint64_t value)
{
	uint64_t hash = value * 0x9e3779b97f4a7c15, last = (1ull << table.bits) - 1;
	uint64_t at = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15 >> (64 - table.bits);

	while (table.slots[at] && distinct[table.slots[at] - 1] != value)
		at = (at + 1) & last;
	return &table.slots[at];
}

static struct table table_of(const uint64_t *distinct, int64_t count, int bits)
{
	struct table table = {calloc(1ull << bits, sizeof(uint32_t)), bits};

	for (int64_t number = 0; table.slots && number < count; number++)
		*slot_of(table, distinct, distinct[number]) = number + 1;
	return table;
}

int64_t ppb_number_values(const uint64_t *values, int64_t count, int64_t *ids, uint64_t *distinct, int64_t most)
{
	struct table table = table_of(distinct, 0, 10);
	int64_t found = 0, row;

	for (row = 0; row < count && table.slots; row++) {
		uint32_t *slot = slot_of(table, distinct, values[row]);

		if (*slot) {
			ids[row] = *slot - 1;
			continue;
		}
		if (found == most || found == UINT32_MAX)
			break;
		distinct[found] = values[row];
		ids[row] = found;
		*slot = ++found;
		/* A sparse table has few collisions, each of which is a mispredicted branch. */
		if (found >> (table.bits - 3)) {
			free(table.slots);
			table = table_of(distinct, found, table.bits + 2);
		}
	}
	free(table.slots);
	return row == count ? found : -1;
}
