#include "rules.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct ppb_rule) == sizeof(uint64_t), "a rule travels as one word");

void ppb_rules_append(struct ppb_rule_rows *out, uint64_t address, struct ppb_rule rule)
{
	if (out->count && address < out->rows[out->count - 1].address)
		return;
	if (out->count && address == out->rows[out->count - 1].address)
		out->count--;
	if (out->count && !memcmp(&rule, &out->rows[out->count - 1].rule, sizeof(rule)))
		return;
	if (out->count == out->room) {
		int64_t room = out->room ? 2 * out->room : 1024;
		struct ppb_rule_row *rows = realloc(out->rows, room * sizeof(*rows));

		if (!rows) {
			out->out_of_memory = true;
			return;
		}
		out->rows = rows;
		out->room = room;
	}
	out->rows[out->count++] = (struct ppb_rule_row){ address, rule };
}

void ppb_rules_merge(struct ppb_rule_rows *out, const struct ppb_rule_row *first, int64_t first_count,
		     const struct ppb_rule_row *second, int64_t second_count)
{
	struct ppb_rule preferred = { 0 }, spare = { 0 };

	for (int64_t i = 0, j = 0; i < first_count || j < second_count;) {
		bool takes_first = j == second_count || (i < first_count && first[i].address <= second[j].address);
		const struct ppb_rule_row *row = takes_first ? &first[i++] : &second[j++];

		*(takes_first ? &preferred : &spare) = row->rule;
		ppb_rules_append(out, row->address, preferred.kind == PPB_RULE_NONE ? spare : preferred);
	}
}

struct ppb_rule ppb_rules_find(const struct ppb_rule_row *rows, int64_t count, uint64_t address)
{
	int64_t low = 0;

	while (low < count) {
		int64_t middle = low + (count - low) / 2;

		if (rows[middle].address <= address)
			low = middle + 1;
		else
			count = middle;
	}
	return low ? rows[low - 1].rule : (struct ppb_rule){ 0 };
}
