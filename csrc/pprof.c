#include "pprof.h"

#include <string.h>

/* Each is a field's number, shifted, and protobuf's type for what has a length. */
enum { PROFILE_SAMPLE = 2 << 3 | 2, SAMPLE_LOCATIONS = 1 << 3 | 2, SAMPLE_VALUES = 2 << 3 | 2 };

static inline int64_t size_of(uint64_t number)
{
	return (63 - __builtin_clzll(number | 1)) / 7 + 1;
}

static inline uint8_t *put(uint8_t *out, uint64_t number)
{
	for (; number >= 128; number >>= 7)
		*out++ = number | 128;
	*out++ = number;
	return out;
}

int64_t ppb_pprof_samples(uint8_t *out, int64_t count, const struct ppb_pprof_rows *stacks, const uint64_t *locations,
			  const uint64_t *values, int64_t width, const struct ppb_pprof_rows *rest)
{
	int64_t total = 0;

	for (int64_t row = 0; row < count; row++, values += width) {
		const int32_t *frames = (const int32_t *)stacks->items + stacks->starts[row];
		int64_t depth = stacks->lengths[row], of_stack = 0, of_values = 0;

		for (int64_t at = 0; at < depth; at++)
			of_stack += locations[frames[at]] ? size_of(locations[frames[at]]) : 0;
		for (int64_t at = 0; at < width; at++)
			of_values += size_of(values[at]);
		int64_t size = 2 + size_of(of_stack) + of_stack + size_of(of_values) + of_values + rest->lengths[row];

		total += 1 + size_of(size) + size;
		if (!out)
			continue;
		out = put(put(put(put(out, PROFILE_SAMPLE), size), SAMPLE_LOCATIONS), of_stack);
		for (int64_t at = 0; at < depth; at++)
			if (locations[frames[at]])
				out = put(out, locations[frames[at]]);
		out = put(put(out, SAMPLE_VALUES), of_values);
		for (int64_t at = 0; at < width; at++)
			out = put(out, values[at]);
		if (rest->lengths[row])
			memcpy(out, (const uint8_t *)rest->items + rest->starts[row], rest->lengths[row]);
		out += rest->lengths[row];
	}
	return total;
}
