/*
 * Go writes no .eh_frame. Its runtime has a table of functions, which survives stripping, and which says for each
 * instruction how far the stack pointer is below where it was on entry.
 */
#include "rules.h"

#include "private/bytes.h"

#define GO_1_18 0xfffffff0
#define GO_1_20 0xfffffff1 /* each function gained a line number */

enum { WRITES_SP = 2, LARGEST_FRAME = 8 * (PPB_SLOT_LOST - 2) };

static bool is_named(struct bytes name, const char *const *choices)
{
	for (; *choices; choices++)
		if ((size_t)(name.end - name.at) > strlen(*choices) && !memcmp(name.at, *choices, strlen(*choices) + 1))
			return true;
	return false;
}

static const char *const outermost[] = { "runtime.goexit", "runtime.mstart", "runtime.rt0_go", "runtime.mcall", NULL };
static const char *const trampolines[] = { "runtime.sigreturn", "runtime.sigreturn__sigaction", NULL };

/* A function with a frame saves the frame pointer: at its top on x86-64, and just below its bottom on arm64. */
static struct ppb_rule rule_for(uint32_t depth, bool writes_sp, bool arm64)
{
	if (writes_sp) /* it may be on another stack by now, such as the scheduler's */
		return (struct ppb_rule){ .kind = depth ? PPB_RULE_FRAME_RECORD : PPB_RULE_DEAD_END };
	if (depth > LARGEST_FRAME)
		return (struct ppb_rule){ .kind = PPB_RULE_FRAME_RECORD };
	if (arm64)
		return (struct ppb_rule){ depth, PPB_RULE_PLAIN, 31, 0, depth ? depth / 8 + 1 : 0, depth / 8 };
	return (struct ppb_rule){ depth + 8, PPB_RULE_PLAIN, 7, 0, depth ? 2 : 0, PPB_SLOT_LOST };
}

/* The depths are pairs of a change, in zigzag form, and the number of instruction units for which it holds. */
static void add_function(struct ppb_rule_rows *out, struct bytes depths, uint64_t start, uint64_t end, bool writes_sp,
			 bool arm64)
{
	uint32_t depth = -1, change;

	while (start < end && (change = take_leb128(&depths, false))) {
		uint64_t length = (uint32_t)take_leb128(&depths, false);

		if (!length)
			break;
		depth += -(change & 1) ^ change >> 1;
		ppb_rules_append(out, start, rule_for(depth, writes_sp, arm64));
		start += length * (arm64 ? 4 : 1);
	}
}

void ppb_rules_of_go(struct ppb_rule_rows *out, const uint8_t *table, uint64_t size, uint64_t text, bool arm64)
{
	const struct bytes whole = { table, table + size, false };
	struct bytes header = whole;
	uint64_t words[9]; /* magic, functions, files, text, and where the names, units, files, values and functions are */

	for (int i = 0; i < 9; i++)
		words[i] = take_number(&header, 8);
	uint32_t magic = words[0];
	if (magic != GO_1_18 && magic != GO_1_20)
		return;
	const struct bytes names = bytes_from(whole, words[4]), values = bytes_from(whole, words[7]);
	const struct bytes functions = bytes_from(whole, words[8]);
	struct bytes index = functions;
	uint64_t end = text + take_number(&index, 4);

	for (uint64_t i = 0; i < words[1]; i++) {
		struct bytes function = bytes_from(functions, take_number(&index, 4));
		uint64_t start = end;

		end = text + take_number(&index, 4);
		if (index.failed || end < start)
			break;
		take_bytes(&function, 4);
		struct bytes name = bytes_from(names, take_number(&function, 4));
		take_bytes(&function, 8);
		uint64_t depths = take_number(&function, 4);
		take_bytes(&function, magic == GO_1_20 ? 21 : 17);
		bool writes_sp = take_number(&function, 1) & WRITES_SP;

		if (is_named(name, outermost))
			ppb_rules_append(out, start, (struct ppb_rule){ .kind = PPB_RULE_OUTERMOST });
		else if (is_named(name, trampolines)) {
			out->count -= out->count && out->rows[out->count - 1].address == start;
			ppb_rules_append(out, start - 1, (struct ppb_rule){ .kind = PPB_RULE_SIGNAL });
		} else if (depths)
			add_function(out, bytes_from(values, depths), start, end, writes_sp, arm64);
		ppb_rules_append(out, end, (struct ppb_rule){ 0 });
	}
}
